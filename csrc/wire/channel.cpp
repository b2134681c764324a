#include "wire/channel.hpp"

#include <sys/socket.h>

namespace hetstage::wire {
namespace {

using Length = std::uint32_t;

/// Small messages share a system call up to this size, and buffers up to this size are kept.
constexpr std::size_t batch_bytes = 64 << 10;
constexpr std::size_t least_input_bytes = 4 << 10;

/// A msghdr for one buffer, with room for one descriptor.
struct Envelope {
  Envelope(char* data, std::size_t size) : buffer{data, size} {}

  iovec buffer;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr header{.msg_iov = &buffer,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = sizeof control};
};

}  // namespace

template <class Encode>
bool Channel::append(RequestId id, int descriptor, std::size_t max_bytes,
                     const Encode& encode_body) {
  if (output_.empty() || descriptor >= 0 || output_.back().bytes.size() > batch_bytes) {
    output_.push_back({std::move(spare_), descriptor});
    output_.back().bytes.clear();
  }
  std::string& bytes = output_.back().bytes;
  const auto start = bytes.size();
  encode(bytes, Length{});
  encode(bytes, id);
  encode_body(bytes);
  const std::size_t length = bytes.size() - start - sizeof(Length);
  if (length > max_bytes) {
    start > 0 ? bytes.resize(start) : output_.pop_back();
    return false;
  }
  const auto prefix = static_cast<Length>(length);
  std::memcpy(&bytes[start], &prefix, sizeof prefix);
  return true;
}

void Channel::queue(RequestId id, const Request& request, int descriptor) {
  if (append(id, descriptor, max_request_bytes, [&](auto& bytes) { encode(bytes, request); }))
    return;
  throw Error(ErrorCode::invalid,
              "the request is larger than 16 MiB. Use a smaller dtype or fewer names.");
}

void Channel::queue(RequestId id, const Reply& reply, int descriptor) {
  if (append(id, descriptor, max_reply_bytes, [&](auto& bytes) { encode(bytes, reply); })) return;
  queue(id, Failure{ErrorCode::invalid, "the answer is a message of over 1 GiB. Ask for less."});
}

void Channel::queue_encoded(std::string_view body) {
  if (append(0, -1, max_reply_bytes, [&](auto& bytes) { bytes += body; })) return;
  throw Error(ErrorCode::server_failed, "a message to another server is larger than 1 GiB.");
}

bool Channel::flush() {
  while (!output_.empty()) {
    Output& next = output_.front();
    Envelope envelope(next.bytes.data() + next.sent, next.bytes.size() - next.sent);
    if (next.descriptor >= 0 && next.sent == 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      *rights = {
          .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), &next.descriptor, sizeof(int));
    } else {
      envelope.header.msg_controllen = 0;
    }
    const auto sent = ::sendmsg(fd(), &envelope.header, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    // ETOOMANYREFS: too many descriptors are in flight to peers that have yet to read them.
    if (sent < 0 && (errno == EAGAIN || errno == ETOOMANYREFS)) return true;
    if (sent < 0) {
      output_.clear();
      return false;
    }
    next.sent += sent;
    if (next.sent < next.bytes.size()) continue;
    if (next.bytes.capacity() <= batch_bytes) spare_ = std::move(next.bytes);
    output_.pop_front();
  }
  return true;
}

bool Channel::fill() {
  if (consumed_ > 0) {
    std::memmove(input_.data(), &input_[consumed_], filled_ - consumed_);
    filled_ -= std::exchange(consumed_, 0);
  }
  if (filled_ == input_.size()) input_.resize(std::max(2 * filled_, least_input_bytes));
  Envelope envelope(&input_[filled_], input_.size() - filled_);
  const auto received = ::recvmsg(fd(), &envelope.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (received < 0) return errno == EAGAIN || errno == EINTR;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    descriptors_.emplace_back(descriptor);
  }
  filled_ += received;
  received_bytes_ += received;
  return received > 0;
}

std::optional<Frame<std::string_view>> Channel::next_encoded(std::size_t max_bytes) {
  auto bytes = std::string_view(input_).substr(consumed_, filled_ - consumed_);
  if (bytes.size() < sizeof(Length)) return std::nullopt;
  const auto length = decode<Length>(bytes);
  if (length > max_bytes) throw_malformed();
  if (bytes.size() < length) return std::nullopt;
  consumed_ += sizeof(Length) + length;
  bytes = bytes.substr(0, length);
  const auto id = decode<RequestId>(bytes);
  return {{id, bytes}};
}

template <class Body>
std::optional<Frame<Body>> Channel::next(std::size_t max_bytes) {
  std::optional<Frame<Body>> message;
  if (auto frame = next_encoded(max_bytes)) {
    message.emplace().id = frame->id;
    decode(frame->body, message->body);
    if (!frame->body.empty()) throw_malformed();
  }
  return message;
}

std::optional<Frame<Request>> Channel::next_request(std::size_t max_bytes) {
  return next<Request>(max_bytes);
}

std::optional<Frame<Reply>> Channel::next_reply() { return next<Reply>(max_reply_bytes); }

std::string_view Channel::take_input() {
  const auto start = std::exchange(consumed_, filled_);
  return std::string_view(input_).substr(start, filled_ - start);
}

Descriptor Channel::take_descriptor() {
  if (descriptors_.empty()) return {};
  Descriptor oldest = std::move(descriptors_.front());
  descriptors_.pop_front();
  return oldest;
}

}  // namespace hetstage::wire
