#pragma once

#include <map>
#include <set>

#include "server/store/block.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// Tells the servers that have fetched elements of a variable about each new block near those, so
/// that their Prefetcher can have it sent before a reader asks.
class Announcer {
 public:
  explicit Announcer(Mailbox& mail) : mail_(mail) {}

  void on_arrival(const Block& block, const std::string& variable, const PutAdmitted& admitted);

  void handle(const Fetch& request);
  void handle(const StopAnnouncing& notice);
  void handle(const FreeStep& message);

 private:
  /// Past so many it starts afresh, as programs may use each name only once.
  static constexpr std::size_t max_variables = 4096;

  Mailbox& mail_;
  /// For each variable and importer, the box around all that it has fetched.
  std::unordered_map<std::string, std::map<NodeId, Box>> fetched_;
  std::unordered_map<StepId, std::set<NodeId>> told_;
};

}  // namespace hetstage::server
