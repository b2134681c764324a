#include "server/routes/route_settling.hpp"

namespace hetstage::server {

RouteSettling::RouteSettling(RouteLayout layout, FlowState& flow)
    : flow_(flow), layout_(std::move(layout)) {
  for (const VariableHistory* history : layout_.variables) variables_.insert(&history->variable);
}

bool RouteSettling::has(const OpenRead& read) const {
  const auto is_member = [&](const Variable* variable) { return variables_.contains(variable); };
  return is_member(read.variable) || std::ranges::any_of(read.streams(), is_member);
}

RouteSettling::Status RouteSettling::status() const {
  bool is_busy = false;
  for (const auto& [key, put] : flow_.puts) {
    if (!has(put)) continue;
    if (!put.wait_mode.may_reroute || put.expected || put.state == OpenPut::State::out_of_space ||
        (put.expired && put.state == OpenPut::State::throttled)) {
      return Status::hopeless;
    }
    is_busy |= put.state == OpenPut::State::admitted;
  }
  for (const auto& [key, read] : flow_.reads) {
    if (!has(read)) {
      if (!read.is_steps() && layout_.closes_late(*read.variable)) return Status::hopeless;
      continue;
    }
    if (!read.wait_mode.may_reroute || (read.expired && read.waiting) || read.client.outside)
      return Status::hopeless;
    is_busy |= !read.waiting || (read.queried && read.coverage_query == 0);
  }
  const auto is_ending = [](const Transaction& transaction) {
    return transaction.phase != Transaction::Phase::open;
  };
  is_busy = is_busy || std::ranges::any_of(flow_.transactions | std::views::values, is_ending);
  return is_busy ? Status::busy : Status::settled;
}

std::vector<RouteSettling::Withdrawn> RouteSettling::withdraw() {
  std::vector<Withdrawn> requests;
  for (const auto& [key, put] : flow_.puts) {
    if (has(put)) requests.push_back({key, put.client, true});
  }
  for (const auto& [key, read] : flow_.reads) {
    if (has(read)) requests.push_back({key, read.client, false});
  }
  std::ranges::sort(requests, {}, &Withdrawn::key);
  for (const Withdrawn& request : requests)
    flow_.mail.post(RequestCancelled{request.key, CancelCause::rerouted});
  return requests;
}

}  // namespace hetstage::server
