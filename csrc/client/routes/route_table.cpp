#include "client/routes/route_table.hpp"

namespace hetstage::client {

bool RouteTable::close_step(const wire::EndStep& end) {
  static const std::string all;
  return use(writers_, end.names && !end.names->empty() ? end.names->front() : all,
             [&](RouteMember& member, std::size_t) { return member.role().close_step(end); });
}

void RouteTable::leave(const std::string& name) {
  ++departures_;
  if (!is_usable()) return;
  const std::lock_guard lock(mutex_);
  for (Parts* parts : {&writers_, &readers_}) {
    if (const auto found = parts->find(name); found != parts->end()) leave(*found->second.entry);
  }
}

void RouteTable::leave_all() {
  ++departures_;
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) entry.is_left = true;
  if (!entries_.empty()) leave(entries_.front());
  writers_.clear();
  readers_.clear();
}

void RouteTable::join(std::shared_ptr<Connection> connection, const Rerouted& rerouted,
                      std::uint64_t departures) {
  if (!rerouted.reply.role || !*rerouted.arena) return;
  const std::lock_guard lock(mutex_);
  joined_at_fork_ = fork_count();
  if (departures != departures_) return;
  try {
    entries_.emplace_back(std::move(connection), rerouted);
  } catch (const std::system_error&) {
    return;
  }
  Entry& entry = entries_.back();
  const wire::RouteRole& role = *rerouted.reply.role;
  Parts& parts = role.writes ? writers_ : readers_;
  const auto add = [&](const std::string& name, std::size_t index) {
    if (const auto revoked = parts.find(name); revoked != parts.end())
      leave(*revoked->second.entry);
    parts[name] = {&entry, index};
  };
  for (std::size_t index = 0; index < role.parts.size(); ++index) {
    add(rerouted.reply.plan.variables[role.parts[index].variable].name, index);
  }
  if (role.closes_all) add({}, 0);
}

RouteTable::Part RouteTable::acquire(Parts& parts, const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = parts.find(name);
  if (found == parts.end()) return {};
  Entry& entry = *found->second.entry;
  if (entry.is_in_use.load(std::memory_order_acquire)) return leave(entry), Part{};
  entry.is_in_use.store(true, std::memory_order_relaxed);
  return found->second;
}

void RouteTable::release_and_leave(Entry& entry) {
  const std::lock_guard lock(mutex_);
  entry.is_in_use = false;
  leave(entry);
}

// One that is in use stays mapped until a later departure.
void RouteTable::leave(Entry& entry) {
  for (Parts* parts : {&writers_, &readers_}) {
    std::erase_if(*parts, [&](const auto& part) { return part.second.entry == &entry; });
  }
  entry.is_left = true;
  entries_.remove_if([](const Entry& other) {
    return other.is_left && !other.is_in_use.load(std::memory_order_acquire);
  });
}

}  // namespace hetstage::client
