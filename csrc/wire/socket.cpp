#include "wire/socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.hpp"

namespace hetstage::wire {
namespace {

struct Address {
  explicit Address(const std::string& endpoint)
      : size(offsetof(sockaddr_un, sun_path) + endpoint.size()) {
    if (!endpoint.starts_with('@') || endpoint.size() > sizeof name.sun_path) {
      throw Error(ErrorCode::invalid, "'" + endpoint + "' is not the address of a service");
    }
    endpoint.copy(name.sun_path + 1, endpoint.size() - 1, 1);
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }

  sockaddr_un name{.sun_family = AF_UNIX};
  socklen_t size;
};

Descriptor new_socket(int flags) {
  return Descriptor(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "socket"));
}

}  // namespace

Descriptor listen_on(const std::string& endpoint) {
  const Address address(endpoint);
  Descriptor socket = new_socket(SOCK_NONBLOCK);
  checked(::bind(socket.get(), address.get(), address.size), "bind");
  checked(::listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

Descriptor connect_to(const std::string& endpoint) {
  const Address address(endpoint);
  Descriptor socket = new_socket(0);
  while (::connect(socket.get(), address.get(), address.size) < 0) {
    if (errno != EINTR) return {};
  }
  if (!trusted_peer(socket)) {
    throw Error(ErrorCode::unavailable,
                "the service at " + endpoint + " belongs to another user. Start your own.");
  }
  return socket;
}

std::optional<pid_t> trusted_peer(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "getsockopt");
  if (peer.uid != ::geteuid()) return std::nullopt;
  return peer.pid;
}

}  // namespace hetstage::wire
