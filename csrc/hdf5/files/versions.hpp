#pragma once

// The files that the service has. Each close by a writer makes a new version of a file: a step of
// the variable FILE, which holds the manifest and the skeleton. From its open until then, the
// writer has a claim on that version.

#include "base/descriptor.hpp"
#include "hdf5/arrays/array.hpp"
#include "hdf5/library/skeleton.hpp"
#include "hdf5/service/placeholder.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

struct Manifest {
  enum class Kind : std::uint8_t { in_memory, on_disk, deleted };

  Kind kind = Kind::in_memory;
  std::vector<StoredArray> arrays;
  FileStamp left;  ///< Of the placeholder or ordinary file that the writer left.
  UnlinkedObjects unlinked;
  bool is_partly_on_disk = false;  ///< An ordinary file was left, which lacks some datasets.
  std::int64_t state = 0;          ///< Its number, if flushes have come before it.
  HETSTAGE_FIELDS(kind, arrays, left, unlinked, is_partly_on_disk, state)
};

/// Also gets the skeleton, unless that is null. None if the version is gone.
std::optional<Manifest> fetch_version(const std::string& key, std::int64_t version,
                                      Skeleton* skeleton);

/// The steps that a version consists of.
std::vector<wire::StepName> parts_of(const wire::StepName& version, const Manifest& manifest);

/// Waits until the readers' queues have room, and claims the next version. Throws if another writer
/// has the file. A reply with no write means that there is no file to change.
wire::FileReply claim_version(const StagedPath& name, bool continues, bool exclusive, bool on_disk);
/// Has a placeholder stand for the claimed version, wherever the program may have moved that since.
/// Returns its descriptor, which lasts as long as the claim.
int write_placeholder(const StagedPath& name, std::int64_t version, std::int64_t state,
                      bool is_last);
/// The claimed version's ordinary file is now at this path. Empty if it has been removed.
void move_claim(const std::string& key, std::int64_t version, const std::string& path);
/// Makes the claimed version outlast its writer. If it is `live`, SWMR readers may open it.
/// Returns whether anybody follows the steps of its datasets, and waits if they lag.
bool flush_version(const std::string& key, std::int64_t version, bool live,
                   wire::FileChanges changes = {});
/// Ends the claim.
void publish_version(const std::string& key, std::int64_t version, const Manifest& manifest,
                     std::string_view skeleton, wire::FileChanges changes = {});
/// Ends the claim. Unless the file is `unchanged`, its readers get an error.
void drop_claim(const std::string& key, std::int64_t version, bool unchanged);
/// Whether this process has a claim.
bool has_claims();
/// Whether it has ever had one at this path.
bool has_written(const std::string& path);

}  // namespace hetstage::hdf5
