#pragma once

// Which files are staged, and how. `hetstage.hdf5` puts it in the environment.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hetstage::hdf5 {

enum class Mode { memory, both, file };

/// How the datasets whose paths match are written.
struct DatasetRule {
  std::string pattern;
  Mode mode;
  bool shallow = false;
};

/// A file that one of the patterns matches.
struct StagedPath {
  std::string key;   ///< Its name in staging: its path, from the root folder if it is below that.
  std::string path;  ///< Absolute.
  Mode mode;         ///< `both` also if its datasets differ in theirs.
  std::vector<DatasetRule> datasets;  ///< The last matches all.

  const DatasetRule& rule_for(const std::string& dataset) const;
};

std::optional<StagedPath> staged_name(const std::string& given);
/// Also accepts a placeholder that has been renamed to a name which no pattern matches.
std::optional<StagedPath> name_to_open(const std::string& given);

/// Whether a workflow, and not `hetstage exec`, has turned the connector on.
bool in_workflow();
/// Whether each placeholder that is opened is to be replaced by an ordinary file.
bool writes_out();

/// How long an open waits for a writer.
double wait_seconds();
/// Datasets that cannot reach this size stay with the file's metadata.
double threshold_bytes();

}  // namespace hetstage::hdf5
