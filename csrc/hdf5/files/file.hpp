#pragma once

// A staged file is a *skeleton* and its arrays. The skeleton is a real HDF5 file in this process'
// memory, in which HDF5 itself keeps the groups, links, attributes, types and small data. The
// elements of large datasets are in staging instead. Under MPI each rank has a skeleton of its own,
// and rank 0's is the one that readers get.

#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "hdf5/arrays/borrowed_puts.hpp"
#include "hdf5/arrays/write_behind.hpp"
#include "hdf5/files/versions.hpp"
#include "hdf5/library/communicator.hpp"
#include "hdf5/library/library.hpp"
#include "hdf5/library/skeleton.hpp"
#include "hdf5/service/settings.hpp"

namespace hetstage::hdf5 {

class DiskCopy;

/// A dataset to which elements have been written.
struct WrittenDataset {
  std::string path;  ///< Empty if it has none.
  Dims shape;
  bool holds_addresses = false;  ///< They stand for references until the close.
  bool is_fixed = true;
  HETSTAGE_FIELDS(path, shape, holds_addresses, is_fixed)
};

/// What a writer notes for its flushes. Datasets go by their addresses.
struct FlushState {
  std::int64_t count = 0;
  std::map<Size, WrittenDataset> unflushed;
  /// Flushed, but not yet offered as a step of `FILE/PATH`.
  std::map<Size, WrittenDataset> pending_steps;
  std::set<Size> cleared;  ///< They have lost elements since the last flush.
  /// Datasets whose references are still addresses.
  std::set<Size> unreadable;
  bool has_removed = false;      ///< Since the last flush, an object may have been deleted.
  bool has_late_writes = false;  ///< Between the last flush and the close.
  bool is_swmr = false;
  bool is_followed = true;  ///< Unless the service has said that nobody wants the steps.
  std::int64_t logs = 0, log_room_bytes = 0;
  std::shared_ptr<DiskCopy> disk_copy;
};

/// One version of a file, from its first open in this process until HDF5 has let go of it.
struct File {
  File(StagedPath name, Hid mpio_access_list);

  /// For a dataset that has just been made. If `fixed_shape` is given it will never be larger.
  Array& add_array(Size address, const std::string& path, std::string dtype,
                   std::optional<Dims> fixed_shape);
  /// The array that a layer belongs to. It is made if there is none.
  Array& array_at(const StoredArray& layer);
  /// Frees the array of a deleted dataset, since HDF5 reuses its address.
  void drop_array(Size address);
  /// For when the program closes the file while objects in it stay open.
  void end_borrowing();
  /// Whether an open of the path means this file, which the program may have moved.
  bool is_at(const std::string& path) const;
  /// Updates the path, if the program has renamed the ordinary file. Returns false if it has
  /// removed it.
  bool follow_moves();
  /// Sets `replaced`.
  void watch_path();
  /// The new path, if the program has renamed the folder or the old file at the path before the
  /// first flush or the close. On a disk, that would have moved the file that is being written.
  std::optional<std::string> take_rename_target();
  /// Follows H5Oincr_refcount and H5Odecr_refcount.
  void pin(Size address, int change);
  /// The source for writes to a dataset that existed at the open. All ranks get the same without
  /// communicating.
  ElementSource overlay_for(Size address) const;
  /// A source that is no dataset's variable. Collective.
  ElementSource private_source();
  /// Whether this version has put the source, rather than inherited it.
  bool has_put(const ElementSource& source) const {
    return source.step == version && !source.on_disk;
  }
  /// `FILE/PATH`, if a variable can have that name.
  std::optional<std::string> variable_for(const std::string& path) const;

  StagedPath name;
  Communicator comm;
  Id mpio_access_list;
  std::int64_t version = -1;
  std::shared_ptr<const void> open_token;  ///< Keeps the version open in the service.
  std::shared_ptr<const void> prefetched;
  /// By path, the same for the files to which its links and virtual datasets have led.
  std::map<std::string, std::shared_ptr<const void>> linked;
  std::optional<Skeleton> skeleton;  ///< None for a file that is being written on disk.
  std::map<Size, Array> arrays;
  std::vector<ElementSource> dropped;  ///< Those of deleted datasets that cannot be freed yet.
  FlushState flushes;
  wire::FileLog log;              ///< As far as this process has written or read it.
  std::int64_t loaded_state = 0;  ///< Counts the version's flushes, and its close.
  wire::WriteId followed = 0;     ///< For a SWMR reader: the write that it has loaded.
  /// The old file at the path, or else the folder, until the first flush or the close.
  Descriptor replaced;
  Descriptor ordinary;  ///< The file that its writer has on disk, wherever that is now.
  /// The placeholder that its flushes have left. Its claim owns the descriptor.
  int placeholder = -1;
  Descriptor handle;  ///< For a program that asks for the file's descriptor.
  UnlinkedObjects unlinked;
  WriteBehind write_behind;
  BorrowedPuts borrowed;
  /// Whether writes may be shallow: until the program closes it, even if objects in it stay open.
  bool may_borrow = std::ranges::any_of(name.datasets, &DatasetRule::shallow);
  std::string failure;  ///< Why it must not be published, if so.

  bool writing = false;
  bool opened = false;  ///< HDF5 has opened or created it with success.
  /// It was created by this open, and each dataset still has the path under which it was written.
  bool has_known_paths = false;
  bool atomic = false;
  pid_t process = ::getpid();
  std::vector<DriverFile*> drivers;
  void* mpio_object = nullptr;  ///< HDF5's own object, for a file on disk, which has no `drivers`.

 private:
  std::set<std::string> names_taken_;
  std::int64_t private_sources_ = 0;
};

/// What an open dataset is to the connector.
struct DatasetState {
  File* file = nullptr;  ///< Null unless it has a skeleton.
  Size address = 0;
  bool is_virtual = false;
  std::set<std::size_t> plain_mappings;  ///< Those that are known to reach nothing staged.
};

/// One of HDF5's own objects.
struct NativeObject {
  void* object = nullptr;
  int id_type = 0;
};

/// A library, and what the connector has open in it.
struct Connector : Library {
  using Library::Library;

  File* file_by_number(unsigned long file_number);

  ConnectorClass callbacks{};
  decltype(DriverClass::open) open_for_driver = nullptr;
  bool awaits_end = false;
  std::list<File> files;
  File* opening = nullptr;  ///< The file that the driver is about to open.
  NativeObject origin;      ///< The object from which HDF5 is following a path.
  std::unordered_map<void*, DatasetState> bindings;
};

inline Connector& connector() { return static_cast<Connector&>(h5()); }

ObjectInfo info_at(void* object, const Location* location, Hid transfer);
/// Null unless the object is in a staged file.
File* file_of_object(void* object, const Location* location, Hid transfer);
/// In a workflow, `target` stays at its version for as long as the file around `origin` is open.
void keep_link_target_open(const NativeObject& origin, const File& target);

/// Has the driver open `file` for as long as this lasts.
class DriverTarget {
 public:
  explicit DriverTarget(File& file) : outer_(std::exchange(connector().opening, &file)) {}
  DriverTarget(const DriverTarget&) = delete;
  ~DriverTarget() { connector().opening = outer_; }

 private:
  File* outer_;
};

}  // namespace hetstage::hdf5
