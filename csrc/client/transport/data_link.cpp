#include "client/transport/data_link.hpp"

#include <sys/socket.h>

#include "base/text.hpp"
#include "wire/tcp.hpp"

namespace hetstage::client {
namespace {

/// A transfer can be interrupted after each such part.
constexpr std::size_t part_bytes = 4 << 20;

}  // namespace

DataTransfer::DataTransfer(const Call& lease, bool is_write, std::vector<wire::LeasedArray> arrays,
                           const Wait& wait)
    : connection_(*lease.connection()),
      wait_(wait),
      is_write_(is_write),
      socket_(connection_.take_data_link()) {
  before_blocking();
  if (!socket_) open();
  const auto frame = wire::frame_of(wire::LeaseTransfer{lease.id(), is_write, std::move(arrays)});
  send(std::as_bytes(std::span(frame)));
}

// Closing would not end it while a forked child has the descriptor too.
DataTransfer::~DataTransfer() {
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
}

void DataTransfer::open() {
  try {
    socket_ = wire::dial_again(connection_.channel_.fd());
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::unavailable,
                text("this process cannot open another connection to the service (", error.what(),
                     "). Raise `ulimit -n`."));
  }
  if (!socket_) fail("has died");
  const auto hello = wire::frame_of(wire::Request(connection_.data_link_hello_));
  send(std::as_bytes(std::span(hello)));
  std::uint32_t length = 0;
  receive(std::as_writable_bytes(std::span(&length, 1)));
  if (length > wire::max_hello_bytes) wire::throw_malformed();
  std::string answer(length, '\0');
  receive(std::as_writable_bytes(std::span(answer)));
  std::string_view rest = answer;
  wire::decode<wire::RequestId>(rest);
  const auto reply = wire::decode<wire::Reply>(rest);
  if (const auto* failure = std::get_if<wire::Failure>(&reply))
    throw Error(failure->code, failure->message);
}

void DataTransfer::send(std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += part_bytes) {
    const auto part = bytes.subspan(done, std::min(part_bytes, bytes.size() - done));
    if (!wire::send_users_bytes(socket_.get(), part, on_stall_)) fail("has died");
    count(part.size());
  }
}

void DataTransfer::receive(std::span<std::byte> bytes) {
  if (!wire::receive_all(socket_.get(), bytes, on_stall_)) fail("has died");
  count(bytes.size());
}

void DataTransfer::finish() {
  if (std::array<std::byte, 1> confirmation; is_write_) receive(confirmation);
  connection_.give_back_data_link(std::move(socket_));
}

void DataTransfer::count(std::size_t moved_bytes) {
  if ((unchecked_bytes_ += moved_bytes) < part_bytes) return;
  unchecked_bytes_ = 0;
  if (wait_.check_interrupt) wait_.check_interrupt();
}

void DataTransfer::on_stall(int periods) {
  if (wait_.check_interrupt) wait_.check_interrupt();
  const auto silence = periods * std::chrono::milliseconds(wire::stall_period_ms);
  if (!connection_.is_alive() || silence > connection_.silence_limit_) fail("has gone silent");
}

void DataTransfer::fail(const char* how) {
  if (connection_.is_alive()) connection_.shut(connection_.lost(how));  // Else it has said why.
  const std::lock_guard lock(connection_.mutex_);
  throw Error(connection_.shut_->code, connection_.shut_->message);
}

}  // namespace hetstage::client
