#pragma once

#include "hdf5/arrays/transfer.hpp"
#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

/// One of HDF5's own dataset objects, for the length of a callback.
class Dataset {
 public:
  /// Pass `is_virtual` if it is known, as finding it out is slow.
  explicit Dataset(void* object, std::optional<bool> is_virtual = {});
  /// For one that has just been made. Collective.
  static Dataset begin(void* object, Hid space, Hid creation);
  static Dataset begin(void* object);
  static Status close(void* object, Hid transfer);

  void* object() const { return object_; }
  File* file() const { return binding_->file; }
  bool is_virtual() const { return binding_->is_virtual; }
  std::set<std::size_t>& plain_mappings() const { return binding_->plain_mappings; }
  /// Empty if it has none.
  std::string path() const;
  /// Null unless some elements are in staging.
  Array* staged() const;

  /// `which` is one of `dataset_get`.
  Id get(int which) const;

  /// Whether HDF5 can read or write it without the connector, its mappings apart.
  bool reads_natively() const;
  bool writes_natively() const { return reads_natively() && !(file() && file()->writing); }

  /// Throws if the staged ones are not yet of the dataset's type.
  void check_elements_are_readable() const;
  void read(const IoRequest& request) const;
  /// `is_programs` says that the buffer is the program's own, which a shallow write may borrow.
  void write(const IoRequest& request, bool is_programs) const;
  /// These update what the next flush knows of a written dataset: its extent, and its path.
  void note_extent() const;
  void note_name() const;
  /// After its extent has shrunk on some axis. Collective.
  void truncate() const;
  /// Moves the staged elements into the skeleton, for a call that needs them there.
  void unstage() const;

 private:
  bool is_shared() const { return file() && file()->writing && file()->comm.is_parallel(); }
  bool stages_addresses() const;
  void write_addresses(Array& array, const IoRequest& request) const;
  void note_write() const;
  bool is_lost() const;
  bool is_shallow() const;
  /// The array that writes go to. Null if they go to the skeleton.
  Array* array_to_write() const;
  Transfer transfer_for(Array& array, const IoRequest& request) const;
  void natively(ConnectorClass::Transfer call, IoRequest request) const;

  void* object_;
  DatasetState* binding_;
};

struct CloseDataset {
  void operator()(void* object) const { Dataset::close(object, default_transfer()); }
};
using OpenDataset = std::unique_ptr<void, CloseDataset>;

Location location_by_name(int id_type, const char* name);
OpenDataset open_dataset(void* from, int id_type, const std::string& name);

/// The dtype of a dataset whose elements are to be staged.
std::optional<std::string> dtype_to_stage(const File& file, Hid type, Hid space, Hid creation);

}  // namespace hetstage::hdf5
