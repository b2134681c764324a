#pragma once

// The few parts of a file's bytes that no call of HDF5 can change, as the HDF5 File Format
// Specification lays them out. The file has no user block, and HDF5 does not have it open.

#include <functional>
#include <optional>

#include "hdf5/library/library.hpp"
#include "hdf5/library/skeleton.hpp"

namespace hetstage::hdf5 {

/// Reads some bytes of a file.
using ReadBytes = std::function<void(Size offset, void* to, std::size_t size_bytes)>;
ReadBytes reading(const Skeleton& image);
ReadBytes reading(int fd);

/// Makes the superblock say that no writer has the file open, and that it ends at `end`.
void mark_as_closed(Skeleton& image, Size end);
/// Whether it keeps track of free space, or shares messages between objects, or the like.
bool has_superblock_extension(const Skeleton& image);

/// The body of one message of an object's header.
struct HeaderMessage {
  enum class Type { fill_value = 5, layout = 8 };

  Size offset = 0;  ///< In the file.
  std::string bytes;
};

/// Of the object at `address`. None also if it shares the message with others.
std::optional<HeaderMessage> find_message(const ReadBytes& read, Size address,
                                          HeaderMessage::Type type);
/// Overwrites the start of the message, which must exist.
void set_message(Skeleton& image, Size address, HeaderMessage::Type type, std::string_view bytes);

/// Parallel HDF5 allocates all chunks of a dataset early, and marks its header so. Ranks that later
/// extend or fill a dataset without that mark each allocate the same place, and overwrite each
/// other with no error. A skeleton must hold no chunks, so the mark is set afterwards.
bool has_early_chunks_in_parallel(Hid creation);
/// If the dataset at `address` has no chunks yet, the next write allocates all.
void mark_as_allocated_early(Skeleton& image, Size address);

}  // namespace hetstage::hdf5
