#pragma once

#include <list>
#include <unordered_map>

#include "client/routes/route_member.hpp"

namespace hetstage::client {

/// The routes that a client is on, by the names of their variables. Thread-safe: a call that finds
/// its route in use by another thread leaves that route, and goes to the server.
class RouteTable {
 public:
  /// Each of these calls `call` with the member and its part in the variable, if the client has
  /// one. The route is left unless that returns true, or something.
  template <class Call>
  auto write(const std::string& name, const Call& call) {
    return use(writers_, name, [&](RouteMember& member, std::size_t part) {
      return call(member, member.role().writers[part]);
    });
  }
  template <class Call>
  auto read(const std::string& name, const Call& call) {
    return use(readers_, name, [&](RouteMember& member, std::size_t part) {
      return call(member, member.role().readers[part]);
    });
  }
  bool close_step(const wire::EndStep& end);

  /// Before a request that the caller does not wait for. Later calls on a route could otherwise
  /// overtake it.
  void leave(const std::string& name);
  void leave_all();
  /// How often `leave` has been called.
  std::uint64_t departures() const { return departures_.load(std::memory_order_relaxed); }

  /// Unless there have been more `departures` since the request was sent, or the arena cannot be
  /// mapped. The server then revokes the route at the next request.
  void join(std::shared_ptr<Connection> connection, const Rerouted& rerouted,
            std::uint64_t departures);

 private:
  struct Entry {
    Entry(std::shared_ptr<Connection> connection, const Rerouted& rerouted)
        : member(std::move(connection), rerouted) {}

    RouteMember member;
    std::atomic<bool> is_in_use = false;
    bool is_left = false;
  };
  struct Part {
    Entry* entry = nullptr;
    std::size_t index = 0;
  };
  using Parts = std::unordered_map<std::string, Part>;

  template <class Call>
  auto use(Parts& parts, const std::string& name, const Call& call) {
    using Result = decltype(call(std::declval<RouteMember&>(), 0));
    const Part part = is_usable() ? acquire(parts, name) : Part{};
    if (!part.entry) return Result{};
    struct Release {
      ~Release() {
        stays ? entry.is_in_use.store(false, std::memory_order_release)
              : table.release_and_leave(entry);
      }
      RouteTable& table;
      Entry& entry;
      bool stays = true;
    } release{*this, *part.entry};
    Result result = call(part.entry->member, part.index);
    part.entry->member.signal();
    release.stays = static_cast<bool>(result);
    return result;
  }

  /// A forked child has the table, but not the routes.
  bool is_usable() const { return joined_at_fork_.load(std::memory_order_relaxed) == fork_count(); }
  Part acquire(Parts& parts, const std::string& name);
  void release_and_leave(Entry& entry);
  /// With the mutex held.
  void leave(Entry& entry);

  std::atomic<int> joined_at_fork_ = -1;  ///< Until it has joined any.
  std::atomic<std::uint64_t> departures_ = 0;

  std::mutex mutex_;  ///< For all that follows.
  std::list<Entry> entries_;
  /// A grant whose `stage.step` blocks close all variables is also under the empty name.
  Parts writers_;
  Parts readers_;
};

}  // namespace hetstage::client
