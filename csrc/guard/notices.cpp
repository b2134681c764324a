#include "guard/notices.hpp"

#include <csignal>
#include <cstdio>

namespace hetstage::guard {

void Notices::read(const std::string& lines) {
  for (std::size_t at = 0, end; (end = lines.find('\n', at)) != lines.npos; at = end + 1) {
    const std::string line = lines.substr(at, end - at);
    const char* text = line.c_str();
    int pid = 0, number = 0, rest = 0;
    if (std::sscanf(text, "world %d %d %n", &pid, &number, &rest) == 2) {
      on_world(pid, number, text + rest);
    } else if (std::sscanf(text, "left %d", &pid) == 1) {
      has_member_left_ |= pid == member_;
    } else if (failure_) {
      continue;
    } else if (std::sscanf(text, "abort %d %d", &pid, &number) == 2 && !is_helper(pid)) {
      failure_ = {Failure::abort, Fields().add("abort", std::to_string(number))};
    } else if (std::sscanf(text, "failed %d %n", &number, &rest) == 1) {
      failure_ = {Failure::exception,
                  Fields().add("status", std::to_string(number)).add("exception", text + rest)};
    }
  }
}

void Notices::on_success(pid_t program) {
  if (ranks_ > 1 && member_ && member_ != program && !has_member_left_ && !failure_) {
    failure_ = {Failure::lost_member, Fields().add("lost", std::to_string(member_))};
  }
}

bool Notices::is_helper(pid_t pid) const {
  return member_ && pid != member_ && ::kill(member_, 0) == 0;
}

void Notices::on_world(pid_t pid, int size, const char* library) {
  if (is_helper(pid)) return;
  if (size == ranks_) {
    member_ = pid;
    has_member_left_ = false;
  } else if (size == 1 && !failure_) {
    failure_ = {Failure::split_world, Fields().add("alone_in", library)};
  }
}

}  // namespace hetstage::guard
