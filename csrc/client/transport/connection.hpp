#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "client/transport/fork_guard.hpp"
#include "client/wait.hpp"
#include "device/memory.hpp"
#include "device/pinned_segment.hpp"
#include "wire/channel.hpp"
#include "wire/spinner.hpp"

namespace hetstage::client {

/// How long the server may take to say why a request's time ran out, and the error if it does not.
inline constexpr Clock::duration expiry_grace = std::chrono::seconds(5);
Error stalled();

/// Thrown in place of a reply: the request has done nothing, and is to be made again.
struct Rerouted {
  wire::Reroute reply;
  std::shared_ptr<Descriptor> arena;
};

/// A socket to a server, and the segments that have come through it. Thread-safe, and without a
/// thread of its own: one of the waiting callers reads the socket for all.
///
/// It lasts as long as its longest lease, since the server ends all leases when the socket closes.
class Connection {
 public:
  /// `server` names the other end in errors.
  Connection(Descriptor socket, bool over_tcp, std::string server);

  /// Then there are no segments, and arrays travel over data links.
  bool over_tcp() const { return over_tcp_; }
  bool inherited() const { return guard_.inherited(); }
  /// Gives the server up if it shows no sign of life for so long, while somebody waits for it.
  void limit_silence(double seconds);
  /// `hello` is this connection's greeting, from which that of its data links is made.
  void prepare_data_links(const wire::Hello& hello);

  /// Reads what has arrived, without waiting. Returns false if the server has gone.
  bool is_alive();

  /// Sends a request. Its replies are kept until `forget`.
  wire::RequestId begin(const wire::Request& request);
  /// Sends a sequel of a request that has begun.
  void follow_up(wire::RequestId id, const wire::Request& sequel);
  /// The request's next reply. Throws Error if that is a Failure, or if the server is gone.
  wire::Reply await(wire::RequestId id, const Wait& wait);
  /// With `drop`, also tells the server.
  void forget(wire::RequestId id, bool drop) noexcept;

  /// Makes the request one of those that `await_watched` waits for, until `forget`.
  void watch(wire::RequestId id);
  /// A watched request that has a reply. Throws Error if the server is gone.
  wire::RequestId await_watched();

  /// Makes the request one of those that `take_answered` waits for, until `unwatch`.
  void watch_first_reply(wire::RequestId id);
  void unwatch(wire::RequestId id);
  /// Waits a short while, or until `wake`, for such requests to have a reply, and returns those
  /// that do. Nothing if the server is gone. For one thread at a time.
  std::optional<std::set<wire::RequestId>> take_answered(Clock::duration at_most);
  void wake();

  /// Sleeps until the server has gone, or `alarm`, an eventfd, is written to. Returns the reason if
  /// the connection is of no more use.
  std::optional<wire::Failure> await_loss(int alarm);

  /// Over TCP, where requests could otherwise arrive after those of a later connection.
  void drop_unsent();

  /// Fails all waits, now and from now on.
  void shut(const wire::Failure& reason);

  /// The address of a leased place. The bytes from `first` to `last` around it are about to be
  /// used.
  std::byte* map(const wire::Place& place, std::int64_t first, std::int64_t last, bool writable);
  /// The same place for a device, once it has been mapped. Nothing if it cannot be pinned.
  device::InSegment pinned(const wire::Place& place);
  /// Like `map`, for a place on a GPU, and as the context's device addresses it.
  std::byte* map_on_gpu(const wire::Place& place, std::int64_t first, std::int64_t last,
                        bool writable, const device::Context& context);
  wire::GpuId gpu_of(const wire::Place& place);
  /// Finds out, once, whether the context's device can read another GPU's segment.
  void try_peer(wire::SegmentId segment, const device::Context& context);
  /// The other GPUs that this one has been found to read.
  std::vector<wire::GpuId> peers_of(const wire::GpuId& gpu);
  /// Keeps this process' writes to whole pages of a mapped place to itself, until `unprotect`.
  void protect(const wire::Place& place, std::int64_t size_bytes);
  void unprotect(const wire::Place& place, std::int64_t size_bytes) noexcept;

  /// Counts the leases that the program sees as arrays, which a child of a fork inherits.
  void count_lasting_leases(int change);

 private:
  friend class DataTransfer;
  friend class SendBatch;

  struct Segment {
    Descriptor file;
    wire::NewSegment about;
    /// A reader's mapping is read-only, so that a stray write cannot reach staged data.
    std::unique_ptr<pool::Mapping> mappings[2];
    std::unique_ptr<device::PinnedSegment> pinned;
    /// Of a GPU's memory, by the number of the device that reads or writes it.
    std::map<int, device::SharedMapping> gpu_mappings[2];
    std::set<int> tried_by;
  };
  struct Inbox {
    std::vector<wire::Reply> replies;
    Descriptor arena;                                ///< That has come with a Reroute.
    std::set<wire::RequestId>* watchlist = nullptr;  ///< Has its id while it has replies.
  };

