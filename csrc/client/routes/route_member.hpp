#pragma once

#include "client/data/get_result.hpp"
#include "client/data/put_operation.hpp"
#include "client/function_ref.hpp"
#include "client/routes/route_waiter.hpp"
#include "route/role.hpp"

namespace hetstage::client {

/// When a call began, which may be before it was sent to a route, or from a route to the server.
class CallStart {
 public:
  static std::int64_t now() {
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  }

  /// The time now, which is the start if there has been none.
  std::int64_t mark() {
    const auto time = now();
    if (time_ == 0) time_ = time;
    return time;
  }
  std::int64_t time() const { return time_; }

 private:
  std::int64_t time_ = 0;
};

/// A process' calls through one grant or subscription, with their waits. For one thread at a time.
///
/// A call that returns false or nothing has been declined. It must then go to the server, which
/// revokes the route, and no further call may come here.
class RouteMember {
 public:
  RouteMember(std::shared_ptr<Connection> connection, const Rerouted& rerouted);
  ~RouteMember();

  route::Role& role() { return role_; }
  /// To be called after each call.
  void signal() { signal_server(*connection_, role_); }

  bool put(route::LogWriter& writer, const wire::Put& put, wire::TransactionId transaction,
           const BlockSource& source, const Wait& wait, CallStart& start);
  bool get(route::LogReader& reader, const wire::Get& get, const Wait& wait, CallStart& start,
           FunctionRef<void(const GetResult&)> use);
  std::optional<Step> next(const wire::NextStep& request, const Wait& wait, CallStart& start);
  std::optional<wire::Description> describe(route::LogReader& reader, Step step, CallStart& start);

 private:
  /// Returns false if it does not read them all.
  bool follow(const std::vector<std::string>& names);

  const std::shared_ptr<Connection> connection_;
  route::Role role_;
  wire::Spinner spinner_;
  std::vector<std::string> followed_names_;  ///< Of the last `next`, and their readers.
  std::vector<route::LogReader*> followed_;
};

}  // namespace hetstage::client
