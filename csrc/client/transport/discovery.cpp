#include "client/transport/discovery.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <thread>

#include "base/text.hpp"
#include "wire/address.hpp"
#include "wire/socket.hpp"
#include "wire/tcp.hpp"

namespace hetstage::client {
namespace {

using namespace std::chrono_literals;

constexpr auto retry_period = 50ms;
constexpr int dial_polls = 25;
constexpr int dial_poll_ms = 200;

/// Spreads the ranks of a task, and the clients that have none, evenly over equal servers.
std::size_t spread(const wire::Hello& hello) {
  static std::atomic<std::size_t> next_ungrouped = ::getpid();
  if (hello.task.empty() && hello.group.empty()) return next_ungrouped++;
  return std::hash<std::string>{}(hello.task + hello.group) % 1024 + hello.rank;
}

std::uint32_t choose_server(const wire::Directory& directory, const wire::Hello& hello) {
  if (hello.owner) return 0;
  const auto host = wire::host_name();
  std::vector<std::uint32_t> nearest;
  for (std::uint32_t id = 0; id < directory.servers.size(); ++id) {
    if (directory.servers[id].host == host) nearest.push_back(id);
  }
  if (nearest.empty()) nearest = directory.stores_near(host);
  return nearest[spread(hello) % nearest.size()];
}

Descriptor connect_over_tcp(const wire::Contact& contact, const Wait& wait) {
  Descriptor socket = wire::dial(contact.ip, contact.port);
  pollfd writable{.fd = socket.get(), .events = POLLOUT};
  for (int polls = 0; socket && ::poll(&writable, 1, dial_poll_ms) <= 0; ++polls) {
    if (wait.check_interrupt) wait.check_interrupt();
    if (polls == dial_polls) return {};
  }
  if (!socket || writable.revents != POLLOUT) return {};
  checked(::fcntl(socket.get(), F_SETFL, 0), "fcntl");
  return socket;
}

/// Null, with `reason` set, if it may yet work later.
std::shared_ptr<Connection> try_directory(const wire::Directory& directory, bool tcp,
                                          wire::Hello& hello, const Wait& wait,
                                          std::string& reason) {
  const auto id = choose_server(directory, hello);
  const wire::Contact& contact = directory.servers[id];
  const auto name = text("staging server ", id, " on ", contact.host);
  const bool here = contact.host == wire::host_name();
  hello.token = directory.token;
  if (hello.run.empty()) hello.run = directory.run;
  if (Descriptor socket = here && !tcp ? wire::connect_to(contact.endpoint) : Descriptor()) {
    return std::make_shared<Connection>(std::move(socket), false, name);
  }
  if (contact.port == 0) {
    reason = here && !tcp ? "the service has ended"
                          : text("the service on ", contact.host, " does not listen for TCP");
    return nullptr;
  }
  // Its loopback address would be this host's own here.
  if (!here && contact.ip.starts_with("127.")) {
    reason = text("the service serves only its own host, ", contact.host);
    return nullptr;
  }
  if (Descriptor socket = connect_over_tcp(contact, wait)) {
    return std::make_shared<Connection>(std::move(socket), true, name);
  }
  reason = text(name, " does not answer at ", contact.ip, ":", contact.port);
  return nullptr;
}

[[noreturn]] void give_up(const std::string& reason) {
  throw Error(ErrorCode::unavailable,
              reason + ". Check the address, and that the run or service is still up.");
}

}  // namespace

std::shared_ptr<Connection> connect_to_service(const ConnectOptions& options, wire::Hello& hello,
                                               const Wait& wait) {
  if (wire::is_endpoint(options.address)) {
    if (options.tcp)
      throw Error(ErrorCode::invalid, "TCP needs the service's folder as the address.");
    Descriptor socket = wire::connect_to(options.address);
    if (!socket) give_up("the service has ended");
    return std::make_shared<Connection>(std::move(socket), false, "the staging server");
  }
  std::string reason = "no service has run in this folder";
  for (std::string known = options.directory;; known.clear()) {
    if (known.empty()) known = wire::read_address_file(options.address);
    if (!known.empty()) {
      const auto connection =
          try_directory(wire::parse_directory(known), options.tcp, hello, wait, reason);
      if (connection) return connection;
    }
    if (wait.deadline && Clock::now() >= *wait.deadline) give_up(reason);
    std::this_thread::sleep_for(retry_period);
    if (wait.check_interrupt) wait.check_interrupt();
  }
}

}  // namespace hetstage::client
