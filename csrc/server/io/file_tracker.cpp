#include "server/io/file_tracker.hpp"

#include <filesystem>

#include "wire/placeholder.hpp"

namespace hetstage::server {
namespace {

constexpr std::size_t newest_files = 4;
constexpr std::size_t files_per_round = 1024;

bool has_name_starting(const std::string& path, std::string_view start) {
  return std::string_view(path).substr(path.rfind('/') + 1).starts_with(start);
}

}  // namespace

void FileTracker::prepare_for(const wire::Request& request) {
  if (std::holds_alternative<wire::ReviewFiles>(request)) {
    cursor_.clear();
    return check_some(files_.size());
  }
  if (std::holds_alternative<wire::RankEnded>(request) ||
      std::holds_alternative<wire::TaskPaused>(request)) {
    return check_newest();
  }
  const auto* call = std::get_if<wire::FileCall>(&request);
  if (!call || call->path.empty()) return;
  check_newest();
  check(call->found.id);
  check(call->path);
  using Verb = wire::FileCall::Verb;
  // A placeholder that is only opened may be from before this server's start.
  const bool is_written = call->verb == Verb::publish || call->verb == Verb::flush;
  if (is_written || call->found.is_placeholder()) follow(call->path, call->found);
}

void FileTracker::check_newest() {
  for (const wire::WriteId id : newest_) check(id);
}

FileTracker::Clock::time_point FileTracker::next_round() const {
  return files_.empty() ? Clock::time_point::max() : next_round_;
}

void FileTracker::tick() {
  if (files_.empty() || Clock::now() < next_round_) return;
  check_some(files_per_round);
  next_round_ = Clock::now() + std::chrono::seconds(1);
}

void FileTracker::follow(const std::string& path, const wire::PathState& at_path) {
  if (files_.contains(path) || files_.size() >= most_files_) return;
  Descriptor file = wire::open_to_look(path);
  if (!file || wire::path_state_of(file.get()) != at_path) return;
  // It may have been renamed while no server followed it, or its writer's host may not have
  // reported that yet.
  const auto placeholder = wire::read_placeholder(file.get());
  if (placeholder && placeholder->path != path &&
      wire::path_state_at(placeholder->path) != at_path) {
    // The writer's own has come here, by whatever way. A copy may stand in for one that has gone.
    struct stat status = {};
    const bool is_original = ::fstat(file.get(), &status) == 0 && status.st_nlink == 1 &&
                             status.st_ino == placeholder->inode;
    node_.file_moved({.id = at_path.id,
                      .from = is_original ? "" : placeholder->path,
                      .to = path,
                      .time_ns = wire::nanoseconds_of(status.st_ctim)});
  }
  files_[path] = {std::move(file), at_path};
  paths_.emplace(at_path.id, path);
  newest_.push_back(at_path.id);
  if (newest_.size() > newest_files) newest_.pop_front();
}

void FileTracker::check(wire::WriteId id) {
  std::vector<std::string> paths;
  for (auto [next, end] = paths_.equal_range(id); next != end; ++next) {
    paths.push_back(next->second);
  }
  for (const std::string& path : paths) check(path);
}

void FileTracker::check(std::string path) {
  const auto known = files_.find(path);
  if (known == files_.end()) return;
  const int fd = known->second.file.get();
  const wire::PathState at_path = known->second.at_path;
  std::error_code failed;
  std::string now = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), failed);
  if (failed) return;
  const bool is_unchanged = wire::path_state_of(fd) == at_path;
  if (now == path && is_unchanged) return;

  constexpr std::string_view unlinked_suffix = " (deleted)";
  const bool is_unlinked = now.ends_with(unlinked_suffix) && ::access(now.c_str(), F_OK) != 0;
  if (is_unlinked) now.resize(now.size() - unlinked_suffix.size());
  struct stat status = {};
  const bool has_links = ::fstat(fd, &status) == 0 && status.st_nlink > 0;
  // NFS renames an open file instead of removing it.
  const bool is_set_aside = has_name_starting(now, ".nfs");
  const bool is_removed = !has_links || !is_unchanged || is_set_aside;

  auto entry = files_.extract(known);
  auto listed = paths_.lower_bound(at_path.id);
  while (listed->second != path) ++listed;
  paths_.erase(listed);
  if (has_name_starting(now, wire::hidden_prefix)) return;
  check(now);  // The file that it has replaced is reported first.
  const std::string last = is_set_aside ? path : now;
  // A reader may be looking at a placeholder while another replaces it, so only removals count.
  const bool is_copied = is_removed && is_unchanged && at_path.is_placeholder() &&
                         wire::may_be_copied(status) && ::access(last.c_str(), F_OK) != 0;
  node_.file_moved(
      {at_path.id, path, last, is_removed, is_copied, wire::nanoseconds_of(status.st_ctim)});
  if (is_removed || is_unlinked) return;
  entry.key() = now;
  if (files_.insert(std::move(entry)).inserted) paths_.emplace(at_path.id, now);
}

void FileTracker::check_some(std::size_t count) {
  std::vector<std::string> paths;
  auto next = files_.lower_bound(cursor_);
  for (; next != files_.end() && paths.size() < count; ++next) paths.push_back(next->first);
  cursor_ = next == files_.end() ? "" : next->first;
  for (const std::string& path : paths) check(path);
}

}  // namespace hetstage::server
