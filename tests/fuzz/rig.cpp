#include "rig.hpp"

#include <poll.h>

#include "pool/segment.hpp"

namespace hetstage::fuzz {
namespace {

void check_plane(const server::Node& node, const wire::StridedArray& plane, const Dims& shape) {
  require(plane.strides.size() == shape.size(), "a plane has a stride for each axis");
  std::int64_t first = plane.place.offset, last = first;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto reach = (shape[axis] - 1) * plane.strides[axis];
    (reach < 0 ? first : last) += reach;
  }
  require(first >= 0 && last < node.segment(plane.place.segment).size_bytes(),
          "what is delivered lies in its segment");
}

}  // namespace

server::Config private_config() { return {.memory_bytes = 8 << 20}; }

server::Config persistent_config() {
  server::Config config = private_config();
  config.keep_folder = scratch() / "keep";
  std::filesystem::remove_all(config.keep_folder);
  std::filesystem::create_directory(config.keep_folder);
  return config;
}

std::optional<wire::Reply> Rig::say(Line line, int timeout_ms) {
  const auto* hello = std::get_if<wire::Hello>(&line.request);
  if (clients_.contains(line.client) == (hello != nullptr)) {
    hang_up(line.client);
    return {};
  }
  if (hello) clients_[line.client] = {++last_session_, server::client_id_of(*hello)};
  const auto& [session, client] = clients_.at(line.client);
  const server::RequestKey key{session, line.id};
  const bool needs_workers = std::holds_alternative<wire::Put>(line.request) ||
                             std::holds_alternative<wire::Get>(line.request) ||
                             std::holds_alternative<wire::Save>(line.request);
  replies_.clear();
  try {
    node_.receive(key, client, std::move(line.request));
  } catch (const Error&) {
    hang_up(line.client);
  }
  pollfd workers{node_.workers_fd(), POLLIN};
  while (::poll(&workers, 1, needs_workers && !replies_.contains(key) ? timeout_ms : 0) > 0) {
    node_.collect();
  }
  const auto reply = replies_.extract(key);
  return reply ? std::optional(reply.mapped()) : std::nullopt;
}

void Rig::hang_up(unsigned client) {
  if (const auto gone = clients_.extract(client)) {
    node_.disconnect(gone.mapped().session, gone.mapped().client);
  }
}

void Rig::ring_alarms() {
  for (int second = 0; second < 3; ++second) {
    for (const auto& alarm : std::exchange(alarms_, {})) node_.alarm(alarm);
  }
}

void Rig::look_around() {
  constexpr unsigned newcomer = 1000;
  wire::RequestId id = 0;
  say({newcomer, ++id, wire::Hello{.self = newcomer}});
  const auto reply = say({newcomer, ++id, wire::GetStatus{.details = true}});
  const auto* status = reply ? std::get_if<wire::Status>(&*reply) : nullptr;
  if (!status) return;
  for (const auto& variable : status->variables) {
    for (const Step step : variable.steps) {
      say({newcomer, ++id, wire::Describe{variable.name, step}});
      say({newcomer, ++id, wire::Get{.name = variable.name, .step = step, .view = step % 2 == 0}});
    }
  }
  hang_up(newcomer);
}

void Rig::reply(server::RequestKey key, const wire::Reply& reply) {
  replies_[key] = reply;
  if (const auto* delivery = std::get_if<wire::GetReply>(&reply)) {
    for (const auto& piece : delivery->pieces) {
      for (const auto& plane : piece.planes) check_plane(node_, plane, piece.shape);
    }
  }
}

}  // namespace hetstage::fuzz
