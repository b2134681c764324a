#pragma once

#include "client/async/async_puts.hpp"
#include "client/blocks/block_batcher.hpp"
#include "client/blocks/block_cache.hpp"
#include "client/data/get_operation.hpp"
#include "client/data/loan_table.hpp"
#include "client/data/reservation.hpp"
#include "client/routes/route_table.hpp"

namespace hetstage::client {

/// One process' session with a service, through one of its servers. Thread-safe. All failures throw
/// Error.
///
/// In a task that can be restarted or resumed, whatever releases steps first waits for the
/// asynchronous puts: the next attempt could not make them again.
class Client {
 public:
  Client(const ConnectOptions& options, const wire::Hello& hello, const Wait& wait);
  Client(const Client&) = delete;
  ~Client();

  const wire::Welcome& welcome() const { return session_->welcome(); }

  /// Returns when the block is there for all to read.
  void put(const wire::Put& put, const BlockSource& source, const Wait& wait);
  /// `source` must stay as it is until the call is over.
  std::shared_ptr<AsyncCall> put_async(wire::Put put, BlockSource source, AsyncOptions options);
  /// With a `gpu`, the place is in its memory.
  Reservation reserve(wire::Put put, const Wait& wait,
                      const std::optional<device::Context>& gpu = {});

  /// A blocking get that is no view. `use` checks the delivery and copies it. It may be called
  /// again, and then its last call counts.
  void get(const wire::Get& get, const Wait& wait, FunctionRef<void(const GetResult&)> use);
  /// Like `get` for each, without a round trip for each. Their steps must be complete and held.
  void get_all(std::span<const wire::Get> gets, const Wait& wait,
               FunctionRef<void(std::size_t index, const GetResult&)> use);
  /// Sends a get. `wait` is for the puts that must arrive first.
  GetOperation get(wire::Get&& get, const Wait& wait = {});
  /// Awaits the answer to a get that is not blocking, and calls `then`, on another thread.
  std::shared_ptr<AsyncCall> await_async(std::shared_ptr<GetOperation> reading,
                                         AsyncOptions options,
                                         std::function<void(GetOperation&)> then = {});
  bool has_async_calls() const { return dispatcher_->pending() > 0; }

  /// Adds a local block to the open step. `block` describes it as a whole array.
  void put_block(const wire::Put& block, const BlockSource& source, const Wait& wait,
                 std::optional<BlockOrigin> origin = {});
  /// Waits until the step is complete.
  BlockCache::List blocks(const std::string& name, Step step, wire::WaitMode mode,
                          const Wait& wait);
  /// Sends a blocking get or view, whose selection is of one block. It may be answered already.
  GetOperation get_block(wire::Get&& get, const BlockChoice& choice, const Wait& wait);

  /// The request has at least one name. Nothing at the end of the steps.
  std::optional<Step> next(const wire::NextStep& request, const Wait& wait);
  wire::Arrivals next(wire::NextArrivals request, const Wait& wait);
  wire::Description describe(const wire::Describe& request, const Wait& wait);
  void release(const wire::Release& request, const Wait& wait);

  /// The loan is over at once if the block has to outlast this client, or is of an open step.
  std::shared_ptr<LoanTable::Loan> lend(wire::Put put, BlockSource source, const Wait& wait);
  LoanTable& loans() { return *loans_; }

  /// Until its end, the puts of this step (and of these names) are one transaction.
  void begin_step(Step step, std::optional<std::vector<std::string>> names) {
    open_step_.begin(step, std::move(names));
  }
  /// Waits for its puts, and commits or aborts it. It is over even if this throws. `mode` is for
  /// the local blocks that are still to be sent.
  void end_step(bool abort, wire::WaitMode mode, const Wait& wait);

  /// Any request that has one reply and leases nothing.
  wire::Reply ask(const wire::Request& request, const Wait& wait);
  /// Likewise for many that release nothing, without a round trip for each. A request that fails
  /// has a Failure as its reply.
  std::vector<wire::Reply> ask_all(const std::vector<wire::Request>& requests, const Wait& wait);

  /// Reclaims all loans, and fails the requests that are under way. Leases stay good.
  ///
  /// Unless it leaves as failed, it first waits for the asynchronous puts. If one of them or a loan
  /// has failed unseen, or a step is open, it leaves as failed after all, and throws Error.
  void close(const wire::Goodbye& goodbye = {}, const Wait& wait = {});

  AsyncPuts async_puts;

 private:
  /// Tries `on_route` until that returns true, or else `on_server`, which may be sent back to a
  /// route. That is given the way in which its request is to wait.
  template <class OnRoute, class OnServer>
  void route_or_ask(wire::WaitMode mode, const OnRoute& on_route, const OnServer& on_server);
  wire::Reply await_reply(RetryableCall& retryable, const wire::Request& request, const Wait& wait);
  void put_in(const std::shared_ptr<Transaction>& transaction, wire::Put put, BlockSource source,
              wire::WaitMode mode, const Wait& wait);
  void flush_blocks(const std::shared_ptr<Transaction>& transaction, wire::WaitMode mode,
                    const Wait& wait);
  /// Returns whether there may have been any to wait for.
  bool await_puts_before_release(const Wait& wait);
  /// With a deadline, it does not wait for loans to be copied.
  void leave(const wire::Goodbye& goodbye, const Wait& wait);

  std::shared_ptr<Session> session_;
  const bool may_run_again_;
  std::atomic<bool> is_closed_ = false;
  std::shared_ptr<LoanTable> loans_ = std::make_shared<LoanTable>();
  std::shared_ptr<Dispatcher> dispatcher_ = std::make_shared<Dispatcher>();
  const bool takes_routes_;
  RouteTable routes_;
  OpenStep open_step_;
  BlockCache block_cache_;
  std::atomic<std::size_t> gets_at_once_ = 1;  ///< For `get_all`, by the sizes that it saw last.
};

}  // namespace hetstage::client
