#include "client.hpp"

#include <cstring>

#include "printing.hpp"

namespace hetstage::simulation {
namespace {

using Segments = decltype(Cluster::Connection::segments);

Value value_in(std::string_view element) {
  if (element.substr(sizeof(Value)) != element.substr(0, element.size() - sizeof(Value)))
    throw Violation("an element is torn");
  Value value = 0;
  std::memcpy(&value, element.data(), sizeof value);
  return value;
}

/// Those that no piece has are 0, which no put has.
std::vector<Value> values_of(const wire::GetReply& delivery, const Segments& segments) {
  const auto size = delivery.type.size_bytes;
  std::vector<Value> values(product(delivery.shape));
  for (std::size_t index = 0; delivery.data && index < values.size(); ++index)
    values[index] = value_in(std::string_view(*delivery.data).substr(index * size, size));
  std::string element(size, '\0');
  for (const wire::Piece& piece : delivery.pieces) {
    const wire::StridedArray& plane = piece.planes.at(0);
    for_each_position(Box::whole(piece.shape), [&](std::int64_t row, std::int64_t column) {
      const auto offset = plane.place.offset + dot({row, column}, plane.strides);
      checked(::pread(segments.at(plane.place.segment)->get(), element.data(), size, offset),
              "read");
      values.at((piece.at[0] + row) * delivery.shape[1] + piece.at[1] + column) = value_in(element);
    });
  }
  return values;
}

bool may_reroute(const wire::Request& request) {
  const auto flag = [](const auto& body) {
    if constexpr (requires { body.wait_mode; }) return body.wait_mode.may_reroute;
    if constexpr (requires { body.may_reroute; }) return body.may_reroute;
    return false;
  };
  return std::visit(flag, request);
}

}  // namespace

void Client::open(std::function<void()> done) {
  on_open_ = std::move(done);
  connect();
}

void Client::connect() {
  connection_ = cluster_.connect(gateway_, server::client_id_of(hello_));
  if (!connection_) return after(cluster_.delay() + 100, [this] { connect(); });
  connection_->on_loss = [this] { lose(); };
  connection_->on_reply = [this](wire::RequestId id, const wire::Reply& reply) {
    if (is_greeted_) return hear(id, reply);
    const auto* welcome = std::get_if<wire::Welcome>(&reply);
    if (!welcome)
      throw Violation(text("a client of '", hello_.task, "' is refused: ", show(reply)));
    takes_loans_ = welcome->takes_loans;
    is_greeted_ = true;
    for (Pending& pending : pending_) send(pending);
    if (on_open_) std::exchange(on_open_, {})();
    leave_if_free();
  };
  cluster_.send(*connection_, ++last_id_, hello_);
}

void Client::lose() {
  connection_ = nullptr;
  is_greeted_ = false;
  if (on_close_) return on_close_(false);
  for (Pending& pending : pending_) pending.id = 0;
  after(cluster_.delay(), [this] { connect(); });
}

void Client::close(std::string failure, std::function<void(bool)> done) {
  for (const Pending& pending : pending_) {
    if (std::holds_alternative<wire::Lend>(pending.request)) send(pending.id, wire::Reclaim{});
  }
  leave_ = [=, this] {
    on_close_ = done;
    ask(wire::Goodbye{failure}, {}, [done](const Result&) { done(true); });
  };
  leave_if_free();
}

void Client::leave_if_free() {
  if (leave_ && is_greeted_ && pending_.empty() && leases_ == 0) std::exchange(leave_, {})();
}

void Client::kill() {
  is_alive_ = false;
  routes_.kill();
  if (connection_) cluster_.close(*std::exchange(connection_, nullptr));
}

void Client::after(Time delay, std::function<void()> event) {
  world_.after(delay, [this, event = std::move(event)] {
    if (is_alive_) event();
  });
}

void Client::ask(wire::Request request, Timeout timeout, Done done) {
  enter({std::move(request), timeout, std::move(done)});
}

void Client::put(wire::Put put, std::string data, Put::Way way, Timeout timeout, Done done) {
  using enum Put::Way;
  if (way == lent && takes_loans_)
    return lend(std::move(put), std::move(data), timeout, std::move(done));
  put.reserve = way == reserved || way == abandoned;
  put.wait_mode.may_reroute &= !put.reserve;
  if (way == inlined && std::ssize(data) <= wire::max_inline_bytes) put.data = data;
  enter({std::move(put), timeout, std::move(done), std::move(data), way == abandoned});
}

void Client::await_put() {
  const wire::WaitMode wait_mode{.alone = true};
  for (Pending& pending : pending_) {
    auto* put = std::get_if<wire::Put>(&pending.request);
    if (!put || (pending.id != 0 && pending.id == answered_)) continue;
    if (!std::exchange(put->wait_mode, wait_mode).alone && pending.id != 0)
      send(pending.id, wire::AwaitPut{wait_mode});
    return;
  }
}

void Client::lend(wire::Put put, std::string data, Timeout timeout, Done done) {
  world_.count("loans");
  put.wait_mode.may_reroute = false;
  const auto loan = put.loan = enter({wire::Lend{}, {}, [](const Result&) {}, data});
  const auto id = last_id_ + 1;
  const auto end = [=, this](const Result& result) {
    const bool is_over = std::holds_alternative<wire::Failure>(result.reply) || find(id)->is_placed;
    if (is_over && pending_.remove_if([&](const Pending& other) { return other.id == loan; }))
      send(loan, wire::EndRequest{});
    done(result);
  };
  enter({std::move(put), timeout, end, std::move(data)});
}

void Client::get(wire::Get get, Timeout timeout, Done done, Read read) {
  get.wait_mode.may_reroute &= !get.view;
  const auto take = [=, this, is_view = get.view](const Result& result) {
    const auto* delivery = std::get_if<wire::GetReply>(&result.reply);
    if (delivery && delivery->data) read(values_of(*delivery, {}));
    if (!delivery || delivery->data) return done(result);
    // The elements are read at the lease's last moment, which shows if its space has been reused.
    ++leases_;
    after(is_view ? leisure() : cluster_.delay(),
          [=, this, id = answered_, lessor = connection_, segments = connection_->segments] {
            read(values_of(std::get<wire::GetReply>(result.reply), segments));
            if (lessor == connection_) send(id, wire::EndRequest{});
            --leases_;
            is_view ? leave_if_free() : done(result);
          });
    if (is_view) done(result);
  };
  enter({std::move(get), timeout, take});
}

wire::RequestId Client::enter(Pending pending) {
  Pending& entered = pending_.emplace_back(std::move(pending));
  if (is_greeted_) make(entered);
  return entered.id;
}

void Client::make(Pending& pending) {
  if (!may_reroute(pending.request)) {
    routes_.leave(pending.request);
    return send(pending);
  }
  pending.id = 0;
  if (pending.timeout && !pending.deadline) pending.deadline = world_.now() + *pending.timeout;
  const auto done = [this, &pending](const std::optional<wire::Reply>& reply) {
    reply ? complete(pending, *reply) : send(pending);
  };
  if (!routes_.make({pending.request, pending.data, pending.deadline, done})) send(pending);
}

std::function<void()> Client::report(const wire::RouteWait& wait) {
  send(++last_id_, wait);
  return [this, id = last_id_] { send(id, wire::EndRequest{}); };
}

void Client::send(Pending& pending) {
  pending.resent = std::exchange(pending.was_sent, true);
  pending.is_placed = false;
  if (auto* put = std::get_if<wire::Put>(&pending.request)) put->resent = pending.resent;
  send(pending.id = ++last_id_, pending.request);
  if (!pending.timeout) return;
  after(*pending.timeout, [this, id = pending.id] {
    if (const Pending* late = find(id); late && !late->is_placed) send(id, wire::ExpireRequest{});
  });
}

void Client::send(wire::RequestId id, wire::Request request) {
  cluster_.send(*connection_, id, std::move(request));
}

Client::Pending* Client::find(wire::RequestId id) {
  const auto found = std::ranges::find(pending_, id, &Pending::id);
  return found == pending_.end() ? nullptr : &*found;
}

void Client::hear(wire::RequestId id, const wire::Reply& reply) {
  Pending* pending = find(id);
  if (!pending) return;  // Of a loan that has been dropped.
  if (const auto* placed = std::get_if<wire::Placed>(&reply)) return fill(*pending, placed->place);
  // The server ends the lease of a plain put that succeeds. A get's lasts until it has been read.
  const auto* put = std::get_if<wire::Put>(&pending->request);
  const bool ends_itself = put && !put->reserve && std::holds_alternative<wire::Done>(reply);
  if (pending->is_placed && !ends_itself) send(id, wire::EndRequest{});
  if (const auto* reroute = std::get_if<wire::Reroute>(&reply)) {
    if (reroute->role) routes_.join(*reroute, connection_->arenas.extract(id).mapped());
    pending->was_sent = false;
    return make(*pending);
  }
  complete(*pending, reply);
}

void Client::complete(Pending& pending, const wire::Reply& reply) {
  answered_ = pending.id;
  pending.done({reply, pending.resent, pending.id == 0});
  pending_.remove_if([&](const Pending& other) { return &other == &pending; });
  if (is_alive_) leave_if_free();
}

void Client::fill(Pending& pending, const wire::Place& place) {
  pending.is_placed = true;
  const auto* put = std::get_if<wire::Put>(&pending.request);
  // It writes even if the server has gone meanwhile, as it cannot know.
  after(put && put->reserve ? leisure() : cluster_.delay(),
        [=, this, id = pending.id, data = pending.data, lessor = connection_,
         file = connection_->segments.at(place.segment)] {
          const Pending* still = find(id);
          if (!still && lessor == connection_) return;  // The request has failed.
          checked(::pwrite(file->get(), data.data(), data.size(), place.offset), "write");
          if (still) send(id, wire::Commit{still->abandons});
        });
}

Time Client::leisure() { return world_.random.percent(5) ? 2 * second : 10 * cluster_.delay(); }

}  // namespace hetstage::simulation
