#pragma once

#include <chrono>
#include <deque>
#include <map>

#include "base/descriptor.hpp"
#include "server/node.hpp"

namespace hetstage::server {

/// Tells flow control when this host's staged files are moved or removed. It holds a descriptor of
/// each, for which Linux knows the present path, or the last one.
///
/// All are checked about once a second. Before a call is passed on, so are the files that it
/// concerns and the newest, so that flow control sees a program's renames and opens in order.
class FileTracker {
 public:
  using Clock = std::chrono::steady_clock;

  FileTracker(Node& node, std::size_t most_files) : node_(node), most_files_(most_files) {}

  /// To be called before a request from this host reaches the node.
  void prepare_for(const wire::Request& request);
  /// To be called before the node hears of a process' exit, which often follows a rename.
  void check_newest();

  std::size_t descriptors() const { return files_.size(); }
  Clock::time_point next_round() const;
  /// Goes on with the round, if that is due.
  void tick();

 private:
  struct Followed {
    Descriptor file;
    wire::PathState at_path;
  };

  void follow(const std::string& path, const wire::PathState& at_path);
  void check(std::string path);
  void check(wire::WriteId id);
  /// From `cursor_` on.
  void check_some(std::size_t count);

  Node& node_;
  const std::size_t most_files_;
  std::map<std::string, Followed> files_;  ///< By the path at which each was last seen.
  std::multimap<wire::WriteId, std::string> paths_;
  std::deque<wire::WriteId> newest_;
  std::string cursor_;
  Clock::time_point next_round_;
};

}  // namespace hetstage::server
