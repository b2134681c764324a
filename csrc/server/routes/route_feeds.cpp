#include "server/routes/route_feeds.hpp"

#include "server/routes/mirror_log.hpp"

namespace hetstage::server {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr std::int64_t min_regular_steps = 2;
/// A feed's step travels in one message, whose buffers do not count against `memory`.
constexpr std::int64_t max_feed_step_bytes = 32 << 20;
constexpr std::uint64_t mersenne_prime = (std::uint64_t{1} << 61) - 1;

/// The volume of a box, with the positions on each axis replaced by random numbers. Boxes tile an
/// array just if these add up to its own, but for a chance of about 2**-57.
std::uint64_t scrambled_volume(const Box& box) {
  std::uint64_t volume = 1;
  for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
    const auto scramble = [&](std::uint64_t bits) {
      for (const int shift : {31, 29, 32}) {
        bits = (bits + axis + 1) * 0x9e3779b97f4a7c15;
        bits ^= bits >> shift;
      }
      return bits % mersenne_prime;
    };
    const auto extent = mersenne_prime + scramble(box.hi[axis]) - scramble(box.lo[axis]);
    volume = static_cast<std::uint64_t>(Wide{volume} * extent % mersenne_prime);
  }
  return volume;
}

void extend(std::optional<Box>& bounds, const Box& box) {
  if (!box.empty()) bounds = bounds ? hull(*bounds, box) : box;
}

class FeedPlanner {
 public:
  FeedPlanner(RouteLayout& layout, std::size_t index, std::int64_t steady_steps,
              const Config& config)
      : hosts_(layout.hosts),
        index_(index),
        history_(*layout.variables[index]),
        steady_steps_(steady_steps),
        config_(config),
        put_bounds_(hosts_.size()) {}

  bool run() {
    if (history_.stride == 0 ||
        (history_.stored_step - history_.regular_from) / history_.stride < min_regular_steps) {
      return false;
    }
    const auto& staged = history_.variable.steps;
    pattern_ = {staged.empty() ? history_.stored_step + history_.stride : staged.begin()->first,
                history_.stride, history_.shape};
    if (!fix_boxes()) return false;
    for (Route::Host& host : hosts_) {
      plan_of(host).pattern = pattern_;
      for (wire::QueuePlan& queue : plan_of(host).queues)
        queue.cursors = {host.take_control(sizeof(route::Cursor))};
    }
    return std::ranges::all_of(hosts_, [&](Route::Host& host) { return add_mirror(host); });
  }

 private:
  /// What the readers on one server ask for.
  struct Demand {
    std::vector<std::uint32_t> queues;
    std::vector<Box> boxes;
    std::optional<Box> bounds;
    bool describes = false;
  };

  wire::VariableRoute& plan_of(Route::Host& host) { return host.share.plan.variables[index_]; }
  routing::VariableShare& share_of(Route::Host& host) { return host.share.variables[index_]; }

  /// Binds each log to the boxes of its last step.
  bool fix_boxes() {
    std::uint64_t volume = 0;
    for (std::size_t at = 0; at < hosts_.size(); ++at) {
      Route::Host& host = hosts_[at];
      for (std::size_t number = 0; number < share_of(host).logs.size(); ++number) {
        const ClientId& client = host.share.roles[share_of(host).logs[number].role].client;
        const WriterHistory& writer = history_.writers[{client.task, client.rank}];
        wire::LogPlan& log = plan_of(host).logs[number];
        log.boxes = writer.boxes;
        log.puts_per_step = std::ssize(log.boxes);
        log.attrs_bytes = writer.most_attrs_bytes;
        slots_ = log.slots;
        if (log.boxes.empty() && !history_.is_transactional) return false;
        for (const Box& box : log.boxes) {
          if (box.ndim() != history_.ndim ||
              box.volume() > config_.max_inline_transfer_bytes / history_.type.size_bytes) {
            return false;
          }
          pattern_.has_empty_puts |= box.empty() && !history_.is_transactional;
          volume = (volume + scrambled_volume(box)) % mersenne_prime;
          extend(put_bounds_[at], box);
        }
      }
    }
    return volume == scrambled_volume(Box::whole(pattern_.shape));
  }

  /// Adds the rank's recent gets. Returns false if they are too many to tell.
  bool add_reader(routing::RankRole& role, Demand& demand) {
    const ReaderHistory& reader = history_.readers[{role.client.task, role.client.rank}];
    const auto since = reader.last_call - steady_steps_ / 2;
    if (reader.forgotten && reader.forgotten >= since) return false;
    demand.describes |= reader.described && reader.described >= since;
    auto& bounds = std::ranges::find(role.plan.parts, index_, &wire::RoutePart::variable)->bounds;
    for (const auto& [selection, last_call] : reader.gets) {
      if (last_call < since) continue;
      try {
        for (const Hyperslab& window : resolve(selection, pattern_.shape).windows)
          extend(bounds, demand.boxes.emplace_back(window.bounds()));
      } catch (const std::logic_error&) {
        return false;
      }
    }
    if (bounds) extend(demand.bounds, *bounds);
    return true;
  }

