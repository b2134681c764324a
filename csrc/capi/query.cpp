#include "capi/query.hpp"

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

std::vector<const Plane*> in_record_order(const Array& out, const Dtype& record) {
  std::vector<const Plane*> planes;
  std::vector<std::string> names;
  for (const auto& member : record.type.members) {
    const auto plane = std::ranges::find(out.planes, member.name, &Plane::field);
    if (plane != out.planes.end()) planes.push_back(&*plane);
    names.push_back(member.name);
  }
  if (planes.size() != names.size() || planes.size() != out.planes.size()) {
    refuse(HETSTAGE_ERR_ARGUMENT, "the records have the fields ", listed(names),
           ". Give an array for each, or get one field at a time.");
  }
  return planes;
}

}  // namespace

void check_dtype(const Dtype& given, const Dtype& staged) {
  if (&given == &staged) return;
  refuse(HETSTAGE_ERR_TYPE, "the array has dtype ", given.c_str(),
         ", and nothing is cast. Give it ", staged.c_str(), ".");
}

Query::Query(const hetstage_selection* selection, const Array* out, wire::Form form)
    : form_(std::move(form)) {
  const auto& what = versioned(selection, "the selection");
  if (what.plugin) {
    if (form_.soa || !form_.field.empty()) {
      refuse(HETSTAGE_ERR_ARGUMENT, "a plugin gets whole records. Leave out `field`.");
    }
    form_.plugin = check_name(what.plugin, "a plugin");
    form_.layout = {};
  }
  if (!what.start && !what.count && !what.every && !what.halo) return;
  const auto ndim = what.ndim == 0 && out ? out->shape.size() : check_ndim(what.ndim);
  if (!out && ndim == 0) refuse(HETSTAGE_ERR_BOUNDS, "the selection has a box. Set its ndim.");
  if (out && !what.plugin && ndim != out->shape.size()) {
    refuse(HETSTAGE_ERR_BOUNDS, "the selection has ", ndim, " axes, and the array ",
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
    if (every_[axis] == 0) refuse(HETSTAGE_ERR_BOUNDS, "`every` is 0. Use 1 or more.");
    if (count_ && (*count_)[axis] < 0) {
      refuse(HETSTAGE_ERR_BOUNDS, "an array of shape ", to_string(out->shape), " has no room for ",
             "a halo of ", to_string(halo_), " on both sides.");
    }
    if (count_ && (*count_)[axis] > (max_extent - start_[axis]) / every_[axis]) {
      refuse(HETSTAGE_ERR_BOUNDS, "the box ends past 2**60. Check `start` and `count`.");
    }
  }
}

Selection Query::selection() const {
  Selection selection;
  selection.items.reserve(start_.size());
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
  if (halo_ != Dims(halo_.size())) selection.halo = halo_;
  return selection;
}

wire::Get Query::request(const Subject& subject, bool view, wire::WaitMode patience) const {
  return {.name = subject.name,
          .step = subject.step,
          .selection = selection(),
          .form = form_,
          .view = view,
          .wait_mode = patience};
}

std::int64_t Query::halo_before(std::size_t axis) const {
  return periodic_ >> axis & 1 ? halo_[axis] : std::min(halo_[axis], start_[axis]);
}

void Query::check_bounds(const wire::GetReply& delivery) const {
  if (start_.empty() || !form_.plugin.empty()) return;
  if (delivery.shape.size() != start_.size()) {
    refuse(HETSTAGE_ERR_BOUNDS, "the box has ", start_.size(), " axes, but the step has ",
           delivery.shape.size(), ". Give it as many.");
  }
  for (std::size_t axis = 0; count_ && axis < start_.size(); ++axis) {
    const auto count = (*count_)[axis];
    const auto sure_after = periodic_ >> axis & 1 ? halo_[axis] : 0;
    if (count > 0 && delivery.shape[axis] < halo_before(axis) + count + sure_after) {
      refuse(HETSTAGE_ERR_BOUNDS, "the box reaches past the end of axis ", axis,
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
  refuse(HETSTAGE_ERR_BOUNDS, "the array has shape ", to_string(out_shape),
         ". Give it the box's shape, ", to_string(roomy), ".");
}

void Query::fill(const Array& out, const client::GetResult& reading) const {
  const wire::GetReply& delivery = reading.delivery();
  const Dtype& staged = dtype(delivery);
  if (!form_.soa && (out.planes.size() > 1 || out.planes.front().field != form_.field)) {
    refuse(HETSTAGE_ERR_ARGUMENT, "the array's `field` is not the one that was read.");
  }
  const Dims offset = offset_in(out.shape, delivery.shape);
  std::vector<kernels::Target> targets;
  const auto add = [&](const Plane& plane, const Dtype& format) {
    check_dtype(*plane.dtype, format);
    const auto& [data, strides] = plane.elements;
    targets.push_back({data + dot(offset, strides), strides});
  };
  if (!form_.soa) {
    add(out.planes.front(), staged);
  } else {
    for (const Plane* plane : in_record_order(out, staged))
      add(*plane, staged.format(plane->field));
  }
  reading.copy_to(targets, out.transfer.get());
}

}  // namespace hetstage::capi
