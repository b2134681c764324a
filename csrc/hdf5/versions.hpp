#pragma once

// The files that the service has. Each close by a writer makes a new version of a file: a step of
// the variable FILE, which holds the manifest and the skeleton. From its open until then, the
// writer has a claim on that version: the same step of the variable `FILE/.`. In a workflow, the
// service keeps the claims instead.

#include "hdf5/array.hpp"
#include "hdf5/placeholder.hpp"
#include "wire/descriptor.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

struct Manifest {
  enum class Kind : std::uint8_t { in_memory, on_disk, deleted };

  Kind kind = Kind::in_memory;
  std::vector<StoredArray> arrays;
  Stamp left;  ///< Of the placeholder or ordinary file that the writer left.
  Unnamed unnamed;
  bool is_partly_on_disk = false;  ///< An ordinary file was left, which lacks some datasets.
  HETSTAGE_FIELDS(kind, arrays, left, unnamed, is_partly_on_disk)
};

/// What an open has come to: a version, or else variables that were put as `FILE/PATH`, or neither.
struct Found {
  std::string key;
  std::int64_t version = -1;
  std::vector<Source> variables;
  HETSTAGE_FIELDS(key, version, variables)
};

/// The newest version, once nobody is writing one. Only if `expected` does it wait for a first.
/// Throws if the writer fails or the time runs out.
Found await_version(const std::string& key, bool expected);
/// Whether there is a version that has not been deleted.
bool has_version(const std::string& key);
/// Also copies the skeleton to the descriptor, unless that is -1. None if the version is gone.
std::optional<Manifest> fetch_version(const std::string& key, std::int64_t version, int skeleton);

/// Claims the next version. Throws if another writer has, or if the new one is to continue from a
/// version whose writer has failed.
std::int64_t claim_version(const std::string& key, bool continues);
/// Likewise, once the readers let it. With no step, there is no file to continue from.
wire::FileGrant claim_in_workflow(const Name& name, bool continues, bool exclusive);
/// Ends the claim, and frees what only the version before had.
void publish_version(const std::string& key, std::int64_t version, const Manifest& manifest,
                     int skeleton);
/// Ends the claim. Unless the file is `unchanged`, its readers get an error.
void drop_claim(const std::string& key, std::int64_t version, bool unchanged);
/// Whether this process has a claim.
bool has_claims();

}  // namespace hetstage::hdf5
