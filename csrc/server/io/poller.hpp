#pragma once

#include <sys/epoll.h>

#include <span>

#include "wire/channel.hpp"
#include "wire/spinner.hpp"

namespace hetstage::server {

/// An epoll instance, whose events carry a kind and a number.
class Poller {
 public:
  enum class Kind : std::uint8_t {
    stop,
    workers,
    mover,
    listener,
    session,
    inbound,
    outbound,
    data_link,
    data_moved,
  };

  struct Key {
    Kind kind = Kind::stop;
    std::uint32_t number = 0;
  };

  Poller() : epoll_(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

  void add(int fd, Key key, bool output = false) { control(EPOLL_CTL_ADD, fd, key, output); }
  void change(int fd, Key key, bool output = false) { control(EPOLL_CTL_MOD, fd, key, output); }
  void remove(int fd) { control(EPOLL_CTL_DEL, fd, {}, false); }

  /// Sends what the socket takes, and watches for room if that is not all. `watching` says whether
  /// it did so before. A peer that has gone shows when its socket is read, after what it had sent.
  void flush(wire::Channel& channel, Key key, bool& watching) {
    channel.flush();
    if (watching != channel.has_output()) change(channel.fd(), key, watching = !watching);
  }

  /// Has `wait` spin rather than sleep for a while.
  void expect_within(std::chrono::milliseconds time) {
    expected_by_ = wire::Spinner::Clock::now() + time;
  }

  /// Calls `handle` with the key of each event, and whether it is more than room for output.
  template <class Handle>
  void wait(int timeout_ms, const Handle& handle) {
    std::array<epoll_event, 64> events;
    int count = 0;
    const auto poll = [&](int wait_ms) {
      count = ::epoll_wait(epoll_.get(), events.data(), events.size(), wait_ms);
      count = count < 0 && errno == EINTR ? 0 : checked(count, "epoll_wait");
      return count > 0;
    };
    spinner_.wait([&] { return poll(0); }, [&] { poll(timeout_ms); },
                  timeout_ms == 0 ? wire::Spinner::Clock::time_point{} : expected_by_);
    for (const epoll_event& event : std::span(events).first(count)) {
      const auto data = event.data.u64;
      handle(Key{Kind(data >> 32), std::uint32_t(data)}, bool(event.events & ~EPOLLOUT));
    }
  }

 private:
  void control(int operation, int fd, Key key, bool output) {
    epoll_event event{.events = output ? EPOLLIN | EPOLLOUT : EPOLLIN,
                      .data{.u64 = std::uint64_t(key.kind) << 32 | key.number}};
    checked(::epoll_ctl(epoll_.get(), operation, fd, &event), "epoll_ctl");
  }

  Descriptor epoll_;
  wire::Spinner spinner_;
  wire::Spinner::Clock::time_point expected_by_;
};

}  // namespace hetstage::server
