#pragma once

// What a file's flushes have published: the changes of each, one after the other in a variable of
// bytes. The service knows how many of those count. When they outweigh the state that they add up
// to, a new log begins with that.

#include "hdf5/arrays/array.hpp"
#include "hdf5/library/skeleton.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

struct File;

/// One entry of the log. The first has the whole file.
struct FlushRecord {
  std::vector<Skeleton::Patch> patches;
  std::uint64_t size_bytes = 0;        ///< Of the skeleton.
  std::vector<std::uint64_t> cleared;  ///< The datasets whose earlier layers no longer count.
  std::vector<StoredArray> layers;     ///< Each lies over those before.
  UnlinkedObjects unlinked;
  bool is_partly_on_disk = false;
  std::int64_t state = 0;  ///< Counts the flushes.
  HETSTAGE_FIELDS(patches, size_bytes, cleared, layers, unlinked, is_partly_on_disk, state)
};

/// Adds the record to the file's log, or else begins a new log with `whole`. Returns the change for
/// the service, without which readers see nothing of it.
wire::FileChanges append_to_log(File& file, const FlushRecord& record,
                                const std::function<FlushRecord()>& whole);

/// The records from where `from` ends to where `to` does; all of `to`, if that is another log.
/// Throws Freed if it has been replaced meanwhile.
std::vector<FlushRecord> read_log(const wire::FileLog& from, const wire::FileLog& to);

}  // namespace hetstage::hdf5
