#include "server/flow/streams/local_blocks.hpp"

#include "base/random.hpp"

namespace hetstage::server {
namespace {

Dims checked_joined_shape(const StepState& state) {
  const auto shape = state.table->joined_shape();
  if (!shape) throw unjoinable_error();
  return *shape;
}

Located locate_in_box(const wire::Get& get, const StepState& state) {
  const auto& [step_id, box] = *get.within;
  if (step_id != state.id) {
    throw Error(ErrorCode::missing,
                "the step has been deleted and put again since its blocks were listed. List them "
                "again.");
  }
  const Box whole = Box::whole(state.shape.value_or(state.reach));
  const bool is_sound = box.ndim() == whole.ndim() && box.hi.size() == box.ndim() && fits(box.lo) &&
                        fits(box.hi) && fits(box.shape()) && (box.empty() || whole.contains(box));
  if (!is_sound) throw Error(ErrorCode::invalid, "the step has no such block.");
  Located found{box.shape(), resolve(get.selection, box.shape())};
  for (Hyperslab& window : found.region.windows) {
    for (std::size_t axis = 0; axis < box.ndim(); ++axis) window.first[axis] += box.lo[axis];
  }
  return found;
}

}  // namespace

Box stored_box(const StepState& state, const AdmitPut& put, std::uint32_t writer) {
  if (state.is_local != put.local.has_value()) {
    throw Error(ErrorCode::invalid,
                "the step would have both local blocks and ordinary puts. Use either `put_block` "
                "or `put` on every rank, or another name.");
  }
  Box box = put.box;
  if (!state.is_local) return box;
  // Another process of the rank is a restart, whose blocks replace the earlier ones.
  const PutTable::Entry* earlier = state.table->first_of(writer, put.client.rank);
  if (earlier && earlier->transaction != put.transaction && earlier->pid == put.client.pid) {
    throw Error(ErrorCode::invalid,
                "this rank has put its local blocks of the step already. Put them all in one "
                "`stage.step` block, use another step, or delete this one first.");
  }
  box.lo[0] += state.table->end_row();
  box.hi[0] += state.table->end_row();
  return box;
}

Located locate(const wire::Get& get, const StepState& state) {
  if (get.within) return locate_in_box(get, state);
  Located found{checked_joined_shape(state)};
  found.region = resolve(get.selection, found.shape);
  state.table->locate(found.region);
  return found;
}

wire::PutList begin_put_list(const FlowState& flow, const OpenRead& read, StepState& state,
                             std::uint64_t known_revision) {
  if (state.revision == 0) state.revision = random_bits() | 1;
  wire::PutList list{state.id, state.revision, read.variable->is_fixed_by(read.client)};
  if (known_revision == state.revision) return list;
  list.has_shape = !state.is_local || state.table->joined_shape();
  if (state.table) list.puts = state.table->list(flow.mail.group);
  for (const std::uint32_t number : state.writers) {
    const Task* task = flow.task_table.find(number);
    list.writers.push_back({number, task && !task->state.outside
                                        ? unqualified(read.variable->run, task->plan().name)
                                        : text("client ", number)});
  }
  return list;
}

void describe_joined(wire::Description& description, const StepState& state, const Group& group) {
  description.shape = checked_joined_shape(state);
  description.covered = product(description.shape);
  state.table->for_each_joined([&](const PutTable::Entry& entry, const Box& joined) {
    description.blocks.push_back(joined);
    description.hosts.push_back(group.hosts.at(entry.store));
  });
}

}  // namespace hetstage::server
