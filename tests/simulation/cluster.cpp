#include "cluster.hpp"

#include <sys/mman.h>

#include <cstring>

#include "pool/segment.hpp"
#include "printing.hpp"
#include "server/io/file_tracker.hpp"

namespace hetstage::simulation {

// The linker sends the engine's calls here. Setting megabytes aside would take longer than all
// else, and the few pages in use come when they are touched.
extern "C" int __wrap_posix_fallocate(int, off_t, off_t) { return 0; }
extern "C" int __real_madvise(void*, std::size_t, int);
extern "C" int __wrap_madvise(void* address, std::size_t bytes, int advice) {
  return advice == MADV_REMOVE ? __real_madvise(address, bytes, advice) : 0;
}

namespace {

bool is_prefetch(std::string_view bytes) {
  static const char kind = server::Message(server::Fetch{}).index();
  return bytes.front() == kind &&
         std::get<server::Fetch>(wire::decode<server::Message>(bytes)).is_prefetch;
}

}  // namespace

struct Cluster::Server final : server::Runtime {
  struct Link {
    std::deque<std::pair<Time, std::string>> messages;
    Time last = 0;
  };

  Server(Cluster& cluster, NodeId id) : cluster(cluster), world(cluster.world_), id(id) {}

  void reply(server::RequestKey key, const wire::Reply& reply) override {
    const auto found = sessions.find(key.session);
    if (found == sessions.end()) return;
    Connection& connection = *found->second;
    if (const auto* placed = std::get_if<wire::Placed>(&reply))
      introduce(connection, placed->place);
    if (const auto* delivery = std::get_if<wire::GetReply>(&reply)) {
      for (const auto& piece : delivery->pieces) introduce(connection, piece.planes.at(0).place);
    }
    if (const auto* reroute = std::get_if<wire::Reroute>(&reply); reroute && reroute->role) {
      connection.arenas[key.request] =
          Descriptor(checked(::dup(node->arena_fd(reroute->plan.id)), "dup"));
    }
    if (world.prints) world.note("    server ", id, " answers ", name(key), " ", show(reply));
    world.at(cluster.arrival(connection.last_reply), [&connection, key, reply] {
      if (connection.is_open) connection.on_reply(key.request, reply);
    });
  }

  void forward(NodeId to, std::string_view message) override {
    Server& peer = *cluster.current_.at(to);
    if (is_prefetch(message)) world.count("prefetches");
    Link& link = links[to];
    link.messages.emplace_back(cluster.arrival(link.last), message);
    // As in the event loop, all that has arrived is taken in one piece.
    cluster.at(link.last, peer, [this, &link, to](server::Node& receiver) {
      auto& messages = link.messages;
      for (; !messages.empty() && messages.front().first <= world.now(); messages.pop_front()) {
        const std::string& bytes = messages.front().second;
        if (world.prints) world.note("      server ", to, " from ", id, " ", show_message(bytes));
        receiver.receive(bytes);
      }
      receiver.drain();
    });
  }

  void transfer(const server::Transfer& transfer) override { cluster.match(*this, transfer); }

  void set_alarm(const server::Alarm& alarm) override {
    cluster.at(world.now() + second, *this, [this, alarm](server::Node& node) {
      world.note("    server ", id, " hears an alarm");
      node.alarm(alarm);
    });
  }

  void stop() override { throw Violation("a server has stopped unasked"); }

  /// The job runs at one time, and the loop hears of that at another.
  void schedule(std::function<void()> job) {
    cluster.at(world.now() + cluster.delay(), *this, [this, job = std::move(job)](server::Node&) {
      job();
      world.count("workers' jobs");
      cluster.at(world.now() + cluster.delay(), *this, &server::Node::collect);
    });
  }

  void introduce(Connection& connection, const wire::Place& place) {
    auto& file = connection.segments[place.segment];
    if (file || !connection.is_open) return;
    file = std::make_shared<Descriptor>(checked(::dup(node->segment(place.segment).fd()), "dup"));
  }

