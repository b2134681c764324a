#pragma once

// The log of a file's flushes: a variable of bytes, with one record of changes for each flush. Flow
// control knows how many bytes are committed. When the log has grown to well over the size of the
// whole state, a new one begins with that state.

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

/// Appends the record to the file's log, or else begins a new log with `whole`. Readers see it once
/// the returned changes have been sent to the service.
wire::FileChanges append_to_log(File& file, const FlushRecord& record,
                                const std::function<FlushRecord()>& whole);

/// The records after `from` up to `to`; all of `to`, if that is another log. Throws StepFreed if it
/// has been replaced meanwhile.
std::vector<FlushRecord> read_log(const wire::FileLog& from, const wire::FileLog& to);

}  // namespace hetstage::hdf5
