#include "server/mover/mover.hpp"

#include <deque>
#include <thread>

#include "mpi/requests.hpp"
#include "server/mover/polling_backoff.hpp"
#include "server/mover/server_link.hpp"

namespace hetstage::server {
namespace {

/// Fills the page tables for a chunk in memory, which is quicker than a fault for each page.
void populate(pool::Mapping& mapping, const Chunk& chunk) {
  if (!chunk.packing) return mapping.populate(chunk.offset, chunk.range.bytes);
  const auto& [shape, item_bytes, strides, buffer_strides] = *chunk.packing;
  std::int64_t first = chunk.offset, end = chunk.offset + item_bytes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? first : end) += (shape[axis] - 1) * strides[axis];
  }
  mapping.populate(first, end - first);
}

/// Sends go out a few at a time, so that a chunk is packed while the last ones travel and is still
/// in the cache when it leaves. Peers take turns, or one at the end of a long line would take its
/// wait for a stall. Each incoming share always has receives posted, whatever the others do, so no
/// send can wait for ever.
class Mover {
 public:
  Mover(ServerLink& server, mpi::Handle communicator, int max_tag)
      : server_(server), max_tag_(max_tag), requests_(communicator) {}

  /// Until the server has gone. Throws if MPI fails or stalls.
  void run(double stall_seconds) {
    Seconds rest{};
    while (auto shares = server_.take(rest)) {
      for (Share& share : *shares) accept(std::make_shared<Share>(std::move(share)));
      rest = advance(!shares->empty());
      if (backoff_.stalled().count() < stall_seconds) continue;
      throw std::runtime_error(text("MPI has moved nothing to or from server ",
                                    messages_.front().share->transfer.peer, " for ", stall_seconds,
                                    " s. Check the network that MPI uses."));
    }
  }

  /// Goes on with what has begun, such as a prefetch for a reader that has ended, because MPI
  /// cannot cancel a send. Returns whether all of it has ended in time.
  bool drain(double seconds) {
    const auto deadline = PollingBackoff::Clock::now() + Seconds(seconds);
    for (Seconds rest{}; !messages_.empty() || !unsent_.empty(); rest = advance(false)) {
      if (PollingBackoff::Clock::now() > deadline) return false;
      std::this_thread::sleep_for(rest);
    }
    return true;
  }

 private:
  using Seconds = PollingBackoff::Seconds;
  using SharePtr = std::shared_ptr<Share>;
  using Buffer = std::vector<std::byte>;

  struct Message {
    SharePtr share;
    const Chunk* chunk = nullptr;
    Buffer buffer;  ///< If the chunk needs one.
  };

  static constexpr int receives_per_share = 4;
  static constexpr int least_sends = 2;  ///< Under way at once, however large.
  static constexpr std::int64_t most_send_bytes = 3 << 20;

  void accept(const SharePtr& share) {
    if (share->transfer.sending) return unsent_[share->transfer.peer].push_back(share);
    while (share->begun < receives_per_share && !share->has_begun_all()) post(share);
  }

  /// Returns how long to sleep.
  Seconds advance(bool has_accepted_any) {
    const bool has_sent = send_next();
    return messages_.empty() ? idle() : poll(has_sent || has_accepted_any);
  }

  bool send_next() {
    if (unsent_.empty() || (sends_ >= least_sends && send_bytes_ >= most_send_bytes)) return false;
    auto next = unsent_.upper_bound(last_peer_);
    if (next == unsent_.end()) next = unsent_.begin();
    last_peer_ = next->first;
    std::deque<SharePtr>& shares = next->second;
    post(shares.front());
    if (shares.front()->has_begun_all()) shares.pop_front();
    if (shares.empty()) unsent_.erase(next);
    return true;
  }

  /// Begins the share's next message.
  void post(const SharePtr& share) {
    const Transfer& transfer = share->transfer;
    const Chunk& chunk = transfer.chunks[share->begun++];
    std::byte* const segment = share->mapping->data();
    if (!share->on_disk) populate(*share->mapping, chunk);
    Message& message = messages_.emplace_back(
        Message{share, &chunk, chunk.packing ? take_buffer(chunk.range.bytes) : Buffer()});
    const std::span bytes(chunk.packing ? message.buffer.data() : segment + chunk.offset,
                          chunk.range.bytes);
    const int tag = transfer.tag % (max_tag_ + std::uint64_t{1});
    if (!transfer.sending) return requests_.receive(bytes, transfer.peer, tag);
    if (chunk.packing) chunk.pack(segment, bytes.data());
    requests_.send(bytes, transfer.peer, tag);
    ++sends_;
    send_bytes_ += chunk.range.bytes;
  }

  void finish(Message message) {
    auto& [share, chunk, buffer] = message;
    if (share->transfer.sending) {
      --sends_;
      send_bytes_ -= chunk->range.bytes;
    } else {
      if (chunk->packing) chunk->unpack(buffer.data(), share->mapping->data());
      if (!share->has_begun_all()) post(share);
    }
    if (chunk->packing) spare_buffers_.push_back(std::move(buffer));
    if (++share->ended == share->transfer.chunks.size()) server_.report({share->transfer.id});
  }

  Seconds poll(bool has_begun_any) {
    const auto complete = requests_.test();
    if (complete.empty() && !has_begun_any) return backoff_.after_test();
    for (const int position : complete) {
      Message message = std::move(messages_[position]);
      messages_.erase(messages_.begin() + position);
      finish(std::move(message));
      backoff_.note_completion();
    }
    backoff_.note_activity();
    return {};
  }

  Seconds idle() {
    requests_.progress();
    const Seconds rest = backoff_.when_idle();
    if (rest == PollingBackoff::longest_rest) spare_buffers_.clear();
    return rest;
  }

  Buffer take_buffer(std::size_t bytes) {
    Buffer buffer;
    if (!spare_buffers_.empty()) {
      buffer = std::move(spare_buffers_.back());
      spare_buffers_.pop_back();
    }
    return buffer.size() >= bytes ? std::move(buffer) : Buffer(bytes);
  }

  ServerLink& server_;
  const int max_tag_;
  mpi::Requests requests_;
  std::vector<Message> messages_;  ///< One for each request, in the same order.
  std::map<NodeId, std::deque<SharePtr>> unsent_;
  NodeId last_peer_ = 0;
  int sends_ = 0;
  std::int64_t send_bytes_ = 0;
  std::vector<Buffer> spare_buffers_;
  PollingBackoff backoff_;
};

}  // namespace

bool run_mover(Descriptor socket, mpi::Handle communicator, int max_tag, double stall_seconds,
               double drain_seconds) {
  ServerLink server(std::move(socket));
  auto mover = std::make_unique<Mover>(server, communicator, max_tag);
  try {
    mover->run(stall_seconds);
    if (mover->drain(drain_seconds)) return true;
  } catch (const std::exception& error) {
    server.report({.failure = error.what()});
    // The server tells its clients first. An end of this rank would end the whole job.
    server.await_hangup();
  }
  static_cast<void>(mover.release());  // MPI may still use its buffers and mappings.
  return false;
}

}  // namespace hetstage::server
