#include "client/transport/session.hpp"

#include <sys/eventfd.h>

#include <filesystem>
#include <thread>

#include "base/random.hpp"
#include "base/text.hpp"

namespace hetstage::client {
namespace {

using namespace std::chrono_literals;

constexpr double tcp_silence_seconds = 15;

/// Ends the thread's attempt to connect.
struct Closed {};

}  // namespace

wire::Reply exchange(std::shared_ptr<Connection> connection, const wire::Request& request,
                     const Wait& wait) {
  Call call(std::move(connection), request);
  wire::Reply reply = call.await(wait);
  call.mark_finished();
  return reply;
}

std::shared_ptr<Session> Session::open(const ConnectOptions& options, wire::Hello hello,
                                       const Wait& wait) {
  const auto session = std::make_shared<Session>();
  hello.pid = ::getpid();
  hello.self = random_bits();
  session->options_ = options;
  session->hello_ = std::move(hello);
  while (!session->connection_) {
    try {
      session->connection_ = session->handshake(wait, session->welcome_);
    } catch (const Error& error) {
      // It may have met the last moments of a service that is about to be replaced.
      const bool late = wait.deadline && Clock::now() >= *wait.deadline;
      if (error.code() != ErrorCode::server_failed || late || options.address.starts_with('@'))
        throw;
      std::this_thread::sleep_for(50ms);
    }
    session->options_.directory.clear();
  }
  if (session->is_persistent()) {
    session->options_.address = std::filesystem::absolute(options.address);
    session->alarm_ = Descriptor(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
    std::thread(&Session::watch, session).detach();
  }
  return session;
}

void Session::remember(const wire::PinStep& keep) {
  if (!is_persistent()) return;
  const auto locked = lock();
  keep.on ? void(keeps_.emplace(keep.name, keep.step))
          : void(keeps_.extract({keep.name, keep.step}));
}

std::shared_ptr<Connection> Session::connection() {
  const auto locked = lock();
  if (connection_) return connection_;
  const wire::Failure& failure = end_ ? *end_ : outage_;
  throw Error(failure.code, failure.message);
}

std::shared_ptr<Connection> Session::connection_if_any() {
  const auto locked = lock();
  return connection_;
}

std::shared_ptr<Connection> Session::close(const Wait& wait) {
  if (inherited()) return nullptr;
  auto locked = lock();
  changed_.wait_until(locked, *wait.deadline, [&] { return end_ || connection_; });
  end_ = {ErrorCode::unavailable, closed_text};
  if (alarm_) ::eventfd_write(alarm_.get(), 1);
  changed_.notify_all();
  return std::move(connection_);
}

std::unique_lock<std::mutex> Session::lock() {
  // The thread may have held the mutex when this process was forked.
  if (is_persistent() && inherited()) throw_inherited();
  return std::unique_lock(mutex_);
}

std::shared_ptr<Connection> Session::handshake(const Wait& wait, wire::Welcome& welcome) {
  const auto connection = connect_to_service(options_, hello_, wait);
  const double least_limit = connection->over_tcp() ? tcp_silence_seconds : 0;
  connection->limit_silence(least_limit);
  connection->prepare_data_links(hello_);
  welcome = expect<wire::Welcome>(exchange(connection, hello_, wait));
  connection->limit_silence(welcome.silence_seconds > 0 ? welcome.silence_seconds : least_limit);
  return connection;
}

void Session::watch() {
  for (auto locked = lock(); !end_;) {
    const auto watched = connection_;
    locked.unlock();
    const auto failure = watched->await_loss(alarm_.get());
    locked.lock();
    if (!failure || end_) continue;
    connection_.reset();
    if (failure->code != ErrorCode::server_failed) {
      end_ = failure;
    } else {
      outage_ = *failure;
      outage_began_ = Clock::now();
      for (Pending& pending : pending_) pending.call.reset();
      // A request whose answer has come must not be sent again.
      changed_.wait(locked, [&] { return std::ranges::none_of(pending_, &Pending::in_use); });
      locked.unlock();
      reconnect(*watched);
      locked.lock();
    }
    changed_.notify_all();
  }
}

// The lost connection stays open meanwhile: its server may only have stalled, and would take its
// end for this client's.
void Session::reconnect(Connection& lost) {
  const std::string token = hello_.token;
  const Wait until_closed{.check_interrupt = [this] {
    if (const auto locked = lock(); end_) throw Closed{};
  }};
  for (;; std::this_thread::sleep_for(50ms)) {
    try {
      until_closed.check_interrupt();
      wire::Welcome welcome;
      auto fresh = handshake(until_closed, welcome);
      const auto locked = lock();
      if (end_) return;
      if (hello_.token != token) {
        throw Error(ErrorCode::unavailable,
                    "the service has been started again without all its data. Connect again.");
      }
      lost.drop_unsent();
      for (const auto& [name, step] : keeps_)
        Call(fresh, wire::PinStep{name, step}).mark_finished();
      std::vector<Call> calls;
      for (Pending& pending : pending_) calls.push_back(pending.send(fresh));
      auto call = calls.begin();
      for (Pending& pending : pending_) pending.call.emplace(std::move(*call++));
      connection_ = std::move(fresh);
      return;
    } catch (const Closed&) {
      return;
    } catch (const Error& error) {
      if (can_retry(error)) continue;
      const auto locked = lock();
      end_ = {error.code(), error.what()};
      return;
    } catch (const std::system_error&) {  // Such as too many open files, which may pass.
    }
  }
}

Call Session::Pending::send(const std::shared_ptr<Connection>& connection) {
  Call sent(connection, request);
  if (auto* put = std::get_if<wire::Put>(&request)) put->resent = true;  // For the next time.
  return sent;
}

Session::Entry Session::enter(wire::Request request) {
  const auto locked = lock();
  if (end_) throw Error(end_->code, end_->message);
  Pending pending{std::move(request)};
  try {
    if (connection_) pending.call.emplace(pending.send(connection_));
  } catch (const Error& error) {
    if (!can_retry(error)) throw;
    ::eventfd_write(alarm_.get(), 1);
  }
  return pending_.insert(pending_.end(), std::move(pending));
}

std::optional<Call> Session::try_take(Entry entry, bool too_late) {
  if (entry->call) {
    std::optional<Call> call = std::move(entry->call);
    entry->call.reset();
    entry->in_use = true;
    return call;
  }
  if (end_) throw Error(end_->code, end_->message);
  const auto remedy = [&] {
    return text("Start it again with `hetstage serve ", options_.address, "`.");
  };
  const std::chrono::duration<double> patience(welcome_.patience_seconds);
  // However long the outage has been, the thread may be about to end it.
  if (!connection_ && Clock::now() > outage_began_ + patience && Clock::now() > entry->since + 1s) {
    throw Error(outage_.code, text(outage_.message, " The service has not come back within ",
                                   patience.count(), " s. ", remedy()));
  }
  if (too_late)
    throw Error(ErrorCode::timeout, "the time ran out while the service was down. " + remedy());
  return std::nullopt;
}

Call Session::take(Entry entry, const Wait& wait) {
  auto locked = lock();
  for (bool first = true;; first = false) {
    const bool too_late = !first && wait.deadline && Clock::now() >= *wait.deadline;
    if (auto call = try_take(entry, too_late)) return std::move(*call);
    before_blocking();
    changed_.wait_for(locked, 50ms);
    locked.unlock();
    if (wait.check_interrupt) wait.check_interrupt();
    locked.lock();
  }
}

void Session::give_back(Entry entry) {
  const auto locked = lock();
  entry->in_use = false;
  entry->since = Clock::now();
  ::eventfd_write(alarm_.get(), 1);
  changed_.notify_all();
}

void Session::leave(Entry entry) {
  if (inherited()) return;
  const auto locked = lock();
  pending_.erase(entry);
  if (!connection_) changed_.notify_all();
}

RetryableCall::RetryableCall(std::shared_ptr<Session> session, wire::Request request) {
  if (session->is_persistent()) {
    entry_ = session->enter(std::move(request));
    session_ = std::move(session);
  } else {
    call_.emplace(session->connection(), request);
  }
}

Call* RetryableCall::sent(bool too_late) {
  if (!call_) {
    const auto locked = session_->lock();
    if (auto call = session_->try_take(entry_, too_late)) call_.emplace(std::move(*call));
  }
  return call_ ? &*call_ : nullptr;
}

RetryableCall::~RetryableCall() {
  if (session_) session_->leave(entry_);
}

}  // namespace hetstage::client
