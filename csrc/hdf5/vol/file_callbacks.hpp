#pragma once

// The connector's callbacks for files.

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

void* on_file_create(const char* name, unsigned flags, Hid creation, Hid access, Hid transfer,
                     void**);
void* on_file_open(const char* name, unsigned flags, Hid access, Hid transfer, void**);
/// HDF5 also opens the targets of a file's external links with that file's driver.
DriverFile* open_for_driver(const char* name, unsigned flags, Hid, Size);
Status on_file_get(void* file, AnyOperation* operation, Hid transfer, void**);
Status on_file_specific(void* file, AnyOperation* operation, Hid transfer, void**);
Status on_file_optional(void* file, AnyOperation* operation, Hid transfer, void**);

}  // namespace hetstage::hdf5
