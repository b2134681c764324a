// Usage: hetstage_simulation WRITERS READERS SERVERS VARIABLES COPIES STEPS [lagging]
//
// Writers put 3-D arrays in blocks of 4x4x4 doubles. Readers, on other servers, wait in `steps`,
// get the boxes of another decomposition and check every element. Prints a line of JSON a step.
//
// After some steps the stream gets a route. Its ranks then make their calls one after another, in
// random order, and the servers deal with each signal before the next. That is the least batching
// that a real run could have.
//
// The servers share this process' caches, which real ones do not. COPIES separate services take
// turns, so that a small one can be given as little cache as a large one. The first is reported.
//
// With `lagging`, there is no route, and it is the writers that wait, for a queue of one step, and
// at last they end while the readers wait for more. The one line is then for all of that.

#include <malloc.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <random>
#include <ranges>

#include "geometry/decompose.hpp"
#include "network.hpp"
#include "pool/segment.hpp"
#include "routed_rank.hpp"

namespace hetstage::simulation {

// The linker sends the engine's calls here, so that pages come only when they are touched. The room
// for all ranks' traces would not fit one machine.
extern "C" int __wrap_posix_fallocate(int, off_t, off_t) { return 0; }
extern "C" int __wrap_madvise(void*, std::size_t, int) { return 0; }

namespace {

constexpr std::int64_t block_edge = 4;

/// Calls `visit` with the offset of each element under `a`, and under `b`.
template <class Visit>
void for_each_element(const Dims& shape, const Dims& a, const Dims& b, const Visit& visit) {
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    for (std::int64_t j = 0; j < shape[1]; ++j) {
      for (std::int64_t k = 0; k < shape[2]; ++k) {
        visit(i * a[0] + j * a[1] + k * a[2], i * b[0] + j * b[1] + k * b[2]);
      }
    }
  }
}

/// Not from `getrusage`, which would count the process that has started this one.
std::int64_t peak_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  std::int64_t kib = 0;
  status >> kib;
  return kib * 1024;
}

class Coupling {
 public:
  Coupling(int writers, int readers, NodeId servers, int variables, bool lags)
      : servers_(servers),
        wait_mode_{.may_reroute = !lags},
        shape_(process_grid(Dims(3, 1 << 20), writers)),
        network_(servers, [this](RequestKey key, const wire::Reply& reply) { hear(key, reply); }) {
    for (auto& extent : shape_) extent *= block_edge;
    wire::Declare plan{{{"writer", writers}, {"reader", readers}}};
    for (int index = 0; index < variables; ++index) {
      names_.push_back(text("u", index));
      plan.variables.push_back(
          {names_.back(), {{"writer"}}, {{.task = "reader", .queue = lags ? 1 : 2}}});
    }
    ask(join({"launcher", 0, 1, true}, 0, {}), plan);
    while (turn()) continue;
    ask(launcher(), wire::TaskStarted{"reader"});
    const auto start_task = [&](const char* name, int ranks, NodeId shift,
                                std::vector<Rank*>& task) {
      const Dims grid = process_grid(shape_, ranks);
      for (int rank = 0; rank < ranks; ++rank) {
        const NodeId node = (std::int64_t{rank} * servers / ranks + shift) % servers;
        task.push_back(&join({name, rank, ranks}, node, piece_of(shape_, grid, rank)));
        task.back()->writes = &task == &writers_;
      }
    };
    start_task("writer", writers, 0, writers_);
    start_task("reader", readers, servers / 2, readers_);
    while (turn()) continue;
    for (NodeId node = 0; node < servers_; ++node) network_.take_load(node);
  }

  void read(Step step) {
    for (Rank* reader : readers_) {
      reader->step = step;
      await_step(*reader);
    }
  }
  void write(Step step) {
    std::ranges::shuffle(writers_, random_);
    for (Rank* writer : writers_) {
      writer->step = step;
      writer->calls = 0;
      put(*writer);
      pass_signal_on();
    }
  }
  /// Those that have waited for the step on a route.
  void wake_readers(Step) {
    std::ranges::shuffle(blocked_, random_);
    for (Rank* reader : std::exchange(blocked_, {})) {
      await_step(*reader);
      pass_signal_on();
    }
  }
  /// As the launcher does, one at a time.
  void end_writers() {
    for (const Rank* writer : writers_) {
      if (ended_ > 0) throw std::runtime_error("the steps have ended before their writers");
      ask(launcher(), wire::RankEnded{"writer", writer->client.rank});
      while (turn()) continue;
    }
    if (ended_ != readers_.size()) throw std::runtime_error("some readers still wait");
  }
  bool turn() { return network_.turn(); }

