#pragma once

#include "capi/query.hpp"

namespace hetstage::capi {

/// Sends the get that a loop makes at every step along with its request for that step, which halves
/// the round trips of small steps. The server names a step for this only if it is small, can no
/// longer change, and is sure to be this rank's next. Thread-safe.
class ReadAhead {
 public:
  /// Notes a get. Returns its reading, if that has been sent already.
  std::unique_ptr<client::Reading> take(const Subject& get, const Query& query);

  /// Before the request for the step after `step`.
  void move_on(client::Client& client, const std::vector<std::string>& names, Step step);
  /// After it.
  void offered(const std::vector<std::string>& names, const wire::Offer& offer);
  /// The variable's steps may be released or deleted now.
  void forget(const std::string& name);

 private:
  struct Loop {
    std::vector<std::string> names;
    wire::Offer offer;
    std::optional<Query> habit;
    bool kept = false;  ///< Whether the habit has been kept at the step on offer.
    int streak = 0;
    std::unique_ptr<client::Reading> sent;
    Step sent_step = -1;
  };

  std::mutex mutex_;
  std::map<std::string, Loop> loops_;  ///< By the first of their names.
};

}  // namespace hetstage::capi
