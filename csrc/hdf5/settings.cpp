#include "hdf5/settings.hpp"

#include <fnmatch.h>

#include <charconv>
#include <filesystem>
#include <sstream>
#include <vector>

#include "include/hetstage.h"

namespace hetstage::hdf5 {
namespace {

struct Settings {
  std::vector<std::pair<Mode, std::string>> rules;
  std::string root;
  double wait_seconds = HETSTAGE_FOREVER;
  double threshold_bytes = 64 << 10;
};

/// HETSTAGE_HDF5 has a word, a space and a value on each line.
const Settings& settings() {
  static const Settings* const never_destroyed = [] {
    auto* read = new Settings;
    const char* all = std::getenv("HETSTAGE_HDF5");
    std::istringstream lines(all ? all : "");
    for (std::string word, value; std::getline(lines, word, ' ') && std::getline(lines, value);) {
      const char *first = value.data(), *last = first + value.size();
      if (word == "root") read->root = value.ends_with('/') ? value : value + "/";
      if (word == "wait") std::from_chars(first, last, read->wait_seconds);
      if (word == "threshold") std::from_chars(first, last, read->threshold_bytes);
      if (word == "memory") read->rules.emplace_back(Mode::memory, value);
      if (word == "both") read->rules.emplace_back(Mode::both, value);
      if (word == "file") read->rules.emplace_back(Mode::file, value);
    }
    return read;
  }();
  return *never_destroyed;
}

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

std::optional<Name> staged_name(const std::string& given) {
  namespace fs = std::filesystem;
  std::error_code failed;
  const fs::path path = fs::weakly_canonical(fs::absolute(given, failed), failed);
  if (failed) return std::nullopt;
  const std::string &whole = path.native(), &root = settings().root;
  const std::string key = whole.starts_with(root) ? whole.substr(root.size()) : whole;
  for (const auto& [mode, pattern] : settings().rules) {
    if (matches(pattern, pattern.starts_with('/') ? whole : path.filename().native())) {
      return Name{key, whole, mode};
    }
  }
  return std::nullopt;
}

double wait_seconds() { return settings().wait_seconds; }
double threshold_bytes() { return settings().threshold_bytes; }

}  // namespace hetstage::hdf5
