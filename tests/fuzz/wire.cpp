// An input is a stream of frames. The top byte of a request's id says which client sends it.

#include <sys/socket.h>

#include "rig.hpp"
#include "targets.hpp"
#include "wire/channel.hpp"

namespace hetstage::fuzz {
namespace {

constexpr int client_shift = 56;

template <class Body>
std::string encoded(const Body& body) {
  std::string bytes;
  wire::encode(bytes, body);
  return bytes;
}

template <class Body>
std::string framed(wire::RequestId id, const Body& body) {
  return encoded(encoded(id) + encoded(body));
}

/// What the bytes say as such a message, if anything.
template <class Body>
std::optional<Body> parsed(std::string_view bytes) {
  Body body;
  try {
    wire::decode(bytes, body);
  } catch (const Error&) {
    return {};
  }
  const std::string once = encoded(body);
  std::string_view rest = once;
  require(encoded(wire::decode<Body>(rest)) == once && rest.empty(), "a message reads as written");
  return body;
}

void run(std::string_view input) {
  int ends[2];
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), "socketpair");
  const Descriptor sender(ends[0]);
  wire::Channel channel{Descriptor(ends[1])};
  Rig rig(private_config());
  const auto next = [&] {
    try {
      return channel.next_encoded(wire::max_request_bytes);
    } catch (const Error&) {
      input = {};
      return decltype(channel.next_encoded()){};
    }
  };
  while (!input.empty()) {
    const auto piece = wire::take(input, std::min<std::size_t>(input.size(), 1000));
    checked(::send(sender.get(), piece.data(), piece.size(), 0), "send");
    channel.fill();
    while (const auto frame = next()) {
      parsed<wire::Reply>(frame->body);
      parsed<server::Message>(frame->body);
      if (auto request = parsed<wire::Request>(frame->body)) {
        rig.say({unsigned(frame->id >> client_shift), frame->id & 0xff, std::move(*request)});
      }
    }
  }
  rig.ring_alarms();
  rig.look_around();
  for (unsigned client = 0; client < 256; ++client) rig.hang_up(client);
}

std::vector<std::string> seeds() {
  Rig rig(private_config());
  std::string requests, replies;
  for (const Line& line : conversation("")) {
    requests += framed(wire::RequestId{line.client} << client_shift | line.id, line.request);
    if (const auto reply = rig.say(line, 100)) {
      replies += framed(line.id, *reply);
    }
  }
  return {requests, replies};
}

}  // namespace

const Target wire_target{"wire", run, seeds};

}  // namespace hetstage::fuzz
