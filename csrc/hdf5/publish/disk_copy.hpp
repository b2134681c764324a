#pragma once

#include "hdf5/datasets/dataset_list.hpp"
#include "hdf5/files/flush_log.hpp"
#include "hdf5/library/file_format.hpp"

namespace hetstage::hdf5 {

/// The ordinary file that flushes leave in the mode `both`.
///
/// It begins with the skeleton, at the same addresses, and room for that to grow. HDF5 puts the
/// elements and their indices behind. So the two differ only in the superblock and in the messages
/// that say where each dataset's elements are, and a flush can write just what has changed. When
/// the room runs out, or something has been removed, the file is written anew.
class DiskCopy {
 public:
  /// Brings it to the file's state, to which the `record` has led.
  void update(File& file, const FlushRecord& record);
  /// Whether it is what a close would write.
  bool is_final(const File& file) const;

 private:
  using Boxes = std::map<Size, std::vector<Box>>;  ///< By dataset.

  bool can_update(const File& file, const Boxes& written) const;
  void rewrite(File& file, bool leaves_room);
  void write_metadata(const File& file, const std::vector<Skeleton::Patch>& patches);
  void restore_layout(Size address);
  /// Returns false if a dataset has elements in the skeleton too.
  bool write_boxes(const File& file, const Boxes& written);
  void note_ahead(Size address, const std::vector<Box>& boxes, const Dims& shape);
  /// Learns what HDF5 has changed in writing the elements of these datasets.
  void note_layouts(const File& file, const std::vector<Size>& datasets);

  /// Of a dataset.
  struct Stored {
    std::string layout;
    bool is_early = false;
  };

  std::string identity_;
  Skeleton front_;
  Size room_bytes_ = 0;  ///< For the skeleton. With 0, the next change rewrites the file.
  bool has_gap_ = false;
  std::map<Size, Stored> storage_;  ///< By dataset.
  std::map<Size, Size> datasets_;   ///< By the offset of their layout messages.
  Boxes ahead_;                     ///< Written beyond the extents that have been flushed so far.
  std::int64_t element_bytes_ = 0;  ///< Written so far.
};

}  // namespace hetstage::hdf5
