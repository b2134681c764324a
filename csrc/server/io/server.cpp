#include "server/io/server.hpp"

#include "wire/socket.hpp"
#include "wire/tcp.hpp"

namespace hetstage::server {
namespace {

using namespace std::chrono_literals;
using Source = Poller::Kind;

constexpr auto owner_timeout = 60s;

wire::Failure stopped() {
  return {ErrorCode::unavailable,
          "the service has been stopped. Start another, and connect to that."};
}

std::chrono::steady_clock::duration tick_period(double silence_seconds) {
  const std::chrono::duration<double> period(silence_seconds / PeerLinks::max_silent_ticks);
  return silence_seconds > 0 ? std::chrono::ceil<std::chrono::milliseconds>(period) : 1s;
}

}  // namespace

Listeners::Listeners(const std::string& endpoint, const std::string& interface)
    : local(wire::listen_on(endpoint)),
      tcp(interface.empty() ? Descriptor() : wire::listen_on_tcp(interface)) {}

Server::Server(const Config& config, const wire::Directory& directory, Listeners listeners,
               std::vector<Descriptor> movers)
    : group_(config.group),
      is_persistent_(config.is_persistent()),
      tick_period_(tick_period(config.silence_seconds)),
      listeners_(std::move(listeners)),
      movers_(std::move(movers), poller_),
      links_(group_.self, directory, poller_, config.is_persistent()),
      node_(config, *this),
      sessions_(config, directory.token, poller_, links_, node_) {
  poller_.add(listeners_.local.get(), {Source::listener, 0});
  if (listeners_.tcp) poller_.add(listeners_.tcp.get(), {Source::listener, 1});
  poller_.add(node_.workers_fd(), {Source::workers});
}

std::optional<std::string> Server::run(int stop_fd, bool awaits_owner) {
  if (stop_fd >= 0) poller_.add(stop_fd, {Source::stop});
  // Every server is linked to this one, so that it hears of any server's end and can pass that on.
  for (NodeId node = 0; node < group_.size; ++node) {
    if (node != group_.self && (node == group_.flow || group_.self == group_.flow))
      links_.send(node, {});
  }
  const auto start = next_tick_ = Clock::now();
  try {
    node_.drain();
    links_.flush();
    while (!end_) {
      turn();
      const bool forlorn =
          awaits_owner && !sessions_.owner_came() && Clock::now() > start + owner_timeout;
      if (sessions_.owner_left() || forlorn) end_ = stopped();
      if (!end_) end_ = links_.end();
    }
  } catch (const std::exception& error) {
    end_ = {ErrorCode::server_failed,
            text(links_.name(group_.self), " has failed: ", error.what())};
    // The answers that are queued may rest on changes that have not reached the journal.
    if (is_persistent_) return end_->message;
  }
  links_.announce(*end_);
  sessions_.announce(*end_);
  return end_->code == ErrorCode::unavailable ? std::nullopt : std::optional(end_->message);
}

void Server::set_alarm(const Alarm& alarm) { alarms_.emplace_back(Clock::now() + 1s, alarm); }

void Server::stop() { end_ = stopped(); }

void Server::turn() {
  poller_.wait(timeout_ms(), [this](Poller::Key key, bool input) {
    if (!end_ && !links_.end()) handle(key, input);
    sessions_.flush();
  });
  for (; !alarms_.empty() && alarms_.front().first <= Clock::now(); alarms_.pop_front()) {
    node_.alarm(alarms_.front().second);
  }
  sessions_.files().tick();
  if (listeners_.tcp && Clock::now() >= next_tick_) {
    next_tick_ = Clock::now() + tick_period_;
    links_.tick();
    sessions_.tick();
  }
  // Once a turn, so that what many clients have asked for goes to another server in one piece.
  links_.flush();
  sessions_.flush();
}

void Server::handle(Poller::Key key, bool input) {
  switch (key.kind) {
    case Source::stop:
      end_ = stopped();
      return;
    case Source::workers:
      return node_.collect();
    case Source::mover:
      return movers_.poll(key.number, node_);
    case Source::listener:
      return sessions_.accept(key.number ? listeners_.tcp : listeners_.local, key.number);
    case Source::session:
      return sessions_.poll(key.number, input);
    case Source::data_link:
      return sessions_.data_links().poll(key.number);
    case Source::data_moved:
      return sessions_.data_links().collect();
    case Source::inbound:
      return links_.read(key.number, node_);
    case Source::outbound:
      return links_.poll_outbound(key.number, input);
  }
}

int Server::timeout_ms() const {
  auto until = sessions_.files().next_round();
  if (!alarms_.empty()) until = std::min(until, alarms_.front().first);
  if (group_.size > 1 || sessions_.has_ungreeted()) until = std::min(until, next_tick_);
  if (until == Clock::time_point::max()) return -1;
  return std::max<int>(std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count(),
                       0);
}

}  // namespace hetstage::server
