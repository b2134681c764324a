#include "capi/query.hpp"

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

/// In the order of the record's members.
std::vector<const Array::Field*> all_fields(const Array& out, const Dtype& record) {
  std::vector<const Array::Field*> fields;
  std::vector<std::string> names;
  for (const auto& member : record.type().members) {
    const auto field = std::ranges::find(out.fields, member.name, &Array::Field::name);
    if (field != out.fields.end()) fields.push_back(&*field);
    names.push_back(member.name);
  }
  if (fields.size() != names.size() || fields.size() != out.fields.size()) {
    refuse(BadArgument::value, "the records have the fields ", listed(names),
           ". Give an array for each, or get one field at a time.");
  }
  return fields;
}

}  // namespace

wire::Form form_for(const Array& out) {
  wire::Form form{.layout = layout_of(out.order), .soa = out.fields.size() > 1};
  if (out.transfer) client::ask_for_gpu(form, out.transfer->context());
  if (out.fields.size() == 1) form.field = out.fields.front().name;
  return form;
}

void check_dtype(const Dtype& given, const Dtype& staged) {
  if (given == staged) return;
  refuse(BadArgument::type, "the array has dtype ", given.text(), ", and nothing is cast. Give it ",
         staged.text(), ".");
}

Query::Query(const hetstage_selection* selection, const Array* out, wire::Form form)
    : form_(std::move(form)) {
  const auto& what = versioned(selection, "the selection");
  if (what.plugin) {
    if (form_.soa || !form_.field.empty()) {
      refuse(BadArgument::value, "a plugin gets whole records. Leave out `field`.");
    }
    form_.plugin = name_of(what.plugin, "a plugin");
    form_.layout = {};
  }
  if (!what.start && !what.count && !what.every && !what.halo) return;
  const auto ndim = what.ndim == 0 && out ? out->shape.size() : check_ndim(what.ndim);
  if (!out && ndim == 0) refuse(BadArgument::bounds, "the selection has a box. Set its ndim.");
  if (out && !what.plugin && ndim != out->shape.size()) {
    refuse(BadArgument::bounds, "the selection has ", ndim, " axes, and the array ",
           out->shape.size(), ". Give both as many as the step has.");
  }
  start_ = what.start ? counts(what.start, ndim, "start") : Dims(ndim);
  every_ = what.every ? counts(what.every, ndim, "every") : Dims(ndim, 1);
  halo_ = what.halo ? counts(what.halo, ndim, "halo") : Dims(ndim);
  periodic_ = what.periodic & ((1u << ndim) - 1);
  if (what.count) {
    count_ = counts(what.count, ndim, "count");
  } else if (what.start && out && !what.plugin) {
    count_ = out->shape;
    for (std::size_t axis = 0; axis < ndim; ++axis) (*count_)[axis] -= 2 * halo_[axis];
  }
  for (std::size_t axis = 0; axis < ndim; ++axis) {
    if (every_[axis] == 0) refuse(BadArgument::bounds, "`every` is 0. Use 1 or more.");
    if (count_ && (*count_)[axis] < 0) {
      refuse(BadArgument::bounds, "an array of shape ", to_string(out->shape), " has no room for ",
             "a halo of ", to_string(halo_), " on both sides.");
    }
    if (count_ && (*count_)[axis] > (max_extent - start_[axis]) / every_[axis]) {
      refuse(BadArgument::bounds, "the box ends past 2**60. Check `start` and `count`.");
    }
  }
}

void Query::select(Selection& selection) const {
  selection.items.clear();
  selection.periodic = {};
  for (std::size_t axis = 0; axis < start_.size(); ++axis) {
    IndexItem& item = selection.items.emplace_back();
    item.start = start_[axis];
    item.step = every_[axis];
    // Just past the last element, since a get waits for all of its box.
    if (count_) {
      item.stop = start_[axis] + std::max<std::int64_t>(((*count_)[axis] - 1) * item.step + 1, 0);
    }
    if (periodic_ >> axis & 1) selection.periodic.push_back(axis);
  }
  selection.halo = halo_ == Dims(halo_.size()) ? Dims() : halo_;
}

void Query::describe(wire::Get& get, const Subject& subject, wire::WaitMode wait_mode) const {
  get.name = subject.name;
  get.step = subject.step;
  select(get.selection);
  get.form = form_;
  get.wait_mode = wait_mode;
}

std::string Query::box_text() const {
  Selection selection;
  select(selection);
  return to_string(selection);
}

std::int64_t Query::halo_before(std::size_t axis) const {
  return periodic_ >> axis & 1 ? halo_[axis] : std::min(halo_[axis], start_[axis]);
}

void Query::check_bounds(const wire::GetReply& delivery) const {
  if (start_.empty() || !form_.plugin.empty()) return;
  if (delivery.shape.size() != start_.size()) {
    refuse(BadArgument::bounds, "the box has ", start_.size(), " axes, but the step has ",
           delivery.shape.size(), ". Give it as many.");
  }
  for (std::size_t axis = 0; count_ && axis < start_.size(); ++axis) {
    const auto count = (*count_)[axis];
    const auto sure_after = periodic_ >> axis & 1 ? halo_[axis] : 0;
    if (count > 0 && delivery.shape[axis] < halo_before(axis) + count + sure_after) {
      refuse(BadArgument::bounds, "the box reaches past the end of axis ", axis,
             ". Ask hetstage_info for the step's shape.");
    }
  }
}

const Dtype& Query::dtype(const wire::GetReply& delivery) const {
  const Dtype& whole = dtype_of(delivery.type.text);
  return form_.field.empty() ? whole : whole.format(form_.field);
}

/// Where the result starts in an array that has its shape, or room for the halo that was cut off.
Dims Query::offset_in(const Dims& out_shape, const Dims& found) const {
  Dims offset(found.size());
  if (out_shape == found) return offset;
  Dims roomy = found;
  for (std::size_t axis = 0; form_.plugin.empty() && axis < start_.size(); ++axis) {
    offset[axis] = halo_[axis] - halo_before(axis);
    if (count_) {
      roomy[axis] = (*count_)[axis] + 2 * halo_[axis];
    } else if (!(periodic_ >> axis & 1)) {
      roomy[axis] += offset[axis] + halo_[axis];
    }
  }
  if (out_shape == roomy) return offset;
  refuse(BadArgument::bounds, "the array has shape ", to_string(out_shape),
         ". Give it the box's shape, ", to_string(roomy), ".");
}

void Query::fill(const Array& out, const GetResult& answer) const {
  const wire::GetReply& delivery = answer.delivery();
  const Dtype& staged = dtype(delivery);
  const auto field = out.fields.empty() ? std::string_view() : out.fields.front().name;
  if (!form_.soa && (out.fields.size() > 1 || field != form_.field)) {
    refuse(BadArgument::value, "the array's `field` is not the one that was read.");
  }
  const Dims offset = offset_in(out.shape, delivery.shape);
  const auto target = [&](const Elements& elements, const Dtype& format) {
    check_dtype(*elements.dtype, format);
    const auto& [data, strides] = elements.memory;
    return kernels::Target{data + dot(offset, strides), strides};
  };
  if (!form_.soa) {
    const auto only = target(out.first(), staged);
    return answer.copy_to({&only, 1}, out.transfer.get());
  }
  std::vector<kernels::Target> targets;
  for (const auto* each : all_fields(out, staged)) {
    targets.push_back(target(each->elements, staged.format(each->name)));
  }
  answer.copy_to(targets, out.transfer.get());
}

}  // namespace hetstage::capi
