#pragma once

// The folder that all hosts share. It is a real one, since servers follow its files by descriptor.

#include <filesystem>

#include "../program.hpp"

namespace hetstage::simulation::files {

class Folder {
 public:
  Folder(const Setting& setting, std::filesystem::path path);
  ~Folder() { std::filesystem::remove_all(path_); }

  std::string path_of(const std::string& name) const { return path_ / name; }
  wire::PathState path_state_of(const std::string& name) const;
  /// Puts a placeholder there, in one step.
  void leave_placeholder(const std::string& name, wire::WriteId write);
  void rename(const std::string& from, const std::string& to);

  /// Does the job of the run's process that removes the placeholders of freed files.
  void watch();

 private:
  void follow_news();

  const Setting setting_;
  const std::filesystem::path path_;
  const std::string hidden_;
  Client watcher_;
};

}  // namespace hetstage::simulation::files
