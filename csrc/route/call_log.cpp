#include "route/call_log.hpp"

namespace hetstage::route {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

/// 0 for a number that no rank can have meant, so that sums cannot overflow.
std::int64_t if_plausible(std::int64_t number) {
  return 0 <= number && number < max_extent / 16 ? number : 0;
}

}  // namespace

CallLog::CallLog(const Arena& arena, std::int64_t offset, std::size_t variables)
    : header_(arena.at<Header>(offset)),
      ring_(&arena.at<char>(offset + sizeof(Header))),
      sums_(&arena.at<SharedSum>(offset + sizeof(Header) + ring_bytes), variables * ops) {}

std::int64_t CallLog::size_bytes(std::size_t variables) {
  return sizeof(Header) + ring_bytes + variables * ops * sizeof(SharedSum);
}

void CallLog::append(const CallTimes& call, const CallDetails& details) {
  bytes_.clear();
  wire::encode(bytes_, call);
  wire::encode(bytes_, details);
  const auto start = written_ % ring_bytes;
  const auto copied = bytes_.copy(ring_ + start, ring_bytes - start);
  bytes_.copy(ring_, bytes_.npos, copied);
  header_.written.store(written_ += std::ssize(bytes_), std::memory_order_release);
}

void CallLog::sum_up(const CallTimes& call) {
  if (call.op == CallTimes::Op::hold) return;  // The sum of the puts has its time.
  SharedSum& sum = sums_[call.variable * ops + static_cast<std::size_t>(call.op)];
  sum.bytes.store(sum.bytes.load(relaxed) + call.bytes, relaxed);
  sum.wait.store(sum.wait.load(relaxed) + call.wait, relaxed);
  sum.copy.store(sum.copy.load(relaxed) + call.copy, relaxed);
  sum.steps.store(sum.steps.load(relaxed) + (call.step != sum.step.load(relaxed)), relaxed);
  sum.step.store(call.step, relaxed);
  sum.end.store(call.start + call.wait + call.copy, relaxed);
  sum.count.store(sum.count.load(relaxed) + 1, std::memory_order_release);
}

bool CallLog::drain(const Visit& visit) {
  const bool is_closed = header_.is_closed.load(std::memory_order_acquire);
  drain_records(visit);
  reported_.resize(sums_.size());
  for (std::size_t index = 0; index < sums_.size(); ++index) {
    const SharedSum& sum = sums_[index];
    auto& reported = reported_[index];
    const auto growth = [](const auto& total, std::int64_t& before) {
      const auto now = std::max(if_plausible(total.load(std::memory_order_acquire)), before);
      return now - std::exchange(before, now);
    };
    const auto count = growth(sum.count, reported.count);
    if (count == 0) continue;
    visit({{CallTimes::Op(index % ops), static_cast<std::uint32_t>(index / ops),
            sum.step.load(relaxed), growth(sum.bytes, reported.bytes), full_since_,
            growth(sum.wait, reported.wait), growth(sum.copy, reported.copy)},
           nullptr,
           count,
           std::min(growth(sum.steps, reported.steps), count),
           std::max(if_plausible(sum.end.load(relaxed)), full_since_)});
  }
  header_.read.store(read_, std::memory_order_release);
  return !is_closed;
}

void CallLog::drain_records(const Visit& visit) {
  const auto written = header_.written.load(std::memory_order_acquire);
  if (written <= read_ || written > read_ + ring_bytes) return;
  const auto start = read_ % ring_bytes;
  const auto size = written - std::exchange(read_, written);
  bytes_.assign(ring_ + start, std::min(size, ring_bytes - start));
  bytes_.append(ring_, size - bytes_.size());
  try {
    for (std::string_view rest = bytes_; !rest.empty();) {
      auto call = wire::decode<CallTimes>(rest);
      const auto details = wire::decode<CallDetails>(rest);
      if (call.variable >= sums_.size() / ops || call.op > CallTimes::Op::hold) return;
      for (auto* number : {&call.bytes, &call.start, &call.wait, &call.copy})
        *number = if_plausible(*number);
      full_since_ = call.start + call.wait + call.copy;
      visit({call, &details, 1, 1, full_since_});
    }
  } catch (const Error&) {  // The rank has overwritten its records, which costs it their rows.
  }
}

}  // namespace hetstage::route