  bool add_mirror(Route::Host& host) {
    Demand demand;
    for (std::uint32_t queue = 0; queue < share_of(host).queues.size(); ++queue) {
      const auto& cursors = share_of(host).queues[queue];
      if (!cursors.empty()) demand.queues.push_back(queue);
      for (const routing::CursorStart& cursor : cursors) {
        if (!add_reader(host.share.roles[cursor.role], demand)) return false;
      }
    }
    if (demand.queues.empty()) return true;
    if (demand.describes) list_blocks(*plan_of(host).pattern);
    wire::LogPlan mirror{
        .closed = host.take_control(sizeof(route::Watermark)), .slots = slots_, .puts_per_step = 1};
    for (std::size_t at = 0; at < hosts_.size(); ++at) {
      const bool is_near =
          put_bounds_[at] && demand.bounds && put_bounds_[at]->intersects(*demand.bounds);
      if (&hosts_[at] == &host || (!is_near && !demand.describes)) continue;
      std::vector<routing::Cut> cuts = cuts_of(hosts_[at], demand);
      if (cuts.empty()) continue;
      mirror.puts_per_step += std::ssize(cuts);
      std::int64_t step_bytes = 0;
      for (const routing::Cut& cut : cuts) step_bytes += mirrored_bytes(cut, history_.type);
      if (step_bytes > max_feed_step_bytes) return false;
      mirror.slot_bytes += step_bytes;
      share_of(hosts_[at]).exports.push_back({host.node, demand.queues, cuts});
      share_of(host).imports.push_back({hosts_[at].node, demand.queues, std::move(cuts)});
    }
    plan_of(host).logs.push_back(mirror);
    return true;
  }

  std::vector<routing::Cut> cuts_of(Route::Host& source, const Demand& demand) {
    std::vector<routing::Cut> cuts;
    for (std::uint32_t number = 0; number < share_of(source).logs.size(); ++number) {
      const wire::LogPlan& log = plan_of(source).logs[number];
      for (std::uint32_t put = 0; put < log.boxes.size(); ++put) {
        std::optional<Box> part;
        for (const Box& wanted : demand.boxes) {
          if (wanted.intersects(log.boxes[put])) extend(part, intersection(wanted, log.boxes[put]));
        }
        if (part || (demand.describes && log.attrs_bytes > 0))
          cuts.push_back({number, put, part, log.attrs_bytes});
      }
    }
    return cuts;
  }

  void list_blocks(wire::StepPattern& pattern) {
    pattern.blocks.emplace();
    for (Route::Host& host : hosts_) {
      for (const wire::LogPlan& log : plan_of(host).logs)
        std::ranges::remove_copy_if(log.boxes, std::back_inserter(*pattern.blocks), &Box::empty);
      pattern.hosts.resize(pattern.blocks->size(), host.share.plan.host);
    }
  }

  std::vector<Route::Host>& hosts_;
  const std::size_t index_;
  VariableHistory& history_;
  const std::int64_t steady_steps_;
  const Config& config_;
  wire::StepPattern pattern_;
  std::vector<std::optional<Box>> put_bounds_;  ///< For each host.
  std::int64_t slots_ = 0;
};

/// The first host has a writer. If it is the only one that has, no mark takes a detour.
void add_hub(RouteLayout& layout) {
  routing::HubPlan hub;
  for (Route::Host& host : layout.hosts) {
    host.share.hub = layout.hosts.front().node;
    const auto writes = [](const routing::RankRole& role) { return role.plan.writes; };
    if (std::ranges::any_of(host.share.roles, writes)) hub.writers.push_back(host.node);
    if (!std::ranges::all_of(host.share.roles, writes)) hub.readers.push_back(host.node);
    std::size_t mark = 0;
    const auto add_mark = [&](bool is_reported) {
      if (mark == hub.reporters.size()) hub.reporters.push_back(0);
      hub.reporters[mark++] += is_reported;
    };
    for (const routing::VariableShare& variable : host.share.variables) {
      add_mark(!variable.logs.empty());
      for (const auto& cursors : variable.queues) {
        add_mark(!cursors.empty());
        add_mark(!cursors.empty());
      }
    }
  }
  layout.hosts.front().share.hub_plan = std::move(hub);
}

}  // namespace

bool add_feeds(RouteLayout& layout, std::int64_t steady_steps, const Config& config) {
  for (std::size_t index = 0; index < layout.variables.size(); ++index) {
    if (!FeedPlanner(layout, index, steady_steps, config).run()) return false;
  }
  add_hub(layout);
  return true;
}

}  // namespace hetstage::server
