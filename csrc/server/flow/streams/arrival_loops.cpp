#include "server/flow/streams/arrival_loops.hpp"

#include "base/text.hpp"

namespace hetstage::server {
namespace {

/// A client does not say when it drops a loop, so the oldest are forgotten.
constexpr std::ptrdiff_t max_loops_of_session = 16;

}  // namespace

ArrivalLoop::ArrivalLoop(std::uint64_t serial, std::vector<Stream> streams)
    : serial(serial), streams_(std::move(streams)) {
  std::set<std::uint64_t> ids;
  for (Stream& stream : streams_) {
    for (const Variable* variable : stream.variables) {
      if (ids.insert(variable->id).second) continue;
      throw Error(ErrorCode::invalid, text(in_quotes(variable->label), " is followed twice. Name ",
                                           "it once, or make the patterns more precise."));
    }
    by_name_[stream.next.names.front()] = &stream;
    taken_.push_back(&stream);
  }
}

auto ArrivalLoop::named(const std::string& name) -> Stream& {
  const auto found = by_name_.find(name);
  if (found != by_name_.end()) return *found->second;
  throw Error(ErrorCode::invalid, text("the loop has no stream ", in_quotes(name), "."));
}

auto ArrivalLoop::take() -> Stream& {
  Stream& stream = *taken_.emplace_back(due_.front());
  due_.pop_front();
  stream.state = Stream::State::taken;
  return stream;
}

void ArrivalLoop::set_aside(Stream::State state) {
  Stream* stream = taken_.back();
  taken_.pop_back();
  stream->state = state;
  if (state == Stream::State::waiting) waiting_.insert(stream);
  if (state == Stream::State::unstarted) unstarted_.insert(stream);
}

void ArrivalLoop::wake(Stream& stream) {
  if (stream.state == Stream::State::due || stream.state == Stream::State::taken) return;
  (stream.state == Stream::State::unstarted ? unstarted_ : waiting_).erase(&stream);
  stream.state = Stream::State::due;
  due_.push_back(&stream);
}

void ArrivalLoop::wake_taken() {
  for (Stream* stream : taken_) due_.emplace_back(stream)->state = Stream::State::due;
  taken_.clear();
}

void ArrivalLoop::wake_waiting() {
  while (!waiting_.empty()) wake(**waiting_.begin());
}

auto ArrivalLoop::first_pending() const -> const Stream* {
  return !waiting_.empty() ? *waiting_.begin() : unstarted_.empty() ? nullptr : *unstarted_.begin();
}

auto ArrivalLoops::find(SessionId session, std::uint64_t id) const -> Pointer {
  const auto found = loops_.find({session, id});
  return found == loops_.end() ? nullptr : found->second;
}

auto ArrivalLoops::add(SessionId session, std::uint64_t id,
                       std::vector<ArrivalLoop::Stream> streams) -> Pointer {
  const auto loop = std::make_shared<ArrivalLoop>(++last_serial_, std::move(streams));
  forget(session, id);
  const std::ranges::subrange own(loops_.lower_bound({session, 0}),
                                  loops_.lower_bound({session + 1, 0}));
  if (std::ranges::distance(own) >= max_loops_of_session) {
    const auto idle = std::ranges::find_if(own, [](auto& entry) { return !entry.second->request; });
    if (idle != own.end()) forget(session, idle->first.second);
  }
  for (ArrivalLoop::Stream& stream : loop->streams()) {
    for (const Variable* variable : stream.variables)
      followers_[{variable->id, loop->serial}] = {loop.get(), &stream};
  }
  return loops_[{session, id}] = loop;
}

void ArrivalLoops::forget(SessionId session, std::uint64_t id) {
  const auto entry = loops_.extract({session, id});
  if (!entry) return;
  ArrivalLoop& loop = *entry.mapped();
  for (const ArrivalLoop::Stream& stream : loop.streams()) {
    for (const Variable* variable : stream.variables) followers_.erase({variable->id, loop.serial});
  }
}

void ArrivalLoops::forget(SessionId session) {
  for (auto next = loops_.lower_bound({session, 0});
       next != loops_.end() && next->first.first == session;) {
    forget(session, next++->first.second);
  }
}

void ArrivalLoops::wake(const std::vector<Variable*>& progressed, bool wakes_waiting,
                        std::vector<RequestKey>& due) {
  const auto wake_in = [&](ArrivalLoop& loop, const auto& wake_streams) {
    const bool had_due = loop.has_due();
    wake_streams();
    if (loop.request && loop.taken().empty() && !had_due && loop.has_due())
      due.push_back(*loop.request);
  };
  for (const Variable* variable : progressed) {
    for (auto next = followers_.lower_bound({variable->id, 0});
         next != followers_.end() && next->first.first == variable->id; ++next) {
      const Follower& follower = next->second;
      wake_in(*follower.first, [&] { follower.first->wake(*follower.second); });
    }
  }
  if (!wakes_waiting) return;
  for (const Pointer& loop : all()) wake_in(*loop, [&] { loop->wake_waiting(); });
}

}  // namespace hetstage::server
