#include "server/io/sessions.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include "pool/segment.hpp"
#include "wire/socket.hpp"
#include "wire/tcp.hpp"

namespace hetstage::server {
namespace {

/// Descriptors that clients may not use up: for segments, plugins, MPI, and turning a client away.
constexpr std::size_t spare_descriptors = 128;
/// Those of them that data links may take, so that a full server still moves large arrays.
constexpr std::size_t spare_data_links = 32;
constexpr std::size_t max_strangers = 1024;

std::string explain_full(std::size_t clients) {
  return text("the server has ", clients, " clients, which is all that its `ulimit -n` allows. ",
              "Raise that, or close some.");
}

std::size_t session_limit(std::size_t servers) {
  rlimit limit{};
  checked(::getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  checked(::setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  const std::size_t reserved = spare_descriptors + 3 * servers;
  return std::max<std::size_t>(limit.rlim_cur, reserved + 8) - reserved;
}

/// Compares in constant time.
bool same_secret(const std::string& shown, const std::string& secret) {
  unsigned difference = shown.size() != secret.size();
  for (std::size_t at = 0; at < std::min(shown.size(), secret.size()); ++at) {
    difference |= shown[at] ^ secret[at];
  }
  return difference == 0;
}

/// For a client that cannot map segments.
void forget_gpus(wire::Request& request) {
  if (auto* put = std::get_if<wire::Put>(&request)) put->gpu.clear();
  if (auto* get = std::get_if<wire::Get>(&request)) get->form.gpus.clear();
}

}  // namespace

Sessions::Sessions(const Config& config, std::string token, Poller& poller, PeerLinks& links,
                   Node& node)
    : base_(own_session(config.group.self)),
      token_(std::move(token)),
      servers_(config.group.size),
      silence_seconds_(config.silence_seconds),
      poller_(poller),
      links_(links),
      node_(node),
      max_sessions_(session_limit(servers_)),
      files_(node, max_sessions_ / 2),
      data_links_(poller, node) {}

void Sessions::accept(const Descriptor& listener, bool tcp) {
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket || (!tcp && !wire::trusted_peer(socket))) return;
  if (tcp) wire::set_no_delay(socket);
  const auto is_full = [&] {
    return sessions_.size() + files_.descriptors() + data_links_.size() >=
           max_sessions_ + spare_data_links;
  };
  // Connections that say nothing must not keep out those that have the token.
  if (!ungreeted_.empty() && (ungreeted_.size() >= max_strangers || is_full())) {
    close(ungreeted_.begin()->first);
  }
  wire::Channel channel(std::move(socket));
  if (is_full()) {
    channel.queue(0, wire::Failure{ErrorCode::unavailable, explain_full(max_sessions_)});
    channel.flush();
    return;
  }
  poller_.add(channel.fd(), {Poller::Kind::session, ++last_number_});
  sessions_.emplace(last_number_, Session{std::move(channel), tcp});
  if (tcp) ungreeted_[last_number_];
}

void Sessions::poll(std::uint32_t number, bool input) {
  const auto found = sessions_.find(number);
  if (found == sessions_.end()) return;
  Session& session = found->second;
  if (session.watching) unflushed_.push_back(number);
  if (!input) return;
  try {
    const bool connected = session.channel.fill();
    while (auto frame = session.channel.next_request(session.greeted ? wire::max_request_bytes
                                                                     : wire::max_hello_bytes)) {
      const auto* hello = std::get_if<wire::Hello>(&frame->body);
      if (session.greeted == (hello != nullptr)) wire::throw_malformed();
      if (hello) {
        if (!greet(number, session, frame->id, *hello)) return;
      } else if (std::holds_alternative<wire::Ping>(frame->body)) {
        reply({base_ + number, 0}, wire::Done{});
      } else if (std::holds_alternative<wire::Fork>(frame->body)) {
        add_child(number, session.channel.take_descriptor());
      } else {
        session.uses_files |= std::holds_alternative<wire::FileCall>(frame->body);
        session.tcp ? forget_gpus(frame->body) : files_.prepare_for(frame->body);
        note_gpu_reader(number, session, frame->body);
        node_.receive({base_ + number, frame->id}, session.client, std::move(frame->body));
      }
    }
    if (connected) return;
  } catch (const Error& error) {
    if (!sessions_.contains(number)) throw;  // It has become a link to another server.
    session.channel.queue(0, wire::Failure{error.code(), error.what()});
    session.channel.flush();
  }
  close(number);
}

void Sessions::reply(RequestKey key, const wire::Reply& reply) {
  const auto found = sessions_.find(key.session - base_);
  if (found == sessions_.end()) return;
  Session& session = found->second;
  if (!session.channel.has_output()) unflushed_.push_back(found->first);
  if (session.reads_on_gpu && key.request != 0) waiting_gpu_readers_.erase(found->first);
  const auto* placed = std::get_if<wire::Placed>(&reply);
  if (placed) {
    send_segment(session, placed->place.segment);
  } else if (const auto* delivery = std::get_if<wire::GetReply>(&reply)) {
    for (const auto& piece : delivery->pieces) {
      for (const auto& plane : piece.planes) send_segment(session, plane.place.segment);
    }
    for (const auto segment : delivery->other_gpus) send_segment(session, segment);
  }
  const auto* reroute = std::get_if<wire::Reroute>(&reply);
  session.channel.queue(key.request, reply,
                        reroute && reroute->role ? node_.arena_fd(reroute->plan.id) : -1);
  if (placed && placed->on_gpu) expect_gpu_block();
}

void Sessions::note_gpu_reader(std::uint32_t number, Session& session,
                               const wire::Request& request) {
  const auto* get = std::get_if<wire::Get>(&request);
  session.reads_on_gpu |= get && !get->form.gpus.empty();
  if (session.reads_on_gpu && (get || std::holds_alternative<wire::NextStep>(request)))
    waiting_gpu_readers_.insert(number);
}

void Sessions::expect_gpu_block() {
  poller_.expect_within(wire::Spinner::gpu_put);
  for (const auto number : std::exchange(waiting_gpu_readers_, {})) {
    sessions_.at(number).channel.queue(0, wire::Placed{.on_gpu = true});
    unflushed_.push_back(number);
  }
}

void Sessions::flush() {
  for (const auto number : unflushed_) {
    const auto found = sessions_.find(number);
    if (found == sessions_.end()) continue;
    poller_.flush(found->second.channel, {Poller::Kind::session, number}, found->second.watching);
  }
  unflushed_.clear();
}

void Sessions::tick() {
  for (auto next = ungreeted_.begin(); next != ungreeted_.end();) {
    auto& [number, age] = *next++;
    if (++age > PeerLinks::max_silent_ticks) close(number);
  }
}

void Sessions::announce(const wire::Failure& end) {
  for (auto& [number, session] : sessions_) {
    if (!session.greeted) continue;
    session.channel.queue(0, end);
    session.channel.flush();
  }
}

bool Sessions::greet(std::uint32_t number, Session& session, wire::RequestId id,
                     const wire::Hello& hello) {
  if (hello.version != wire::protocol_version) {
    throw Error(ErrorCode::unavailable,
                "the service runs another version of hetstage. Use the same one for both.");
  }
  // An owner or another server can end the service, which no damaged message may do.
  if ((session.tcp || hello.owner || hello.server) && !same_secret(hello.token, token_)) {
    throw Error(ErrorCode::unavailable,
                "the service refuses the token. Connect through the folder of the run that is up.");
  }
  ungreeted_.erase(number);
  if (hello.server) {
    if (*hello.server >= servers_) wire::throw_malformed();
    links_.adopt(*hello.server, std::move(sessions_.extract(number).mapped().channel));
    links_.read(*hello.server, node_);
    return false;
  }
  if (session.tcp) wire::set_keep_alive(session.channel.fd(), silence_seconds_);
  if (session.tcp && hello.is_data_link) {
    add_data_link(number, hello.self);
    return false;
  }
  if (sessions_.size() - ungreeted_.size() + files_.descriptors() > max_sessions_)
    throw Error(ErrorCode::unavailable, explain_full(max_sessions_));
  const SessionId session_id = base_ + number;
  session.client = client_id_of(hello);
  session.self = hello.self;
  session.greeted = true;
  session.owner = hello.owner;
  owner_came_ = owner_came_ || hello.owner;
  node_.receive({session_id, id}, session.client, hello);
  return true;
}

void Sessions::add_data_link(std::uint32_t number, std::uint64_t self) {
  // The newest, as a client that has reconnected may have left another behind.
  const auto client = std::find_if(sessions_.rbegin(), sessions_.rend(), [&](const auto& entry) {
    return entry.second.greeted && entry.second.self == self;
  });
  if (client == sessions_.rend())
    throw Error(ErrorCode::unavailable, "the stage is closed. Connect again.");
  const SessionId client_id = base_ + client->first;
  data_links_.adopt(base_ + number, client_id,
                    std::move(sessions_.extract(number).mapped().channel));
}

void Sessions::add_child(std::uint32_t parent, Descriptor socket) {
  if (!socket) return;
  poller_.add(socket.get(), {Poller::Kind::session, ++last_number_});
  sessions_.emplace(last_number_,
                    Session{.channel = wire::Channel(std::move(socket)), .forked = true});
  node_.share_leases(base_ + parent, base_ + last_number_);
}

void Sessions::send_segment(Session& session, wire::SegmentId id) {
  if (session.has_segment.size() <= id) session.has_segment.resize(id + 1);
  if (session.tcp || session.has_segment[id]) return;
  session.has_segment[id] = true;
  const pool::Segment& segment = node_.segment(id);
  session.channel.queue(
      0, wire::NewSegment{id, segment.size_bytes(), segment.on_disk(), segment.gpu()},
      segment.fd());
}

void Sessions::close(std::uint32_t number) {
  const auto entry = sessions_.extract(number);
  const Session& session = entry.mapped();
  ungreeted_.erase(number);
  waiting_gpu_readers_.erase(number);
  poller_.remove(session.channel.fd());
  owner_left_ = owner_left_ || session.owner;
  if (session.tcp) data_links_.close_all_of(base_ + number);
  if (session.uses_files) files_.check_newest();
  if (session.greeted || session.forked) node_.disconnect(base_ + number, session.client);
}

}  // namespace hetstage::server
