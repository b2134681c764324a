#include "capi/blocks.hpp"

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

constexpr std::size_t max_attrs_bytes = 1 << 20;

/// Every reader of the step parses them, so they must be what Python would have written.
std::string check_attrs(std::string_view source, std::size_t ndim) {
  const auto check_size = [](std::string_view attrs) {
    if (attrs.size() <= max_attrs_bytes) return;
    refuse(HETSTAGE_ERR_ARGUMENT, "attrs take more than 1 MiB. Put large data as a variable.");
  };
  check_size(source);
  const Json attrs = Json::parse(source, "attrs");
  if (attrs.kind != Json::Kind::object) {
    refuse(HETSTAGE_ERR_ARGUMENT, "attrs is not a JSON object. Write it as {\"time\": 0.5}.");
  }
  for (const auto& key : attrs.keys) {
    if (is_name(key)) continue;
    refuse(HETSTAGE_ERR_ARGUMENT, in_quotes(excerpt(key)),
           " cannot be a key of attrs. Use 1 to 255 printable characters.");
  }
  const auto is_string = [](const Json& json) { return json.kind == Json::Kind::string; };
  const Json* dims = attrs.find("dims");
  if (dims && (dims->kind != Json::Kind::list || dims->items.size() != ndim ||
               !std::ranges::all_of(dims->items, is_string))) {
    refuse(HETSTAGE_ERR_ARGUMENT, "attrs[\"dims\"] is ", excerpt(dims->dump()), ". Give a list of ",
           ndim, " names, one an axis.");
  }
  std::string dumped = attrs.dump();
  check_size(dumped);
  return dumped;
}

/// Arrays of fields make packed records, as a dict of them does in Python.
const Dtype& element_dtype(const Array& block) {
  if (!block.has_fields()) return *block.planes.front().dtype;
  std::vector<Member> members;
  std::int64_t size_bytes = 0;
  for (const Plane& plane : block.planes) {
    members.push_back({plane.field, plane.dtype, size_bytes});
    size_bytes += plane.dtype->type.size_bytes;
  }
  return record_of(members, size_bytes);
}

}  // namespace

wire::Put describe_put(Subject& subject, const Array& block, const hetstage_placement* placement,
                       wire::WaitMode patience) {
  const auto& where = versioned(placement, "the placement");
  const auto ndim = block.shape.size();
  Box box = Box::whole(block.shape);
  std::optional<Dims> shape = block.shape;
  if (where.start && ndim > 0) {
    box.lo = counts(where.start, ndim, "start");
    for (std::size_t axis = 0; axis < ndim; ++axis) box.hi[axis] += box.lo[axis];
    subject.box = to_string(box);
    shape.reset();
  }
  if (where.global_shape) shape = counts(where.global_shape, ndim, "global_shape");
  if (shape && !Box::whole(*shape).contains(box)) {
    refuse(HETSTAGE_ERR_BOUNDS, "the box ", to_string(box), " is not inside the shape ",
           to_string(*shape), ". Check `start` and `global_shape`.");
  }
  return {.header = {subject.name, subject.step, element_dtype(block).type, shape},
          .box = box,
          .order = block.order,
          .attrs = where.attrs ? check_attrs(where.attrs, ndim) : "",
          .wait_mode = patience};
}

}  // namespace hetstage::capi
