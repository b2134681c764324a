#pragma once

#include <deque>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "wire/messages.hpp"

namespace hetstage::wire {

inline constexpr std::size_t max_hello_bytes = 4 << 10;
inline constexpr std::size_t max_request_bytes = 16 << 20;
inline constexpr std::size_t max_reply_bytes = 1 << 30;

template <class Body>
struct Frame {
  RequestId id = 0;
  Body body;
};

/// A message as a Channel sends it, with id 0.
template <class Body>
std::string frame_of(const Body& body) {
  std::string encoded;
  encode(encoded, RequestId{0});
  encode(encoded, body);
  std::string frame;
  encode(frame, static_cast<std::uint32_t>(encoded.size()));
  return frame + encoded;
}

/// Messages over a stream socket, each as its length, its request id and its body.
///
/// The sending half and the receiving half may be used by two threads at once.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  /// Queues a message. Throws Error if a request is too large.
  /// `descriptor`, if given, travels with it and must stay open until it has been sent.
  void queue(RequestId id, const Request& request, int descriptor = -1);
  void queue(RequestId id, const Reply& reply, int descriptor = -1);
  /// A body that has been encoded already.
  void queue_encoded(std::string_view body);

  /// Sends what the socket takes, which is everything if it blocks. False if the peer has gone.
  bool flush();
  bool has_output() const { return !output_.empty(); }

  /// Reads what has arrived, without blocking. False if the peer has gone.
  bool fill();
  /// How much `fill` has read in all.
  std::uint64_t received_bytes() const { return received_bytes_; }

  /// The next whole message that `fill` has read. Throws Error on bytes that are no message.
  std::optional<Frame<Request>> next_request(std::size_t max_bytes = max_request_bytes);
  std::optional<Frame<Reply>> next_reply();
  /// Undecoded, and valid until the next `fill`.
  std::optional<Frame<std::string_view>> next_encoded(std::size_t max_bytes = max_reply_bytes);

  /// Takes what `fill` has read beyond those messages. Valid until the next `fill`.
  std::string_view take_input();

  /// The oldest descriptor received and not yet taken; none if the process could open no more.
  Descriptor take_descriptor();

 private:
  struct Output {
    std::string bytes;
    int descriptor = -1;
    std::size_t sent = 0;
  };

  /// Returns false, and queues nothing, if the body turns out longer than `max_bytes`.
  template <class Encode>
  bool append(RequestId id, int descriptor, std::size_t max_bytes, const Encode& encode_body);
  template <class Body>
  std::optional<Frame<Body>> next(std::size_t max_bytes);

  Descriptor socket_;
  std::deque<Output> output_;
  std::string spare_;  ///< The memory of an output that has been sent.
  std::string input_;  ///< Of which the bytes from `consumed_` to `filled_` are yet to be decoded.
  std::size_t consumed_ = 0;
  std::size_t filled_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::deque<Descriptor> descriptors_;
};

}  // namespace hetstage::wire