  /// With `mutex_` held. Throws Error unless the segment has that range, and can be mapped.
  Segment& segment_of(const wire::Place& place, std::int64_t first, std::int64_t last, bool on_gpu);
  void send(wire::RequestId id, const wire::Request& request);
  /// With `send_mutex_` held.
  void flush();
  void check_usable() const;
  /// Waits a short while for more replies, by reading the socket or for whoever does.
  void listen(std::unique_lock<std::mutex>& lock, Clock::duration at_most);
  bool read_socket(Clock::duration at_most, int alarm);
  /// With `mutex_` held, as is the next.
  void add_to(std::set<wire::RequestId>& watchlist, wire::RequestId id);
  void wake_reader();
  void deliver_reply(wire::Frame<wire::Reply>& frame);
  wire::Failure lost(const char* how) const;
  void on_fork(ForkGuard::Moment moment);
  void share_leases();
  /// An idle one, if there is any.
  Descriptor take_data_link();
  void give_back_data_link(Descriptor socket);

  wire::Channel channel_;
  const bool over_tcp_;
  const std::string server_;
  wire::Hello data_link_hello_;

  std::mutex send_mutex_;  ///< For the next two.
  int batches_ = 0;
  bool send_stalled_ = false;  ///< The server has stopped reading, and has been given up.

  // Of whoever reads the socket.
  wire::Spinner spinner_;
  std::atomic<Clock::time_point> expected_by_;  ///< Of a reply that a put from a GPU leads to.
  Clock::duration silence_limit_{};
  Clock::duration silence_{};

  std::mutex mutex_;  ///< For all that follows.
  std::condition_variable wakeup_;
  bool receiving_ = false;
  wire::RequestId last_id_ = 0;
  std::map<wire::RequestId, Inbox> inboxes_;
  std::set<wire::RequestId> watched_with_replies_;
  std::set<wire::RequestId> answered_;
  Descriptor alarm_;  ///< An eventfd that wakes whoever reads the socket, once that is needed.
  bool is_woken_ = false;
  std::map<wire::SegmentId, Segment> segments_;
  std::vector<Descriptor> idle_data_links_;
  std::map<wire::GpuId, std::vector<wire::GpuId>> peers_;
  std::optional<wire::Failure> shut_;

  std::atomic<int> lasting_leases_ = 0;
  Descriptor
      childs_leases_;      ///< In a child: the server keeps what it inherited while this is open.
  const ForkGuard guard_;  ///< Last, since a fork in another thread uses the other members.
};

/// The requests that are made while this lives leave together, when it ends. Nothing may be awaited
/// meanwhile.
class SendBatch {
 public:
  /// It may be null.
  explicit SendBatch(std::shared_ptr<Connection> connection);
  SendBatch(const SendBatch&) = delete;
  ~SendBatch();

 private:
  std::shared_ptr<Connection> connection_;
};

/// One request, from its sending to the end of its lease.
class Call {
 public:
  Call(std::shared_ptr<Connection> connection, const wire::Request& request)
      : connection_(std::move(connection)), id_(connection_->begin(request)) {}
  Call(Call&&) = default;
  ~Call() {
    if (!connection_) return;
    connection_->forget(id_, !is_finished_);
    if (is_lasting_) connection_->count_lasting_leases(-1);
  }

  wire::RequestId id() const { return id_; }
  const std::shared_ptr<Connection>& connection() const { return connection_; }
  void follow_up(const wire::Request& sequel) { connection_->follow_up(id_, sequel); }
  wire::Reply await(const Wait& wait) { return connection_->await(id_, wait); }

  /// The server holds nothing more for this request, so it need not be told when that ends.
  void mark_finished() { is_finished_ = true; }
  /// The lease is also held by the children that are forked while this lives.
  void share_with_children() {
    if (!std::exchange(is_lasting_, true)) connection_->count_lasting_leases(1);
  }

 private:
  std::shared_ptr<Connection> connection_;
  wire::RequestId id_;
  bool is_finished_ = false;
  bool is_lasting_ = false;
};

[[noreturn]] void throw_inherited();

/// Throws Error if the server has answered with something else.
template <class Expected>
Expected expect(wire::Reply reply) {
  if (auto* expected = std::get_if<Expected>(&reply)) return std::move(*expected);
  wire::throw_malformed();
}

}  // namespace hetstage::client
