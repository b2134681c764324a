// Usage: hetstage_simulation WRITERS READERS SERVERS VARIABLES COPIES STEPS [lagging]
//
// Writers put 3-D arrays in blocks of 8x8x8 doubles. Readers, on other servers, wait in `steps`,
// get the boxes of another decomposition and check every element. Prints a line of JSON a step.
//
// The servers share this process' caches, which real ones do not. COPIES separate services take
// turns, so that a small one can be given as little cache as a large one. The first is reported.
//
// With `lagging`, it is the writers that wait, for a queue of one step, and at last they end while
// the readers wait for more. The one line is then for all of that.

#include <malloc.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <ranges>

#include "geometry/decompose.hpp"
#include "network.hpp"
#include "pool/segment.hpp"

namespace hetstage::simulation {
namespace {

constexpr std::int64_t block_edge = 8;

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
  Coupling(int writers, int readers, NodeId servers, int variables, std::int64_t queue)
      : servers_(servers),
        shape_(process_grid(Dims(3, 1 << 20), writers)),
        network_(servers, [this](RequestKey key, const wire::Reply& reply) { hear(key, reply); }) {
    for (auto& extent : shape_) extent *= block_edge;
    wire::Declare plan{{{"writer", writers}, {"reader", readers}}};
    for (int index = 0; index < variables; ++index) {
      names_.push_back(text("u", index));
      plan.variables.push_back({names_.back(), {{"writer"}}, {{.task = "reader", .queue = queue}}});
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
    for (Rank* reader : readers_) ask(*reader, wire::NextStep{names_, step - 1});
  }
  void write(Step step) {
    for (Rank* writer : writers_) {
      writer->step = step;
      writer->calls = 0;
      put(*writer);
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
                "], \"peak_bytes\": ", peak_bytes(), "}");
  }

 private:
  struct Rank {
    server::ClientId client;
    Box box;
    RequestKey last;
    bool writes = false;
    Step step = 0;
    std::size_t calls = 0;  ///< Its puts or gets of that step, which wait for each other.
  };

  Rank& launcher() { return ranks_.begin()->second; }

  Rank& join(server::ClientId client, NodeId node, const Box& box) {
    const auto session = server::own_session(node) + ranks_.size() + 1;
    Rank& rank = ranks_[session] = {std::move(client), box, {session}};
    ask(rank, wire::Hello{});
    return rank;
  }

  void ask(Rank& rank, wire::Request request) {
    ++rank.last.request;
    network_.request(rank.last, rank.client, std::move(request));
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
    ask(writer,
        wire::Put{
            {name, writer.step, {"<f8", 8}, shape_}, writer.box, c_order(3), "", std::move(data)});
  }

  void get(Rank& reader) {
    if (reader.calls == names_.size()) return;
    wire::Get get{names_[reader.calls++], reader.step};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      get.selection.items.push_back({.start = reader.box.lo[axis], .stop = reader.box.hi[axis]});
    }
    ask(reader, get);
  }

  void hear(RequestKey key, const wire::Reply& reply) {
    Rank& rank = ranks_.at(key.session);
    if (const auto* failure = std::get_if<wire::Failure>(&reply))
      throw std::runtime_error(failure->message);
    if (const auto* offer = std::get_if<wire::StepOffer>(&reply); offer && !offer->step) {
      ++ended_;
    } else if (offer) {
      rank.step = *offer->step;
      rank.calls = 0;
      get(rank);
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
      const auto& segment = network_.node(reader.last.gateway()).segment(place.segment);
      check_piece(piece.at, piece.shape, segment.data() + place.offset, strides);
    }
  }

  NodeId servers_;
  Dims shape_;
  std::vector<std::string> names_;
  Network network_;
  std::map<server::SessionId, Rank> ranks_;
  std::vector<Rank*> writers_;
  std::vector<Rank*> readers_;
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
                        std::stoi(argv[4]), lagging ? 1 : 4);
  }
  (lagging ? lag : keep_up)(copies, std::stoi(argv[6]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
