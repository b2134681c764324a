#include "server/io/data_links.hpp"

#include <sys/socket.h>

#include "kernels/copy.hpp"

namespace hetstage::server {
namespace {

/// Sends large dense arrays from where they lie, and packs the others.
bool send_arrays(int socket, std::span<const wire::LeasedArray> arrays,
                 std::span<std::byte* const> places) {
  constexpr std::int64_t min_unpacked_bytes = 32 << 10;
  std::vector<std::byte> packed;
  std::int64_t packed_bytes = 0;
  const auto flush = [&] {
    return wire::send_all(socket, std::span(packed).first(std::exchange(packed_bytes, 0)));
  };
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const wire::LeasedArray& leased = arrays[index];
    const std::int64_t size_bytes = leased.size_bytes();
    if (size_bytes >= min_unpacked_bytes && leased.is_dense()) {
      if (!flush() || !wire::send_all(socket, std::span(places[index], size_bytes))) return false;
      continue;
    }
    if (packed_bytes + size_bytes > wire::max_packed_bytes && !flush()) return false;
    packed.resize(std::max(std::ssize(packed), packed_bytes + size_bytes));
    kernels::copy({&packed[packed_bytes], leased.dense_strides()},
                  {places[index], leased.array.strides}, leased.shape, leased.element_bytes);
    packed_bytes += size_bytes;
  }
  return flush();
}

/// `early` are the first bytes, which have been read with the message.
bool receive_arrays(int socket, std::span<const wire::LeasedArray> arrays,
                    std::span<std::byte* const> places, std::string_view early) {
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const std::span to(places[index], arrays[index].size_bytes());
    const auto taken = early.copy(reinterpret_cast<char*>(to.data()), to.size());
    early.remove_prefix(taken);
    if (!wire::receive_all(socket, to.subspan(taken))) return false;
  }
  return wire::send_all(socket, std::array{std::byte{1}});
}

Poller::Key key_of(SessionId id) { return {Poller::Kind::data_link, std::uint32_t(id)}; }

}  // namespace

DataLinks::DataLinks(Poller& poller, Node& node) : poller_(poller), node_(node) {
  poller_.add(workers_.fd(), {Poller::Kind::data_moved});
}

// So that the workers can end.
DataLinks::~DataLinks() {
  for (const auto& [number, link] : links_) ::shutdown(link->channel.fd(), SHUT_RDWR);
}

void DataLinks::adopt(SessionId id, SessionId client, wire::Channel channel) {
  channel.queue(0, wire::Reply(wire::Done{}));
  channel.flush();
  poller_.change(channel.fd(), key_of(id));
  links_[key_of(id).number].reset(new Link{id, client, std::move(channel)});
}

void DataLinks::poll(std::uint32_t number) {
  const auto entry = links_.find(number);
  if (entry == links_.end()) return;
  const std::shared_ptr link = entry->second;
  try {
    const bool connected = link->channel.fill();
    if (auto frame = link->channel.next_encoded(wire::max_request_bytes))
      return start(link, wire::decode<wire::LeaseTransfer>(frame->body));
    if (connected) return;
  } catch (const Error&) {  // No client of ours sends that. It finds the link closed.
  }
  close(*link);
}

void DataLinks::start(const std::shared_ptr<Link>& link, wire::LeaseTransfer transfer) {
  // The rest of an interrupted write must not land on its repetition.
  close_if([&](const Link& other) {
    return other.client == link->client && other.transfer && other.transfer->is_write &&
           other.transfer->lease == transfer.lease;
  });
  auto places = node_.begin_transfer(link->client, transfer, link->id);
  link->transfer = std::move(transfer);
  poller_.remove(link->channel.fd());
  auto move = [link, places = std::move(places), early = link->channel.take_input()] {
    const std::lock_guard lock(link->mutex);
    if (link->is_closed) return;
    const auto& [lease, is_write, arrays] = *link->transfer;
    const int socket = link->channel.fd();
    if (!(is_write ? receive_arrays(socket, arrays, places, early)
                   : send_arrays(socket, arrays, places))) {
      throw std::runtime_error("the client has gone");
    }
  };
  workers_.submit(WorkKind::io, std::move(move), [this, link](const Workers::Outcome& failure) {
    if (link->is_closed) return;
    if (!failure.empty()) return close(*link);
    link->transfer.reset();
    poller_.add(link->channel.fd(), key_of(link->id));
    node_.end_transfer(link->id);
  });
}

void DataLinks::close_all_of(SessionId client) {
  close_if([&](const Link& link) { return link.client == client; });
}

void DataLinks::close(Link& link) {
  ::shutdown(link.channel.fd(), SHUT_RDWR);
  {
    const std::lock_guard lock(link.mutex);
    link.is_closed = true;
  }
  link.transfer ? node_.end_transfer(link.id) : poller_.remove(link.channel.fd());
  links_.erase(key_of(link.id).number);
}

template <class Condition>
void DataLinks::close_if(const Condition& condition) {
  for (auto next = links_.begin(); next != links_.end();) {
    if (Link& link = *next++->second; condition(link)) close(link);
  }
}

}  // namespace hetstage::server
