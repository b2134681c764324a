#include "client/client.hpp"

#include <deque>

#include "base/text.hpp"

namespace hetstage::client {
namespace {

constexpr double goodbye_seconds = 2;

}  // namespace

Client::Client(const ConnectOptions& options, const wire::Hello& hello, const Wait& wait)
    : session_(Session::open(options, hello, wait)),
      may_run_again_(!hello.task.empty() && !welcome().takes_loans),
      takes_routes_(!hello.task.empty() && welcome().patience_seconds == 0 &&
                    !session_->connection()->over_tcp()) {}

Client::~Client() {
  try {
    close();
  } catch (const Error&) {  // The service has been told, and there is nobody else to tell.
  }
}

template <class OnRoute, class OnServer>
void Client::route_or_ask(wire::WaitMode mode, const OnRoute& on_route, const OnServer& on_server) {
  for (CallStart start; !on_route(start);) {
    const auto now = start.mark();
    mode.waited_ns = now - start.time();
    mode.may_reroute = takes_routes_;
    const auto departures = routes_.departures();
    try {
      return on_server(mode);
    } catch (const Rerouted& rerouted) {
      routes_.join(session_->connection(), rerouted, departures);
    }
  }
}

void Client::put(const wire::Put& request, const BlockSource& source, const Wait& wait) {
  const bool is_routable = !std::holds_alternative<DeviceSource>(source);
  const auto on_route = [&](CallStart& start) {
    return routes_.write(request.header.name, [&](RouteMember& member, route::LogWriter& writer) {
      return is_routable &&
             member.put(writer, request, open_step_.id_for(request.header), source, wait, start);
    });
  };
  route_or_ask(request.wait_mode, on_route, [&](wire::WaitMode mode) {
    wire::Put put = request;
    (put.wait_mode = mode).may_reroute &= is_routable;
    TransactionMember member = open_step_.join(put);
    PutOperation(session_, std::move(put), source, std::move(member)).finish(wait);
  });
}

std::shared_ptr<AsyncCall> Client::put_async(wire::Put put, BlockSource source,
                                             AsyncOptions options) {
  routes_.leave(put.header.name);
  TransactionMember member = open_step_.join(put);
  AsyncPuts::Put noted{put.header.name, put.header.step, put.transaction};
  auto writing = std::make_shared<PutOperation>(session_, std::move(put), std::move(source),
                                                std::move(member));
  RetryableCall& retryable = writing->retryable();
  const auto call = noted.call = dispatcher_->start(
      retryable, [writing = std::move(writing)](const Wait& wait) { writing->finish(wait); },
      std::move(options));
  async_puts.add(std::move(noted));
  return call;
}

Reservation Client::reserve(wire::Put put, const Wait& wait,
                            const std::optional<device::Context>& gpu) {
  TransactionMember member = open_step_.join(put);
  return {session_, std::move(put), std::move(member), wait, gpu};
}

std::shared_ptr<LoanTable::Loan> Client::lend(wire::Put put, BlockSource source, const Wait& wait) {
  TransactionMember member = open_step_.join(put);
  if (welcome().takes_loans && !member) {
    return loans_->lend(session_->connection(), std::move(put), std::move(source), wait);
  }
  PutOperation(session_, std::move(put), std::move(source), std::move(member)).finish(wait);
  return std::make_shared<LoanTable::Loan>(0, true);
}

void Client::end_step(bool abort, wire::WaitMode wait_mode, const Wait& wait) {
  const auto transaction = open_step_.take();
  if (!transaction) {
    throw is_closed_ ? Error(ErrorCode::unavailable, closed_text)
                     : Error(ErrorCode::invalid, "no step is open. Begin one first.");
  }
  const auto is_member = [&](const AsyncPuts::Put& put) {
    return put.transaction == transaction->id();
  };
  const auto take_back = [&] {
    async_puts.cancel(is_member, wait);
    ask(transaction->end_request(true), wait);
  };
  try {
    abort ? async_puts.cancel(is_member, wait) : async_puts.await(is_member, wait);
    abort ? void(transaction->take_batcher(wait)) : flush_blocks(transaction, wait_mode, wait);
    transaction->await_puts(wait);
  } catch (...) {
    try {
      take_back();
    } catch (const Error&) {  // A service that is gone has taken the puts back too.
    }
    throw;
  }
  wire::EndStep end = transaction->end_request(abort);
  route_or_ask(
      {}, [&](CallStart&) { return routes_.close_step(end); },
      [&](wire::WaitMode mode) {
        end.may_reroute = mode.may_reroute && !abort;
        ask(end, wait);
      });
}

void Client::get(const wire::Get& request, const Wait& wait,
                 FunctionRef<void(const GetResult&)> use) {
  const auto& form = request.form;
  const bool is_routable =
      !form.soa && !form.as_stored && form.field.empty() && form.plugin.empty();
  const auto on_route = [&](CallStart& start) {
    return routes_.read(request.name, [&](RouteMember& member, route::LogReader& reader) {
      return is_routable && member.get(reader, request, wait, start, use);
    });
  };
  wire::WaitMode first_mode = request.wait_mode;
  if (welcome().has_window && await_puts_before_release(wait))
    first_mode.alone = async_puts.is_alone();
  route_or_ask(first_mode, on_route, [&](wire::WaitMode mode) {
    wire::Get get = request;
    (get.wait_mode = mode).may_reroute &= is_routable;
    GetOperation(session_, get).finish(wait, use);
  });
}

void Client::get_all(std::span<const wire::Get> gets, const Wait& wait,
                     FunctionRef<void(std::size_t, const GetResult&)> use) {
  // Answered gets hold leases, and copies from other servers.
  constexpr std::int64_t most_leased_bytes = 4 << 20, most_at_once = 64;
  if (welcome().has_window) await_puts_before_release(wait);
  for (std::size_t first = 0; first < gets.size();) {
    const auto together = gets.subspan(first, std::min(gets.size() - first, gets_at_once_.load()));
    std::deque<GetOperation> sent;
    for (const wire::Get& get : together) routes_.leave(get.name);
    {
      const SendBatch requests(session_->connection_if_any());
      for (const wire::Get& get : together) sent.emplace_back(session_, get);
    }
    std::int64_t largest_bytes = most_leased_bytes / most_at_once;
    for (GetOperation& operation : sent) {
      operation.finish(wait, [&](const GetResult& result) { use(first, result); });
      const wire::GetReply& reply = operation.delivery();
      largest_bytes = std::max(largest_bytes, product(reply.shape) * reply.type.size_bytes);
      ++first;
    }
    gets_at_once_ = std::max<std::int64_t>(most_leased_bytes / largest_bytes, 1);
    const SendBatch ends(session_->connection_if_any());
    sent.clear();
  }
}

GetOperation Client::get(wire::Get&& get, const Wait& wait) {
  if (get.wait_mode.blocking && welcome().has_window && await_puts_before_release(wait)) {
    get.wait_mode.alone = async_puts.is_alone();
  }
  routes_.leave(get.name);
  return {session_, get};
}

std::shared_ptr<AsyncCall> Client::await_async(std::shared_ptr<GetOperation> reading,
                                               AsyncOptions options,
                                               std::function<void(GetOperation&)> then) {
  RetryableCall& retryable = reading->retryable();
  auto work = [reading = std::move(reading), then = std::move(then)](const Wait& wait) {
    reading->await(wait);
    if (then) then(*reading);
  };
  return dispatcher_->start(retryable, std::move(work), std::move(options));
}

std::optional<Step> Client::next(const wire::NextStep& request, const Wait& wait) {
  block_cache_.clear();
  std::optional<Step> step;
  const auto on_route = [&](CallStart& start) {
    step = routes_.read(request.names.front(), [&](RouteMember& member, route::LogReader&) {
      return member.next(request, wait, start);
    });
    return step.has_value();
  };
  wire::WaitMode first_mode = request.wait_mode;
  if (await_puts_before_release(wait)) first_mode.alone = async_puts.is_alone();
  route_or_ask(first_mode, on_route, [&](wire::WaitMode mode) {
    wire::NextStep next = request;
    (next.wait_mode = mode).may_reroute &= !next.latest;
    step = expect<wire::StepOffer>(ask(next, wait)).step;
  });
  return step;
}

wire::Arrivals Client::next(wire::NextArrivals request, const Wait& wait) {
  block_cache_.clear();
  if (await_puts_before_release(wait)) request.wait_mode.alone = async_puts.is_alone();
  return expect<wire::Arrivals>(ask(std::move(request), wait));
}

wire::Description Client::describe(const wire::Describe& request, const Wait& wait) {
  std::optional<wire::Description> description;
  const auto on_route = [&](CallStart& start) {
    description = routes_.read(request.name, [&](RouteMember& member, route::LogReader& reader) {
      return member.describe(reader, request.step, start);
    });
    return description.has_value();
  };
  route_or_ask(request.wait_mode, on_route, [&](wire::WaitMode mode) {
    wire::Describe describe = request;
    describe.wait_mode = mode;
    description = expect<wire::Description>(ask(describe, wait));
  });
  return std::move(*description);
}

void Client::release(const wire::Release& request, const Wait& wait) {
  const auto on_route = [&](CallStart&) {
    return routes_.read(request.name, [&](RouteMember&, route::LogReader& reader) {
      return reader.release(request.step);
    });
  };
  block_cache_.clear();
  await_puts_before_release(wait);
  route_or_ask({}, on_route, [&](wire::WaitMode mode) {
    ask(wire::Release{request.name, request.step, mode.may_reroute}, wait);
  });
}

wire::Reply Client::ask(const wire::Request& request, const Wait& wait) {
  if (std::holds_alternative<wire::Release>(request) ||
      std::holds_alternative<wire::LatestStep>(request)) {
    block_cache_.clear();
    await_puts_before_release(wait);
  } else if (std::holds_alternative<wire::Delete>(request)) {
    block_cache_.clear();
  } else if (const auto* finish = std::get_if<wire::Finish>(&request)) {
    async_puts.await([&](const AsyncPuts::Put& put) { return put.name == finish->name; }, wait);
    loans_->throw_unseen_failure(finish->name);
  }
  RetryableCall retryable(session_, request);
  return await_reply(retryable, request, wait);
}

std::vector<wire::Reply> Client::ask_all(const std::vector<wire::Request>& requests,
                                         const Wait& wait) {
  constexpr std::size_t most_unanswered = 64;
  std::vector<wire::Reply> replies;
  std::deque<RetryableCall> sent;
  for (const auto& request : requests) {
    while (sent.size() < std::min(most_unanswered, requests.size() - replies.size())) {
      sent.emplace_back(session_, requests[replies.size() + sent.size()]);
    }
    try {
      replies.push_back(await_reply(sent.front(), request, wait));
    } catch (const Error& error) {
      replies.push_back(wire::Failure{error.code(), error.what()});
    }
    sent.pop_front();
  }
  return replies;
}

wire::Reply Client::await_reply(RetryableCall& retryable, const wire::Request& request,
                                const Wait& wait) {
  wire::Reply reply;
  const auto attempt = [&](Call& call) {
    reply = call.await(wait);
    if (const auto* keep = std::get_if<wire::PinStep>(&request)) session_->remember(*keep);
  };
  retryable.run(wait, attempt).mark_finished();
  return reply;
}

void Client::close(const wire::Goodbye& goodbye, const Wait& wait) {
  if (session_->inherited()) return;
  const bool was_closed = is_closed_.exchange(true);
  const auto open = open_step_.take();
  if (!goodbye.failure.empty()) return leave(goodbye, wait);  // Even beside a close that waits.
  if (was_closed) return;
  if (open) {
    leave({text("left step ", open->step(), " open")}, wait);
    throw Error(ErrorCode::invalid, text("step ", open->step(), " was still open, so its puts are ",
                                         "taken back. End the step first."));
  }
  try {
    async_puts.await({}, wait);
    loans_->reclaim_all(wait);
    loans_->throw_unseen_failure({});
  } catch (const Error&) {
    leave({"lost a put that it had left under way"}, wait);
    throw;
  } catch (...) {
    leave({"was interrupted while it closed its stage"}, Wait::for_seconds(0));
    throw;
  }
  leave(goodbye, wait);
}

bool Client::await_puts_before_release(const Wait& wait) {
  if (!may_run_again_ || async_puts.empty()) return false;
  async_puts.await({}, wait);
  return true;
}

void Client::leave(const wire::Goodbye& goodbye, const Wait& wait) {
  const auto connection = session_->close(Wait::for_seconds(goodbye_seconds));
  if (!connection) return;
  routes_.leave_all();
  block_cache_.clear();
  const wire::Failure closed{ErrorCode::unavailable, closed_text};
  const auto cut_off = [&] {  // The loans are lost, but their buffers must be left alone.
    connection->shut(closed);
    loans_->reclaim_all({});
  };
  try {
    if (!wait.deadline) loans_->reclaim_all(wait);
  } catch (...) {
    cut_off();
    throw;
  }
  try {
    exchange(connection, goodbye, Wait::for_seconds(goodbye_seconds));
  } catch (const Error& error) {
    // It says that a put was lost on a route. Otherwise the service has gone first.
    if (error.code() == ErrorCode::workflow) {
      cut_off();
      throw;
    }
  }
  cut_off();
}

}  // namespace hetstage::client
