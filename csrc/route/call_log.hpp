#pragma once

#include <functional>

#include "route/arena.hpp"

namespace hetstage::route {

/// Times in nanoseconds, on the host's monotonic clock.
struct CallTimes {
  enum class Op : std::uint8_t { put, get, steps, info, hold };

  Op op = Op::put;
  std::uint32_t variable = 0;
  Step step = 0;
  std::int64_t bytes = 0;
  std::int64_t start = 0;
  std::int64_t wait = 0;
  std::int64_t copy = 0;
  HETSTAGE_FIELDS(op, variable, step, bytes, start, wait, copy)
};

/// What else the trace shows of a call.
struct CallDetails {
  Layout layout;
  std::optional<Hyperslab> elements;
  bool is_unwanted = false;
  bool changes_layout = false;
  bool has_several_names = false;
  std::uint32_t queue = 0;  ///< Of a hold.
  HETSTAGE_FIELDS(layout, elements, is_unwanted, changes_layout, has_several_names, queue)
};

/// One rank's calls on a route, for the trace. The server empties it a few times a second. Once it
/// is full, calls are only summed up, so neither side's work grows with their rate.
class CallLog {
 public:
  CallLog(const Arena& arena, std::int64_t offset, std::size_t variables);

  static std::int64_t size_bytes(std::size_t variables);

  /// For the rank. `describe` returns the call's details, and is only called if there is room.
  template <class Describe>
  void add(const CallTimes& call, const Describe& describe) {
    const auto used_bytes = written_ - header_.read.load(std::memory_order_acquire);
    used_bytes + max_record_bytes <= ring_bytes ? append(call, describe()) : sum_up(call);
  }
  /// The rank adds no more.
  void close() { header_.is_closed.store(true, std::memory_order_release); }

  /// For the server.
  struct Row {
    CallTimes times;  ///< Of several calls: the first one's start, the last one's step, and sums.
    const CallDetails* details = nullptr;  ///< Of a single call.
    std::int64_t count = 1;
    std::int64_t steps = 1;  ///< The calls that went on to a new step.
    std::int64_t end = 0;
  };
  using Visit = std::function<void(const Row&)>;
  /// Visits what has been added since the last time. Returns false if no more can be.
  bool drain(const Visit& visit);

 private:
  static constexpr std::int64_t ring_bytes = 64 << 10;
  static constexpr std::int64_t max_record_bytes = 1 << 10;
  static constexpr std::size_t ops = static_cast<std::size_t>(CallTimes::Op::hold) + 1;

  struct Header {
    alignas(line_bytes) std::atomic<std::int64_t> written;
    std::atomic<bool> is_closed;
    alignas(line_bytes) std::atomic<std::int64_t> read;
  };
  template <class Number>
  struct Sum {
    Number count{}, steps{}, bytes{}, wait{}, copy{}, step{}, end{};
  };
  using SharedSum = Sum<std::atomic<std::int64_t>>;

  void append(const CallTimes& call, const CallDetails& details);
  void sum_up(const CallTimes& call);
  void drain_records(const Visit& visit);

  Header& header_;
  char* ring_;
  std::span<SharedSum> sums_;  ///< For each variable and op.
  std::string bytes_;
  std::int64_t written_ = 0;

  // The server's.
  std::int64_t read_ = 0;
  std::int64_t full_since_ = 0;
  std::vector<Sum<std::int64_t>> reported_;
};

}  // namespace hetstage::route