  std::string name(server::RequestKey key) const {
    return text(id, '.', key.session - server::own_session(id), '#', key.request);
  }

  Cluster& cluster;
  World& world;
  const NodeId id;
  std::map<server::SessionId, Connection*> sessions;
  server::SessionId last_session = server::own_session(id);
  std::map<NodeId, Link> links;
  std::map<std::uint64_t, server::Transfer> sending;  ///< By tag, until the receiver asks.
  std::optional<server::Node> node;                   ///< None once it has died.
  std::optional<server::FileTracker> files;
};

Cluster::Cluster(World& world, const Scenario& scenario, std::filesystem::path folder)
    : world_(world),
      service_(scenario.service),
      mishaps_(scenario.mishaps),
      folder_(std::move(folder)),
      crashes_left_(mishaps_.crashes) {
  for (int id = 0; id < service_.servers && service_.persistent; ++id) {
    std::filesystem::create_directories(config_of(id).keep_folder);
    if (service_.spills) std::filesystem::create_directories(config_of(id).spill_folder);
  }
  start();
}

Cluster::~Cluster() {
  servers_.clear();
  if (service_.persistent) std::filesystem::remove_all(folder_ / "service");
}

server::Config Cluster::config_of(NodeId id) const {
  server::Config config{.memory_bytes = service_.memory_bytes, .policy = service_.policy};
  const NodeId size = service_.servers, first_store = size - service_.stores;
  config.group = {.self = id, .size = size, .flow = first_store, .stores = {}};
  for (NodeId store = first_store; store < size; ++store) config.group.stores.push_back(store);
  config.group.nearest = id >= first_store ? std::vector{id} : config.group.stores;
  config.group.hosts.resize(size);
  config.puts_to_earn_route = 0;
  config.max_inline_transfer_bytes = config.chunk_bytes = 10'000;
  if (service_.spills) config.spill_folder = folder_;
  if (service_.persistent) {
    config.keep_folder = folder_ / "service" / ("keep" + std::to_string(id));
    if (service_.spills) config.spill_folder = folder_ / "service" / ("spill" + std::to_string(id));
    config.rejoin_seconds = config.patience_seconds = 15;
  }
  return config;
}

void Cluster::start() {
  current_.clear();
  for (int id = 0; id < service_.servers; ++id)
    current_.push_back(servers_.emplace_back(std::make_unique<Server>(*this, id)).get());
  for (Server* server : current_) {
    server::Config config = config_of(server->id);
    config.schedule_job = [server](std::function<void()> job) { server->schedule(std::move(job)); };
    server->node.emplace(std::move(config), *server);
    server->files.emplace(*server->node, 1000);
    server->node->drain();
  }
  const int most_events = world_.random.one_of({30, 150, 150, 600});
  events_to_crash_ = world_.random.between(1, most_events);
}

void Cluster::crash_now() {
  if (std::exchange(events_to_crash_, 0) > 0 && crashes_left_-- > 0) crash();
}

void Cluster::crash() {
  world_.count("crashes");
  Time last = 0;
  for (Server* server : current_) {
    const Time time = world_.random.percent(50) ? 0 : delay();
    world_.after(time, [this, server] { kill(*server); });
    last = std::max(last, time);
  }
  world_.after(last + delay(), [this] {
    world_.note("the servers start again");
    start();
  });
}

void Cluster::kill(Server& server) {
  world_.note("server ", server.id, " is killed");
  server.files.reset();
  server.node.reset();
  for (auto& [to, link] : server.links) {
    if (world_.random.percent(50)) link.messages.clear();
  }
  // Replies that are still on their way by then had not left the server.
  for (const auto& [session, connection] : server.sessions) {
    world_.after(delay(), [connection = connection] {
      connection->segments.clear();
      if (std::exchange(connection->is_open, false)) connection->on_loss();
    });
  }
}

void Cluster::at(Time time, Server& server, std::function<void(server::Node&)> event) {
  world_.at(time, [this, &server, event = std::move(event)] {
    if (!server.node) return;
    event(*server.node);
    if (--events_to_crash_ == 0 && crashes_left_-- > 0) crash();
  });
}

void Cluster::match(Server& server, const server::Transfer& transfer) {
  if (transfer.sending) return void(server.sending[transfer.tag] = transfer);
  Server& sender = *current_.at(transfer.peer);
  const server::Transfer sent = sender.sending.at(transfer.tag);
  const auto range_of = [](const server::Chunk& chunk) { return chunk.range.tied(); };
  if (sent.peer != server.id ||
      !std::ranges::equal(sent.chunks, transfer.chunks, {}, range_of, range_of))
    throw Violation("the two sides of a transfer disagree");
  at(world_.now() + delay(), server, [=, this, &server, &sender](server::Node&) {
    if (!sender.node) return;
    world_.count("bulk transfers");
    const pool::Segment& from = sender.node->segment(sent.segment);
    const pool::Segment& to = server.node->segment(transfer.segment);
    for (std::size_t index = 0; index < sent.chunks.size(); ++index) {
      const server::Chunk &out = sent.chunks[index], &in = transfer.chunks[index];
      if ((from.on_disk() && !out.packing) || (to.on_disk() && !in.packing))
        throw Violation("MPI is given a spill file's mapping");
      world_.count(out.packing ? "packed chunks" : "chunks sent in place");
      std::vector<std::byte> buffer(out.range.bytes);
      out.pack(from.data(), buffer.data());
      in.unpack(buffer.data(), to.data());
    }
    for (const auto& [side, id] : {std::pair(&server, transfer.id), {&sender, sent.id}})
      at(world_.now() + delay(), *side, [id = id](server::Node& node) { node.transferred(id); });
  });
}

Cluster::Connection* Cluster::connect(NodeId gateway, server::ClientId client) {
  Server& server = *current_.at(gateway);
  if (!server.node) return nullptr;
  Connection& connection = connections_.emplace_back(
      Connection{.server = &server, .session = ++server.last_session, .client = std::move(client)});
  return server.sessions[connection.session] = &connection;
}

void Cluster::send(Connection& connection, wire::RequestId id, wire::Request request) {
  auto receive = [this, &connection, id, request = std::move(request)](server::Node& node) mutable {
    const server::RequestKey key{connection.session, id};
    Server& server = *connection.server;
    if (world_.prints) {
      world_.note("    server ", server.id, " gets ", server.name(key), " from ",
                  connection.client.task, '/', connection.client.rank, " ", show(request));
    }
    server.files->prepare_for(request);
    node.receive(key, connection.client, std::move(request));
  };
  at(arrival(connection.last_request), *connection.server, std::move(receive));
}

void Cluster::close(Connection& connection) {
  connection.is_open = false;
  connection.segments.clear();
  at(arrival(connection.last_request), *connection.server, [this, &connection](server::Node& node) {
    Server& server = *connection.server;
    world_.note("    server ", server.id, " loses ", connection.client.task, '/',
                connection.client.rank);
    server.sessions.erase(connection.session);
    server.files->check_newest();
    node.disconnect(connection.session, connection.client);
  });
}

void Cluster::notice_moves() {
  for (Server* server : current_) {
    at(world_.now() + world_.random.between(1, second), *server,
       [server](server::Node&) { server->files->prepare_for(wire::ReviewFiles{}); });
  }
}

Time Cluster::delay() {
  Random& random = world_.random;
  const int most = random.percent(mishaps_.late) ? random.one_of<Time>({millisecond, longest_delay})
                                                 : mishaps_.latency;
  return random.between(1, most);
}

}  // namespace hetstage::simulation
