#pragma once

#include "client/data/get_operation.hpp"

namespace hetstage::client {

/// Sends the get that a loop makes at every step along with its request for that step, which halves
/// the round trips of small steps. The server names a step for this only if it is small, can no
/// longer change, and is sure to be this rank's next. Thread-safe.
class ReadAhead {
 public:
  /// Notes a get. Returns its reading, if that has been sent already.
  std::unique_ptr<GetOperation> take(const wire::Get& get);

  /// Before `next` is sent.
  void move_on(const std::shared_ptr<Session>& session, const wire::NextStep& next);
  /// When it has been answered.
  void offered(const wire::NextStep& next, const wire::StepOffer& offer);
  /// The variable's steps may be released or deleted now.
  void forget(const std::string& name);
  void forget_all();

 private:
  struct Loop {
    std::vector<std::string> names;
    wire::StepOffer offer;
    wire::Get habit;        ///< Its step is that of `sent`.
    std::string signature;  ///< What the habit asks of a step.
    bool kept = false;      ///< Whether the habit has been kept at the step on offer.
    int streak = 0;
    std::unique_ptr<GetOperation> sent;
  };

  std::mutex mutex_;
  std::map<std::string, Loop> loops_;  ///< By the first of their names.
  std::string signature_;              ///< Of the latest get; a member so as to keep its memory.
};

}  // namespace hetstage::client
