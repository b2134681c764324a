#pragma once

#include <deque>
#include <ranges>

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// One rank's `arrivals`: many streams, each followed as by `steps`, of which any may give the next
/// step. A stream is looked at only after an event that concerns it, so a call costs no more with
/// thousands of them. They are looked at in the order of those events, which is fair.
class ArrivalLoop {
 public:
  struct Stream {
    enum class State {
      due,        ///< It is to be looked at.
      taken,      ///< It has given the last reply a step or an error.
      waiting,    ///< For a put, or for whatever sets `must_recheck_reads`.
      unstarted,  ///< For its writers' first job.
      ended,      ///< Unless another put comes, as from the reader itself.
    };

    wire::NextStep next;
    std::vector<Variable*> variables;
    State state = State::taken;
    Variable* awaited = nullptr;  ///< With `step`, what it waits for.
    Step step = 0;
  };

  /// All begin as taken. Throws Error if a variable is in two of them.
  ArrivalLoop(std::uint64_t serial, std::vector<Stream> streams);
  ArrivalLoop(const ArrivalLoop&) = delete;

  const std::uint64_t serial;            ///< Unique on this server.
  std::optional<RequestKey> request;     ///< The open one.
  bool was_stuck = false;                ///< `WaitMode::stuck` of the last request.
  std::optional<wire::Failure> failure;  ///< Of the first writer that has failed.

  auto streams() { return std::views::all(streams_); }
  /// By its first name. Throws Error if there is none.
  Stream& named(const std::string& name);

  bool has_due() const { return !due_.empty(); }
  /// The stream that has been due for longest, which is then taken.
  Stream& take();
  const std::vector<Stream*>& taken() const { return taken_; }
  /// The stream that was taken last has no step to give.
  void set_aside(Stream::State state);

  /// These make streams due.
  void wake(Stream& stream);
  void wake_taken();
  void wake_waiting();

  /// Null if all streams that are neither due nor taken have ended.
  const Stream* first_pending() const;
  template <class Visit>
  void for_each_pending(const Visit& visit) const {
    for (const Stream* stream : waiting_) visit(*stream);
    for (const Stream* stream : unstarted_) visit(*stream);
  }

 private:
  std::vector<Stream> streams_;
  std::unordered_map<std::string, Stream*> by_name_;
  std::deque<Stream*> due_;
  std::vector<Stream*> taken_;
  // They point into one vector, so their order is the same in a replay.
  std::set<Stream*, std::less<>, RecyclingAllocator<Stream*>> waiting_, unstarted_;
};

/// The loops of all sessions. They are only a cache: a client whose loop has been forgotten, in a
/// crash or to make room, sends its streams and positions again.
class ArrivalLoops {
 public:
  using Pointer = std::shared_ptr<ArrivalLoop>;

  /// Null if there is none.
  Pointer find(SessionId session, std::uint64_t id) const;
  Pointer add(SessionId session, std::uint64_t id, std::vector<ArrivalLoop::Stream> streams);
  void forget(SessionId session, std::uint64_t id);
  void forget(SessionId session);

  /// Wakes the streams of these variables and, if asked, all that wait. Appends the waiting
  /// requests of the loops in which a stream has become due.
  void wake(const std::vector<Variable*>& progressed, bool wakes_waiting,
            std::vector<RequestKey>& due);

  auto all() const { return loops_ | std::views::values; }

 private:
  using Key = std::pair<SessionId, std::uint64_t>;
  using Follower = std::pair<ArrivalLoop*, ArrivalLoop::Stream*>;

  std::map<Key, Pointer> loops_;
  /// By the variable's id and the loop's serial.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Follower> followers_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace hetstage::server