  /// A line of JSON, for the steps that have been read since the last.
  std::string report(int steps) {
    if (std::exchange(checked_, 0) != steps * std::ssize(names_) * product(shape_))
      throw std::runtime_error("some elements are missing or wrong");

    std::ostringstream messages, seconds;
    for (NodeId node = 0; node < servers_; ++node) {
      const Load load = network_.take_load(node);
      messages << (node ? ", " : "") << load.messages;
      seconds << (node ? ", " : "") << load.seconds;
    }
    return text("{\"messages\": [", messages.str(), "], \"seconds\": [", seconds.str(),
                "], \"requests\": ", std::exchange(requests_, 0),
                ", \"peak_bytes\": ", peak_bytes(), "}");
  }

 private:
  struct Rank {
    server::ClientId client;
    Box box;
    RequestKey last;
    bool writes = false;
    Step step = 0;
    std::size_t calls = 0;  ///< Its puts or gets of that step, which wait for each other.
    bool has_step = false;
    std::optional<RoutedRank> route;
  };

  Rank& launcher() { return ranks_.begin()->second; }

  Rank& join(server::ClientId client, NodeId node, const Box& box) {
    const auto session = server::own_session(node) + ranks_.size() + 1;
    Rank& rank =
        ranks_.try_emplace(session, std::move(client), box, RequestKey{session}).first->second;
    ask(rank, wire::Hello{});
    return rank;
  }

  void ask(Rank& rank, wire::Request request) {
    ++rank.last.request;
    ++requests_;
    network_.request(rank.last, rank.client, std::move(request));
  }

  void join_route(Rank& rank, const wire::Reroute& reply) {
    if (rank.route) throw std::runtime_error("the route has been revoked");
    const NodeId node = rank.last.gateway();
    const Descriptor file(::dup(network_.node(node).arena_fd(reply.plan.id)));
    rank.route.emplace(arenas_.try_emplace(node, reply.plan, file).first->second, *reply.role);
  }

  /// After a call on a route.
  void signal(Rank& rank, bool is_taken) {
    if (!is_taken) throw std::runtime_error("the route has declined a call");
    const SharedArena& shared = rank.route->shared;
    if (!shared.arena.doorbell().take()) return;
    network_.request({rank.last.session}, rank.client, wire::RouteSignal{shared.plan.id});
    has_signal_ = true;
  }

  void pass_signal_on() {
    if (!std::exchange(has_signal_, false)) return;
    while (turn()) continue;
  }

  void await_step(Rank& reader) {
    reader.has_step = false;
    if (!reader.route) {
      return ask(reader, wire::NextStep{
                             .names = names_, .after = reader.step - 1, .wait_mode = wait_mode_});
    }
    const auto outcome =
        route::LogReader::next(reader.route->followed, reader.step - 1, reader.step);
    signal(reader, outcome.is_done() || outcome.is_blocked());
    outcome.is_done() ? take_step(reader) : blocked_.push_back(&reader);
  }

  void take_step(Rank& reader) {
    reader.has_step = true;
    reader.calls = 0;
    get(reader);
  }

  // An element's value is its place in the array, plus a fraction for step and variable.
  Dims places() const { return dense_strides(shape_, c_order(3), 1); }
  double value_at(const Dims& position, const Rank& rank) const {
    return dot(position, places()) + (rank.step * names_.size() + rank.calls) / 4096.0;
  }

  void put(Rank& writer) {
    if (writer.calls == names_.size()) return;
    const std::string& name = names_[writer.calls++];
    std::string data(writer.box.volume() * 8, '\0');
    const Dims shape = writer.box.shape();
    const auto write = [&, first = value_at(writer.box.lo, writer)](std::int64_t offset,
                                                                    std::int64_t place) {
      const double value = first + place;
      std::memcpy(&data[offset], &value, sizeof value);
    };
    for_each_element(shape, dense_strides(shape, c_order(3), 8), places(), write);
    wire::Put request{
        {name, writer.step, {"<f8", 8}, shape_}, writer.box, c_order(3), "", std::move(data)};
    request.wait_mode = wait_mode_;
    if (!writer.route) return ask(writer, std::move(request));
    route::LogWriter& log = writer.route->writers.at(writer.calls - 1);
    signal(writer, log.reserve(request, 0).is_done());
    std::memcpy(log.place(), request.data->data(), request.data->size());
    signal(writer, log.publish(request, 0));
    put(writer);
  }

