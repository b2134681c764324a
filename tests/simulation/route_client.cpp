#include "route_client.hpp"

#include "kernels/copy.hpp"

namespace hetstage::simulation {
namespace {

constexpr Time report_delay = 50 * millisecond;

template <class Parts>
auto* part_named(Parts& parts, const std::string& name) {
  const auto found =
      std::ranges::find(parts, name, [](auto& part) { return part.variable().name; });
  return found == parts.end() ? nullptr : &*found;
}

/// Empty for a `stage.step` that names none.
std::string first_name(const wire::Request& request) {
  const auto name = []<class Body>(const Body& body) -> std::string {
    if constexpr (std::is_same_v<Body, wire::Put>) return body.header.name;
    if constexpr (std::is_same_v<Body, wire::NextStep>) return body.names.front();
    if constexpr (std::is_same_v<Body, wire::EndStep>) {
      if (body.names && !body.names->empty()) return body.names->front();
    }
    if constexpr (requires { body.name; }) return body.name;
    return {};
  };
  return std::visit(name, request);
}

wire::GetReply inlined(const wire::GetReply& reply, const route::Arena& arena) {
  const auto element_bytes = reply.type.size_bytes;
  const Dims strides = dense_strides(reply.shape, c_order(reply.shape.size()), element_bytes);
  std::string data(product(reply.shape) * element_bytes, '\0');
  for (const wire::Piece& piece : reply.pieces) {
    const auto& [place, from_strides] = piece.planes.at(0);
    kernels::copy({reinterpret_cast<std::byte*>(&data[dot(piece.at, strides)]), strides},
                  {&arena.at(place.offset), from_strides}, piece.shape, element_bytes);
  }
  return {.type = reply.type, .shape = reply.shape, .data = std::move(data)};
}

}  // namespace

void RouteClient::join(const wire::Reroute& reply, const Descriptor& arena) {
  for (const wire::RoutePart& part : reply.role->parts) {
    roles_.remove(find(wire::Finish{reply.plan.variables[part.variable].name}, reply.role->writes));
  }
  roles_.push_back(std::make_shared<route::Role>(reply, arena));
  world_.count(reply.role->writes ? "grants" : "subscriptions");
}

void RouteClient::leave(const wire::Request& request) {
  for (const bool writes : {false, true}) roles_.remove(find(request, writes));
}

RouteClient::RolePtr RouteClient::find(const wire::Request& request, bool writes) const {
  const std::string name = first_name(request);
  const auto found = std::ranges::find_if(roles_, [&](const RolePtr& role) {
    if (!writes) return part_named(role->readers, name) != nullptr;
    return name.empty() ? !role->writers.empty() : part_named(role->writers, name) != nullptr;
  });
  return found == roles_.end() ? nullptr : *found;
}

bool RouteClient::make(Call call) {
  const wire::Request& request = call.request;
  const RolePtr role = find(request, std::holds_alternative<wire::Put>(request) ||
                                         std::holds_alternative<wire::EndStep>(request));
  if (role)
    world_.after(0, while_joined(*role, [this, call, &role = *role] { attempt(role, call); }));
  return role != nullptr;
}

void RouteClient::attempt(route::Role& role, const Call& call) {
  const auto visit = [&](const auto& body) {
    if constexpr (requires { attempt(role, call, body); }) attempt(role, call, body);
  };
  std::visit(visit, call.request);
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::Put& put) {
  route::LogWriter& writer = *part_named(role.writers, put.header.name);
  const route::Outcome outcome = writer.reserve(put, put.transaction);
  if (!outcome.is_done()) return wait(role, call, outcome, put.header.step, [] { return false; });
  if (writer.place()) call.data.copy(reinterpret_cast<char*>(writer.place()), call.data.size());
  world_.after(
      cluster_.delay(), while_joined(role, [=, this, &role, &writer, &put, time = world_.now()] {
        finish(role, call, writer.publish(put, time) ? std::optional(wire::Done{}) : std::nullopt);
      }));
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::Get& get) {
  route::LogReader& reader = *part_named(role.readers, get.name);
  const wire::GetReply* reply = nullptr;
  const route::Outcome outcome = reader.get(get, reply);
  if (!outcome.is_done()) {
    return wait(role, call, outcome, get.step,
                [&] { return reader.is_overdue(get.step, get.selection); });
  }
  world_.after(cluster_.delay(), while_joined(role, [=, this, &role, &reader] {
                 const wire::GetReply copy = inlined(*reply, role.arena());
                 finish(role, call, reader.is_revoked() ? std::nullopt : std::optional(copy));
               }));
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::NextStep& next) {
  std::vector<route::LogReader*> readers;
  for (const std::string& name : next.names) readers.push_back(part_named(role.readers, name));
  if (std::ranges::count(readers, nullptr) > 0) return finish(role, call, std::nullopt);
  Step step = 0;
  const route::Outcome outcome = route::LogReader::next(readers, next.after, step);
  if (outcome.is_done()) return finish(role, call, wire::StepOffer{step});
  wait(role, call, outcome, std::nullopt, [=] {
    return (*std::ranges::find(readers, outcome.variable, &route::LogReader::variable_index))
        ->is_overdue({}, {});
  });
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::Describe& describe) {
  route::LogReader& reader = *part_named(role.readers, describe.name);
  const route::LoggedStep* step = reader.held(describe.step);
  finish(role, call,
         step && !reader.is_revoked() ? std::optional<wire::Reply>(role.describe(reader, *step))
                                      : std::nullopt);
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::Release& release) {
  const bool is_done = part_named(role.readers, release.name)->release(release.step);
  finish(role, call, is_done ? std::optional(wire::Done{}) : std::nullopt);
}

void RouteClient::attempt(route::Role& role, const Call& call, const wire::EndStep& end) {
  finish(role, call, role.close_step(end) ? std::optional(wire::Done{}) : std::nullopt);
}

void RouteClient::wait(route::Role& role, const Call& call, const route::Outcome& outcome,
                       std::optional<Step> step, std::function<bool()> is_overdue) {
  if (!outcome.is_blocked()) return finish(role, call, std::nullopt);
  signal_server(role);
  const Time lasting = world_.now() + report_delay;
  const auto end_report = std::make_shared<std::function<void()>>();
  const auto is_over = std::make_shared<bool>(false);
  const std::weak_ptr<route::Role> joined = *std::ranges::find(roles_, &role, &RolePtr::get);
  const auto has_changed = [outcome] { return outcome.awaited->has_changed(outcome.seen); };
  const auto must_ask = [=, this] {
    return (call.deadline && world_.now() >= *call.deadline) ||
           (world_.now() >= lasting && is_overdue());
  };
  world_.at(lasting, while_joined(role, [=, this, &role] {
              if (*is_over) return;
              world_.count("waits reported");
              const bool is_put = std::holds_alternative<wire::Put>(call.request);
              *end_report = report_({role.plan().id, role.arena().offset_of(outcome.awaited),
                                     outcome.seen.bits, outcome.variable, step,
                                     is_put ? std::optional(outcome.queue) : std::nullopt});
            }));
  if (call.deadline) world_.at(std::max(*call.deadline, world_.now()), [] {});
  world_.when([=] { return joined.expired() || has_changed() || must_ask(); },
              [=, this, &role] {
                *is_over = true;
                if (joined.expired()) return;
                const bool gives_up = !has_changed();
                world_.after(cluster_.delay(), while_joined(role, [=, this, &role] {
                               if (*end_report) (*end_report)();
                               gives_up ? finish(role, call, std::nullopt) : attempt(role, call);
                             }));
              });
}

void RouteClient::finish(route::Role& role, const Call& call, std::optional<wire::Reply> reply) {
  world_.count(reply ? "calls on routes" : "calls declined");
  world_.note("    its route ", reply ? "answers" : "declines");
  if (reply && role.plan().variables.front().pattern) world_.count("calls across servers");
  signal_server(role);
  const auto done = call.done;
  if (!reply) {
    role.calls.close();
    roles_.remove_if([&](const RolePtr& other) { return other.get() == &role; });
  }
  done(std::move(reply));
}

void RouteClient::signal_server(const route::Role& role) {
  if (role.arena().doorbell().take()) signal_({role.plan().id});
}

std::function<void()> RouteClient::while_joined(route::Role& role,
                                                std::function<void()> event) const {
  const std::weak_ptr<route::Role> joined = *std::ranges::find(roles_, &role, &RolePtr::get);
  return [joined, event = std::move(event)] {
    if (const auto kept = joined.lock()) event();
  };
}

}  // namespace hetstage::simulation
