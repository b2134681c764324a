#include "client/transport/connection.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/text.hpp"

namespace hetstage::client {
namespace {

/// How often a silent server is asked for a sign of life before it is given up.
constexpr int pings = 5;

}  // namespace

void throw_inherited() {
  throw Error(
      ErrorCode::unavailable,
      "the stage belongs to the process that this one was forked from. Connect again here.");
}

Error stalled() {
  return {ErrorCode::timeout,
          "the time ran out while the data was on its way from another server or from a writer "
          "that lent it, or else the service is stalled. Allow it longer."};
}

Connection::Connection(Descriptor socket, bool over_tcp, std::string server)
    : channel_(std::move(socket)),
      over_tcp_(over_tcp),
      server_(std::move(server)),
      guard_(channel_.fd(), [this](auto moment) { on_fork(moment); }) {}

void Connection::limit_silence(double seconds) {
  silence_limit_ = std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
  const auto micros = std::chrono::ceil<std::chrono::microseconds>(silence_limit_).count();
  const timeval limit{micros / 1'000'000, micros % 1'000'000};
  checked(::setsockopt(channel_.fd(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit), "setsockopt");
}

void Connection::prepare_data_links(const wire::Hello& hello) {
  data_link_hello_ = {.token = hello.token, .self = hello.self, .is_data_link = true};
}

Descriptor Connection::take_data_link() {
  const std::lock_guard lock(mutex_);
  check_usable();
  if (idle_data_links_.empty()) return {};
  Descriptor socket = std::move(idle_data_links_.back());
  idle_data_links_.pop_back();
  return socket;
}

void Connection::give_back_data_link(Descriptor socket) {
  const std::lock_guard lock(mutex_);
  idle_data_links_.push_back(std::move(socket));
}

wire::RequestId Connection::begin(const wire::Request& request) {
  if (inherited()) throw_inherited();
  std::unique_lock lock(mutex_);
  check_usable();
  const auto id = ++last_id_;
  inboxes_[id];
  lock.unlock();
  try {
    send(id, request);
  } catch (...) {
    forget(id, false);
    throw;
  }
  return id;
}

void Connection::follow_up(wire::RequestId id, const wire::Request& sequel) {
  if (!inherited()) send(id, sequel);
}

wire::Reply Connection::await(wire::RequestId id, const Wait& wait) {
  if (inherited())
    throw Error(ErrorCode::unavailable, "the request belongs to the parent process.");
  auto deadline = wait.deadline;
  bool expired = false;
  std::unique_lock lock(mutex_);
  auto& replies = inboxes_.at(id).replies;
  for (bool first = true; replies.empty(); first = false) {
    check_usable();
    lock.unlock();
    before_blocking();
    if (!first && wait.check_interrupt) wait.check_interrupt();
    if (deadline && Clock::now() >= *deadline) {
      if (std::exchange(expired, true)) throw stalled();
      send(id, wire::ExpireRequest{});
      deadline = Clock::now() + expiry_grace;
    }
    lock.lock();
    if (replies.empty()) listen(lock, deadline ? *deadline - Clock::now() : interrupt_period);
  }
  wire::Reply reply = std::move(replies.front());
  replies.erase(replies.begin());
  if (replies.empty()) watched_with_replies_.erase(id);
  if (const auto* failure = std::get_if<wire::Failure>(&reply))
    throw Error(failure->code, failure->message);
  if (auto* reroute = std::get_if<wire::Reroute>(&reply)) {
    throw Rerouted{std::move(*reroute),
                   std::make_shared<Descriptor>(std::move(inboxes_.at(id).arena))};
  }
  return reply;
}

bool Connection::is_alive() {
  std::unique_lock lock(mutex_);
  listen(lock, {});
  return !shut_;
}

void Connection::forget(wire::RequestId id, bool drop) noexcept {
  if (inherited()) return;
  if (drop) send(id, wire::EndRequest{});
  const std::lock_guard lock(mutex_);
  inboxes_.erase(id);
  watched_with_replies_.erase(id);
}

void Connection::watch(wire::RequestId id) {
  const std::lock_guard lock(mutex_);
  add_to(watched_with_replies_, id);
}

void Connection::watch_first_reply(wire::RequestId id) {
  const std::lock_guard lock(mutex_);
  if (!alarm_) alarm_ = Descriptor(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  add_to(answered_, id);
  if (answered_.contains(id)) wake_reader();
}

void Connection::unwatch(wire::RequestId id) {
  const std::lock_guard lock(mutex_);
  inboxes_.at(id).watchlist = nullptr;
  answered_.erase(id);
}

std::optional<std::set<wire::RequestId>> Connection::take_answered(Clock::duration at_most) {
  std::unique_lock lock(mutex_);
  if (answered_.empty() && !is_woken_) listen(lock, at_most);
  is_woken_ = false;
  if (shut_) return std::nullopt;
  return std::exchange(answered_, {});
}

void Connection::wake() {
  const std::lock_guard lock(mutex_);
  wake_reader();
}

void Connection::add_to(std::set<wire::RequestId>& watchlist, wire::RequestId id) {
  Inbox& inbox = inboxes_.at(id);
  inbox.watchlist = &watchlist;
  if (!inbox.replies.empty()) watchlist.insert(id);
}

void Connection::wake_reader() {
  if (std::exchange(is_woken_, true)) return;
  wakeup_.notify_all();
  if (receiving_ && alarm_) ::eventfd_write(alarm_.get(), 1);
}

wire::RequestId Connection::await_watched() {
  std::unique_lock lock(mutex_);
  while (watched_with_replies_.empty()) {
    check_usable();
    listen(lock, interrupt_period);
  }
  return *watched_with_replies_.begin();
}

std::optional<wire::Failure> Connection::await_loss(int alarm) {
  pollfd events[]{{.fd = channel_.fd(), .events = POLLRDHUP}, {.fd = alarm, .events = POLLIN}};
  ::poll(events, 2, -1);
  eventfd_t count = 0;
  ::eventfd_read(alarm, &count);
  std::unique_lock lock(mutex_);
  while (events[0].revents != 0 && !shut_) listen(lock, interrupt_period);
  return shut_;
}

void Connection::drop_unsent() {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (over_tcp_) ::connect(channel_.fd(), &nowhere, sizeof nowhere);
}

void Connection::shut(const wire::Failure& reason) {
  const std::lock_guard lock(mutex_);
  if (!shut_) shut_ = reason;
  wake_reader();
  wakeup_.notify_all();
}

Connection::Segment& Connection::segment_of(const wire::Place& place, std::int64_t first,
                                            std::int64_t last, bool on_gpu) {
  const auto found = segments_.find(place.segment);
  if (found == segments_.end()) wire::throw_malformed();
  Segment& segment = found->second;
  if (place.offset + first < 0 || place.offset + last > segment.about.size_bytes ||
      segment.about.gpu.empty() == on_gpu) {
    wire::throw_malformed();
  }
  if (!segment.file) {
    throw Error(ErrorCode::unavailable,
                "this process has too many open files. Raise `ulimit -n`, and connect again.");
  }
  return segment;
}

std::byte* Connection::map(const wire::Place& place, std::int64_t first, std::int64_t last,
                           bool writable) {
  std::unique_lock lock(mutex_);
  Segment& segment = segment_of(place, first, last, false);
  auto& mapping = segment.mappings[writable];
  try {
    if (!mapping) {
      mapping =
          std::make_unique<pool::Mapping>(segment.file.get(), segment.about.size_bytes, writable);
    }
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::full,
                text("this process cannot map ", size_text(segment.about.size_bytes),
                     " of staging (", error.what(), "). Raise `ulimit -v`."));
  }
  lock.unlock();
  if (!segment.about.on_disk && last > first) mapping->populate(place.offset + first, last - first);
  return mapping->data() + place.offset;
}

device::InSegment Connection::pinned(const wire::Place& place) {
  const std::lock_guard lock(mutex_);
  Segment& segment = segments_.at(place.segment);
  try {
    if (!segment.pinned && !segment.about.on_disk) {
      segment.pinned =
          std::make_unique<device::PinnedSegment>(segment.file.get(), segment.about.size_bytes);
    }
  } catch (const std::system_error&) {  // There is no address space for a second mapping.
  }
  return {segment.pinned.get(), place.offset};
}

std::byte* Connection::map_on_gpu(const wire::Place& place, std::int64_t first, std::int64_t last,
                                  bool writable, const device::Context& context) {
  const std::lock_guard lock(mutex_);
  Segment& segment = segment_of(place, first, last, true);
  const auto [entry, is_new] = segment.gpu_mappings[writable].try_emplace(
      context.device, context, segment.file.get(), segment.about.size_bytes, writable);
  return entry->second.data() + place.offset;
}

wire::GpuId Connection::gpu_of(const wire::Place& place) {
  const std::lock_guard lock(mutex_);
  return segment_of(place, 0, 0, true).about.gpu;
}

void Connection::try_peer(wire::SegmentId segment, const device::Context& context) {
  std::unique_lock lock(mutex_);
  if (!segment_of({segment}, 0, 0, true).tried_by.insert(context.device).second) return;
  lock.unlock();
  try {
    map_on_gpu({segment}, 0, 0, false, context);
  } catch (const Error&) {  // Its blocks go on coming through the host.
    return;
  }
  lock.lock();
  peers_[device::uuid_of(context)].push_back(segments_.at(segment).about.gpu);
}

std::vector<wire::GpuId> Connection::peers_of(const wire::GpuId& gpu) {
  const std::lock_guard lock(mutex_);
  return peers_[gpu];
}

void Connection::protect(const wire::Place& place, std::int64_t size_bytes) {
  const std::lock_guard lock(mutex_);
  Segment& segment = segments_.at(place.segment);
  segment.mappings[true]->remap(segment.file.get(), place.offset, size_bytes, false);
}

void Connection::unprotect(const wire::Place& place, std::int64_t size_bytes) noexcept {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  Segment& segment = segments_.at(place.segment);
  try {
    segment.mappings[true]->remap(segment.file.get(), place.offset, size_bytes, true);
  } catch (const std::system_error& error) {  // Later puts to the place would be lost.
    shut_ = {ErrorCode::unavailable, text("this process has lost its mapping of staging (",
                                          error.what(), "). Connect again.")};
  }
}

void Connection::count_lasting_leases(int change) {
  if ((lasting_leases_ += change) == 0 && inherited()) childs_leases_ = {};
}

void Connection::on_fork(ForkGuard::Moment moment) {
  if (moment == ForkGuard::Moment::before) {
    if (lasting_leases_ > 0) share_leases();
    return mutex_.lock();
  }
  if (moment == ForkGuard::Moment::in_parent) {
    childs_leases_ = {};
  } else {
    for (auto& [id, segment] : segments_) {
      try {
        const auto& writable = segment.mappings[true];
        if (writable) writable->remap(segment.file.get(), 0, segment.about.size_bytes, false);
      } catch (const std::system_error&) {  // Under strict overcommit. It cannot write then either.
        segment.mappings[true]->forbid_writes();
      }
    }
  }
  mutex_.unlock();
}

void Connection::share_leases() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return;
  const Descriptor servers_end(ends[0]);
  childs_leases_ = Descriptor(ends[1]);
  const std::lock_guard lock(send_mutex_);
  if (send_stalled_) return;
  channel_.queue(0, wire::Request(wire::Fork{}), servers_end.get());
  flush();
}

void Connection::send(wire::RequestId id, const wire::Request& request) {
  const std::lock_guard lock(send_mutex_);
  if (send_stalled_) return;
  if (const auto* put = std::get_if<wire::Put>(&request); put && !put->gpu.empty())
    expected_by_ = Clock::now() + wire::Spinner::gpu_put;
  channel_.queue(id, request);
  if (batches_ == 0) flush();
}

void Connection::flush() {
  if (send_stalled_) return;
  channel_.flush();  // If the server has gone, whoever reads the socket next finds out why.
  send_stalled_ = channel_.has_output();
  if (send_stalled_) shut(lost("has gone silent"));
}

void Connection::check_usable() const {
  if (shut_) throw Error(shut_->code, shut_->message);
}

void Connection::listen(std::unique_lock<std::mutex>& lock, Clock::duration at_most) {
  at_most = std::clamp(at_most, Clock::duration{}, interrupt_period);
  if (shut_) return;
  if (receiving_) {
    wakeup_.wait_for(lock, at_most);
    return;
  }
  receiving_ = true;
  const int alarm = alarm_.get();
  lock.unlock();
  const bool connected = read_socket(at_most, alarm);
  lock.lock();
  receiving_ = false;
  wakeup_.notify_all();
  try {
    while (auto frame = channel_.next_reply()) deliver_reply(*frame);
  } catch (const Error& error) {
    shut_ = {error.code(), error.what()};
  }
  if (!connected && !shut_) shut_ = lost("has died");
  if (silence_ > silence_limit_ && !shut_) shut_ = lost("has gone silent");
}

bool Connection::read_socket(Clock::duration at_most, int alarm) {
  const bool checks_silence = silence_limit_ > Clock::duration{};
  const auto began = checks_silence ? Clock::now() : Clock::time_point{};
  const auto heard_bytes = channel_.received_bytes();
  bool connected = true;
  const auto look = [&] {
    connected = channel_.fill();
    return !connected || channel_.received_bytes() != heard_bytes;
  };
  const auto sleep = [&] {
    // Not a blocking read, which is also woken when the server takes what has been sent.
    pollfd events[]{{.fd = channel_.fd(), .events = POLLIN}, {.fd = alarm, .events = POLLIN}};
    const auto timeout_ms = std::chrono::ceil<std::chrono::milliseconds>(at_most).count();
    if (::poll(events, 2, timeout_ms) <= 0) return;
    if (eventfd_t count = 0; events[1].revents != 0) ::eventfd_read(alarm, &count);
    look();
  };
  spinner_.wait(look, sleep,
                at_most > Clock::duration{} ? expected_by_.load() : Clock::time_point{});
  if (!checks_silence || channel_.received_bytes() != heard_bytes) {
    silence_ = {};
    return connected;
  }
  // No more than it meant to wait, so that the time for which this process was stopped is not
  // counted.
  const auto before = std::exchange(silence_, silence_ + std::min(Clock::now() - began, at_most));
  if (silence_ * pings / silence_limit_ != before * pings / silence_limit_) send(0, wire::Ping{});
  return connected;
}

void Connection::deliver_reply(wire::Frame<wire::Reply>& frame) {
  const auto* reroute = std::get_if<wire::Reroute>(&frame.body);
  Descriptor arena = reroute && reroute->role ? channel_.take_descriptor() : Descriptor();
  if (const auto* segment = std::get_if<wire::NewSegment>(&frame.body)) {
    segments_[segment->id] = {channel_.take_descriptor(), *segment};
  } else if (const auto inbox = inboxes_.find(frame.id); inbox != inboxes_.end()) {
    if (arena) inbox->second.arena = std::move(arena);
    inbox->second.replies.push_back(std::move(frame.body));
    if (inbox->second.watchlist) inbox->second.watchlist->insert(frame.id);
  } else if (const auto* failure = std::get_if<wire::Failure>(&frame.body);
             failure && frame.id == 0 && !shut_) {
    shut_ = *failure;
  } else if (std::holds_alternative<wire::Placed>(frame.body) && frame.id == 0) {
    expected_by_ = Clock::now() + wire::Spinner::gpu_put;
  }
}

wire::Failure Connection::lost(const char* how) const {
  return {ErrorCode::server_failed,
          text(server_, " ", how, over_tcp_ ? ", or the link to it is cut" : "",
               ". See the service's log.")};
}

SendBatch::SendBatch(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {
  if (!connection_) return;
  if (connection_->inherited()) throw_inherited();
  const std::lock_guard lock(connection_->send_mutex_);
  ++connection_->batches_;
}

SendBatch::~SendBatch() {
  if (!connection_) return;
  const std::lock_guard lock(connection_->send_mutex_);
  --connection_->batches_;
  connection_->flush();
}

}  // namespace hetstage::client
