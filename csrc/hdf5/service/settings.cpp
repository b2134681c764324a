#include "hdf5/service/settings.hpp"

#include <fnmatch.h>
#include <sys/param.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <sstream>

#include "include/hetstage.h"
#include "wire/placeholder.hpp"

namespace hetstage::hdf5 {
namespace {

struct FileRule {
  std::string pattern;
  Mode mode;
  std::vector<DatasetRule> datasets;
};

struct Settings {
  std::vector<FileRule> rules;
  std::string root;
  double wait_seconds = HETSTAGE_FOREVER;
  double threshold_bytes = 64 << 10;
  std::string role;
};

std::optional<Mode> mode_named(std::string_view word) {
  if (word == "memory") return Mode::memory;
  if (word == "both") return Mode::both;
  if (word == "file") return Mode::file;
  return std::nullopt;
}

/// From "MODE PATTERN".
void add_dataset_rule(FileRule& to, const std::string& line, bool shallow) {
  const auto space = line.find(' ');
  const Mode mode = mode_named(line.substr(0, space)).value_or(to.mode);
  to.datasets.insert(to.datasets.end() - 1, {line.substr(space + 1), mode, shallow});
  if (mode != to.mode) to.mode = Mode::both;
}

/// HETSTAGE_HDF5 has a word, a space and a value on each line.
const Settings& settings() {
  static const Settings* const never_destroyed = [] {
    auto* read = new Settings;
    const char* all = std::getenv("HETSTAGE_HDF5");
    std::istringstream lines(all ? all : "");
    for (std::string word, value; std::getline(lines, word, ' ') && std::getline(lines, value);) {
      const char *first = value.data(), *last = first + value.size();
      if (word == "root") read->root = value.ends_with('/') ? value : value + "/";
      if (word == "role") read->role = value;
      if (word == "wait") std::from_chars(first, last, read->wait_seconds);
      if (word == "threshold") std::from_chars(first, last, read->threshold_bytes);
      if (const auto mode = mode_named(word)) read->rules.push_back({value, *mode, {{"*", *mode}}});
      if ((word == "deep" || word == "shallow") && !read->rules.empty()) {
        add_dataset_rule(read->rules.back(), value, word == "shallow");
      }
    }
    return read;
  }();
  return *never_destroyed;
}

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::optional<StagedPath> name_for(const std::string& given, bool takes_placeholders) {
  namespace fs = std::filesystem;
  std::error_code failed;
  fs::path path = fs::weakly_canonical(fs::absolute(given, failed), failed);
  // That leaves a link whose target is yet to be created.
  std::error_code is_missing;
  for (int links = 0; !failed && fs::is_symlink(path, is_missing); ++links) {
    if (links == MAXSYMLINKS) return std::nullopt;
    path = fs::weakly_canonical(path.parent_path() / fs::read_symlink(path, failed), failed);
  }
  if (failed) return std::nullopt;
  const std::string &whole = path.native(), &root = settings().root;
  const std::string key = whole.starts_with(root) ? whole.substr(root.size()) : whole;
  for (const auto& [pattern, mode, datasets] : settings().rules) {
    if (matches(pattern, pattern.starts_with('/') ? whole : path.filename().native())) {
      return StagedPath{key, whole, mode, datasets};
    }
  }
  if (!takes_placeholders || !wire::path_state_at(whole).is_placeholder()) return std::nullopt;
  return StagedPath{key, whole, Mode::memory, {{"*", Mode::memory}}};
}

}  // namespace

const DatasetRule& StagedPath::rule_for(const std::string& dataset) const {
  return *std::ranges::find_if(datasets,
                               [&](auto& rule) { return matches(rule.pattern, dataset); });
}

std::optional<StagedPath> staged_name(const std::string& given) { return name_for(given, false); }
std::optional<StagedPath> name_to_open(const std::string& given) { return name_for(given, true); }

bool in_workflow() { return settings().role == "task"; }
bool writes_out() { return settings().role == "outputs"; }
double wait_seconds() { return settings().wait_seconds; }
double threshold_bytes() { return settings().threshold_bytes; }

}  // namespace hetstage::hdf5
