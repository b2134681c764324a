#include "guard/link.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "guard/host.hpp"

namespace hetstage::guard {
namespace {

constexpr char contact_version[] = "2";
constexpr int heartbeats_per_timeout = 8;
/// The kind, and the body's size in network order.
constexpr std::size_t header_bytes = 5;

void set_option(int socket, int level, int name, int value) {
  checked(::setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

}  // namespace

int timeout_ms(Deadline deadline) {
  if (deadline == never) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return std::max<int>(0, left.count());
}

Link::Link(const std::string& address) {
  if (address.starts_with('@')) {
    connect_locally(address);
    return;
  }
  contact_ = Fields(read_file(address));
  if (contact_.one("version") != contact_version) {
    throw std::runtime_error("it is of another version of hetstage");
  }
  connect_by_tcp();
}

void Link::connect_locally(const std::string& name) {
  socket_ = Descriptor(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  const auto length = 1 + name.copy(address.sun_path + 1, sizeof address.sun_path - 1, 1);
  const socklen_t size = offsetof(sockaddr_un, sun_path) + length;
  checked(::connect(fd(), reinterpret_cast<sockaddr*>(&address), size), "connect");
  ucred peer{};
  socklen_t peer_size = sizeof peer;
  checked(::getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &peer_size), "getsockopt");
  if (peer.uid != ::geteuid()) throw std::runtime_error("its socket is another user's");
}

void Link::connect_by_tcp() {
  const int silence_ms = std::stoi(contact_.one("patience_ms"));
  const std::string host = contact_.one("host");
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          ::getaddrinfo(host.c_str(), contact_.one("port").c_str(), &wanted, &found)) {
    throw std::runtime_error(host + ": " + ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (;; found = found->ai_next) {
    socket_ = Descriptor(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
    set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, silence_ms);
    const int result = ::connect(fd(), found->ai_addr, found->ai_addrlen);
    if (!found->ai_next) checked(result, host.c_str());
    if (result == 0) break;
  }
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);  // Until the heartbeat starts.
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, std::clamp(silence_ms / 1000, 1, 60));
  beat_period_ = std::chrono::milliseconds(silence_ms / heartbeats_per_timeout);
}

std::optional<Fields> Link::handshake(const Fields& hello) {
  send(Kind::hello, contact_.one("knock") + hello.bytes());
  std::optional<Message> spec;
  while (!(spec = next())) {
    if (!receive()) return std::nullopt;
  }
  if (spec->kind != Kind::spec) return std::nullopt;
  if (beat_period_.count()) {
    // The launcher may have gone, and another process have its port.
    if (spec->fields.one("answer") != contact_.one("answer")) return std::nullopt;
    // The timeout would also close the link while the launcher is merely not reading. The heartbeat
    // takes over.
    set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
    next_beat_ = Clock::now();
  }
  return spec->fields;
}

void Link::send(Kind kind, std::string_view body) {
  const std::uint32_t size = htonl(body.size());
  std::string frame(1, static_cast<char>(kind));
  frame.append(reinterpret_cast<const char*>(&size), sizeof size).append(body);
  for (std::string_view rest = frame; !rest.empty();) {
    const auto sent = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      rest.remove_prefix(sent);
      continue;
    }
    if (errno != EAGAIN) return;
    pollfd room{.fd = fd(), .events = POLLOUT};
    ::poll(&room, 1, timeout_ms(next_beat_));
    if (is_beat_due()) close_if_unacknowledged();
  }
}

bool Link::receive() {
  const std::string chunk = read_some(fd());
  received_ += chunk;
  return !chunk.empty();
}

std::optional<Message> Link::next() {
  if (received_.size() < header_bytes) return std::nullopt;
  std::uint32_t size = 0;
  std::memcpy(&size, &received_[1], sizeof size);
  size = ntohl(size);
  if (received_.size() < header_bytes + size) return std::nullopt;
  Message message{static_cast<Kind>(received_[0]), Fields(received_.substr(header_bytes, size))};
  received_.erase(0, header_bytes + size);
  return message;
}

Deadline Link::heartbeat() {
  if (is_beat_due()) {
    close_if_unacknowledged();
    send(Kind::heartbeat, "");
  }
  return next_beat_;
}

bool Link::is_beat_due() {
  const auto now = Clock::now();
  if (now < next_beat_) return false;
  next_beat_ = now + beat_period_;
  return true;
}

void Link::close_if_unacknowledged() {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
  // These two times are milliseconds ago.
  const bool is_owed = info.tcpi_probes > 1 || info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
  const bool is_late = is_owed && info.tcpi_last_ack_recv > beat_period_.count();
  missed_beats_ = is_late ? missed_beats_ + 1 : 0;
  if (missed_beats_ >= heartbeats_per_timeout - 1) ::shutdown(fd(), SHUT_RDWR);
}

}  // namespace hetstage::guard
