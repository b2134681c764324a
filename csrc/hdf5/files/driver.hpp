#pragma once

// The file driver that puts a skeleton under the name that the program gave. HDF5 therefore reports
// that name and resolves links from its folder, and the driver's close is the file's real one.

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

/// The work of the driver's `open`. With no `file`, or none in memory, it opens the path.
DriverFile* attach_driver(File* file, const char* path, unsigned flags);

Hid default_driver();
/// A copy of an access list, for the connector's driver.
Id with_driver(Hid access_list);

/// While this lasts, external links use the connector's driver even if `location` has an access
/// list of its own for them, and are known to lead from that object.
class LinksWithDriver {
 public:
  LinksWithDriver(void* from, const Location& location);
  LinksWithDriver(const LinksWithDriver&) = delete;
  ~LinksWithDriver();

 private:
  NativeObject outer_;
  Hid link_access_ = 0;
  Id programs_;
};

}  // namespace hetstage::hdf5