  void get(Rank& reader) {
    if (reader.calls == names_.size()) return;
    wire::Get request{.name = names_[reader.calls++], .step = reader.step, .wait_mode = wait_mode_};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      request.selection.items.push_back(
          {.start = reader.box.lo[axis], .stop = reader.box.hi[axis]});
    }
    if (!reader.route) return ask(reader, request);
    const wire::GetReply* delivery = nullptr;
    signal(reader, reader.route->readers.at(reader.calls - 1).get(request, delivery).is_done());
    check(reader, *delivery);
    get(reader);
  }

  void hear(RequestKey key, const wire::Reply& reply) {
    Rank& rank = ranks_.at(key.session);
    if (const auto* failure = std::get_if<wire::Failure>(&reply))
      throw std::runtime_error(failure->message);
    if (const auto* offer = std::get_if<wire::StepOffer>(&reply); offer && !offer->step) {
      ++ended_;
    } else if (offer) {
      take_step(rank);
    } else if (const auto* reroute = std::get_if<wire::Reroute>(&reply)) {
      if (reroute->role) join_route(rank, *reroute);
      if (!rank.writes && !rank.has_step) return await_step(rank);
      --rank.calls;
      rank.writes ? put(rank) : get(rank);
    } else if (const auto* delivery = std::get_if<wire::GetReply>(&reply)) {
      check(rank, *delivery);
      if (!delivery->data) network_.request(key, rank.client, wire::EndRequest{});
      get(rank);
    } else if (rank.writes && rank.calls > 0) {
      put(rank);
    }
  }

  void check(const Rank& reader, const wire::GetReply& delivery) {
    const auto check_piece = [&](const Dims& at, const Dims& shape, const void* data,
                                 const Dims& strides) {
      Dims corner = reader.box.lo;
      for (std::size_t axis = 0; axis < 3; ++axis) corner[axis] += at[axis];
      const auto read = [&, first = value_at(corner, reader)](std::int64_t offset,
                                                              std::int64_t place) {
        double value = 0;
        std::memcpy(&value, static_cast<const char*>(data) + offset, sizeof value);
        checked_ += value == first + place;
      };
      for_each_element(shape, strides, places(), read);
    };
    if (delivery.data) {
      check_piece(Dims(3), delivery.shape, delivery.data->data(),
                  dense_strides(delivery.shape, c_order(3), 8));
    }
    for (const auto& piece : delivery.pieces) {
      const auto& [place, strides] = piece.planes.front();
      const std::byte* memory =
          reader.route ? &reader.route->shared.arena.at(0)
                       : network_.node(reader.last.gateway()).segment(place.segment).data();
      check_piece(piece.at, piece.shape, memory + place.offset, strides);
    }
  }

  NodeId servers_;
  wire::WaitMode wait_mode_;
  Dims shape_;
  std::vector<std::string> names_;
  Network network_;
  std::map<NodeId, SharedArena> arenas_;
  std::map<server::SessionId, Rank> ranks_;
  std::vector<Rank*> writers_;
  std::vector<Rank*> readers_;
  std::vector<Rank*> blocked_;
  std::mt19937 random_;
  bool has_signal_ = false;
  std::int64_t requests_ = 0;
  std::int64_t checked_ = 0;
  std::size_t ended_ = 0;  ///< Readers.
};

/// Until all copies are quiet again.
void play(std::deque<Coupling>& copies, void (Coupling::*action)(Step), Step step) {
  for (Coupling& copy : copies) (copy.*action)(step);
  while (std::ranges::count_if(copies, &Coupling::turn) > 0) continue;
}

void report(std::deque<Coupling>& copies, int steps) {
  std::cout << copies.front().report(steps) << '\n';
  for (Coupling& copy : copies | std::views::drop(1)) copy.report(steps);
}

void keep_up(std::deque<Coupling>& copies, int steps) {
  for (int step = 0; step < steps; ++step) {
    play(copies, &Coupling::read, step);
    play(copies, &Coupling::write, step);
    play(copies, &Coupling::wake_readers, step);
    report(copies, 1);
  }
}

void lag(std::deque<Coupling>& copies, int steps) {
  play(copies, &Coupling::write, 0);
  for (int step = 0; step <= steps; ++step) {
    if (step + 1 < steps) play(copies, &Coupling::write, step + 1);
    play(copies, &Coupling::read, step);
  }
  std::ranges::for_each(copies, &Coupling::end_writers);
  report(copies, steps);
}

}  // namespace
}  // namespace hetstage::simulation

int main(int argc, char** argv) try {
  using namespace hetstage::simulation;
  const bool lagging = argc == 8 && argv[7] == std::string_view("lagging");
  if (argc != 7 + lagging)
    throw std::invalid_argument(
        "arguments: WRITERS READERS SERVERS VARIABLES COPIES STEPS [lagging]");
  // Otherwise one server pays for merging the small chunks that all the others have freed.
  ::mallopt(M_MXFAST, 0);
  std::deque<Coupling> copies;
  while (std::ssize(copies) < std::stoi(argv[5])) {
    copies.emplace_back(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]),
                        std::stoi(argv[4]), lagging);
  }
  (lagging ? lag : keep_up)(copies, std::stoi(argv[6]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
