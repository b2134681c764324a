#include "client/routes/route_member.hpp"

namespace hetstage::client {
namespace {

using Op = route::CallTimes::Op;

class RoutedResult final : public GetResult {
 public:
  RoutedResult(const wire::GetReply& reply, const route::Arena& arena)
      : reply_(reply), arena_(arena) {}

  const wire::GetReply& delivery() const override { return reply_; }
  kernels::Source source(const wire::Piece& piece, std::size_t plane) const override {
    const auto& [place, strides] = piece.planes[plane];
    return {&arena_.at(place.offset), strides};
  }

 private:
  const wire::GetReply& reply_;
  const route::Arena& arena_;
};

}  // namespace

RouteMember::RouteMember(std::shared_ptr<Connection> connection, const Rerouted& rerouted)
    : connection_(std::move(connection)), role_(rerouted.reply, *rerouted.arena) {}

RouteMember::~RouteMember() {
  if (!connection_->inherited()) role_.calls.close();
}

bool RouteMember::put(route::LogWriter& writer, const wire::Put& put,
                      wire::TransactionId transaction, const BlockSource& source, const Wait& wait,
                      CallStart& start) {
  const Step step = put.header.step;
  auto copying = start.mark();
  route::Outcome outcome = writer.reserve(put, transaction);
  if (outcome.is_blocked()) {
    const route::Outcome stall = outcome;
    RouteWaiter waiter(connection_, role_, spinner_, wait, step, true);
    while (waiter.await(outcome, [] { return false; })) outcome = writer.reserve(put, transaction);
    const auto stalled = std::exchange(copying, CallStart::now());
    role_.calls.add({Op::hold, stall.variable, step, 0, stalled, copying - stalled},
                    [&] { return route::CallDetails{.queue = stall.queue}; });
  }
  if (!outcome.is_done()) return false;
  std::byte* const place = writer.place();
  if (place)
    copy_block({place, writer.strides()}, source, writer.extents(), put.header.type.size_bytes);
  if (!writer.publish(put, copying)) return false;
  role_.calls.add(
      {Op::put, writer.variable_index(), step, writer.size_bytes(), start.time(),
       copying - start.time(), CallStart::now() - copying},
      [&] { return route::CallDetails{{.axes = put.order}, hyperslab_of(put.box), !place}; });
  return true;
}

bool RouteMember::get(route::LogReader& reader, const wire::Get& get, const Wait& wait,
                      CallStart& start, FunctionRef<void(const GetResult&)> use) {
  auto copying = start.mark();
  const wire::GetReply* reply = nullptr;
  route::Outcome outcome = reader.get(get, reply);
  if (outcome.is_blocked()) {
    RouteWaiter waiter(connection_, role_, spinner_, wait, get.step);
    const auto is_overdue = [&] { return reader.is_overdue(get.step, get.selection); };
    while (waiter.await(outcome, is_overdue)) outcome = reader.get(get, reply);
    copying = CallStart::now();
  }
  if (!outcome.is_done()) return false;
  use(RoutedResult(*reply, role_.arena()));
  if (reader.is_revoked()) return false;
  const route::GetPlan& plan = reader.plan();
  role_.calls.add({Op::get, reader.variable_index(), get.step, plan.size_bytes(), start.time(),
                   copying - start.time(), CallStart::now() - copying},
                  [&] {
                    return route::CallDetails{.layout = get.form.layout,
                                              .elements = plan.elements(),
                                              .changes_layout = plan.changes_layout()};
                  });
  return true;
}

std::optional<Step> RouteMember::next(const wire::NextStep& request, const Wait& wait,
                                      CallStart& start) {
  auto end = start.mark();
  if (request.latest || !follow(request.names)) return std::nullopt;
  Step step = 0;
  route::Outcome outcome = route::LogReader::next(followed_, request.after, step);
  if (outcome.is_blocked()) {
    RouteWaiter waiter(connection_, role_, spinner_, wait, std::nullopt);
    const auto is_overdue = [&] {
      const auto awaited =
          std::ranges::find(followed_, outcome.variable, &route::LogReader::variable_index);
      return (*awaited)->is_overdue(std::nullopt, {});
    };
    while (waiter.await(outcome, is_overdue))
      outcome = route::LogReader::next(followed_, request.after, step);
    end = CallStart::now();
  }
  if (!outcome.is_done()) return std::nullopt;
  role_.calls.add(
      {Op::steps, followed_.front()->variable_index(), step, 0, start.time(), end - start.time()},
      [&] { return route::CallDetails{.has_several_names = followed_.size() > 1}; });
  return step;
}

std::optional<wire::Description> RouteMember::describe(route::LogReader& reader, Step step,
                                                       CallStart& start) {
  const auto end = start.mark();
  const route::LoggedStep* held = reader.held(step);
  if (!held) return std::nullopt;
  auto description = role_.describe(reader, *held);
  if (!description || reader.is_revoked()) return std::nullopt;
  role_.calls.add({Op::info, reader.variable_index(), step, 0, start.time(), end - start.time()},
                  [] { return route::CallDetails{}; });
  return description;
}

bool RouteMember::follow(const std::vector<std::string>& names) {
  if (names == followed_names_) return true;
  followed_names_.clear();
  followed_.clear();
  for (route::LogReader& reader : role_.readers) {
    const auto& name = reader.variable().name;
    if (std::ranges::count(names, name) == 0) continue;
    followed_.insert(name == names.front() ? followed_.begin() : followed_.end(), &reader);
  }
  if (followed_.size() == names.size()) followed_names_ = names;
  return !followed_names_.empty();
}

}  // namespace hetstage::client
