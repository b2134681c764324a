#include "wire/tcp.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hetstage::wire {
namespace {

auto look_up(const std::string& host, int port) {
  const addrinfo hints{
      .ai_flags = AI_NUMERICSERV, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error(ErrorCode::unavailable, text("host ", in_quotes(host), " has no IPv4 address (",
                                             ::gai_strerror(error), "). Check its name."));
  }
  return std::unique_ptr<addrinfo, void (*)(addrinfo*)>(found, ::freeaddrinfo);
}

Descriptor new_tcp_socket() {
  return Descriptor(
      checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

Descriptor dial(const sockaddr* address, socklen_t size) {
  Descriptor socket = new_tcp_socket();
  set_no_delay(socket);
  if (::connect(socket.get(), address, size) < 0 && errno != EINPROGRESS) return {};
  return socket;
}

}  // namespace

Descriptor listen_on_tcp(const std::string& host) {
  const auto address = look_up(host, 0);
  Descriptor socket = new_tcp_socket();
  checked(::bind(socket.get(), address->ai_addr, address->ai_addrlen), ("bind to " + host).c_str());
  checked(::listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

int port_of(const Descriptor& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  checked(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin_port);
}

Descriptor dial(const std::string& host, int port) {
  const auto address = look_up(host, port);
  return dial(address->ai_addr, address->ai_addrlen);
}

Descriptor dial_again(int socket) {
  sockaddr address{};
  socklen_t size = sizeof address;
  return ::getpeername(socket, &address, &size) == 0 ? dial(&address, size) : Descriptor();
}

void set_keep_alive(int socket, double seconds) {
  constexpr int probes = 3;
  const int on = 1;
  const int period = std::clamp(static_cast<int>(seconds / (probes + 1)), 1, 32767);
  ::setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  ::setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &period, sizeof period);
  ::setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &period, sizeof period);
  ::setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
}

void set_no_delay(const Descriptor& socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

}  // namespace hetstage::wire
