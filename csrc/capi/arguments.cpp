#include "capi/arguments.hpp"

#include "client/frontend/block.hpp"

namespace hetstage::capi {

static_assert(HETSTAGE_FOREVER == forever && HETSTAGE_MAX_DIMS == max_dims);

void check_version(std::uint32_t version, const char* what) {
  if (version >= 1 && version <= HETSTAGE_ABI) return;
  refuse(BadArgument::value, what, " has version ", version, ", and this library knows up to ",
         HETSTAGE_ABI, ". Set it to HETSTAGE_ABI, and run with a library as new as the header.");
}

std::string_view non_null_name(const char* name, const char* what) {
  if (!name) refuse(BadArgument::value, "NULL cannot name ", what, ". Give a string.");
  return name;
}

std::string_view name_of(const char* name, const char* what) {
  return check_name(non_null_name(name, what), what);
}

void set_subject(Subject& subject, const char* name, std::int64_t step) {
  subject.name = name_of(name);
  subject.step = check_count(step, "step");
}

std::size_t check_ndim(std::int32_t ndim) {
  if (ndim >= 0 && ndim <= HETSTAGE_MAX_DIMS) return ndim;
  refuse(BadArgument::bounds, "ndim is ", ndim, ". An array has 0 to ", max_dims, " dimensions.");
}

void check_flags(std::uint32_t flags, std::uint32_t known) {
  if ((flags & ~known) == 0) return;
  refuse(BadArgument::value, "flag ", flags & ~known, " is unknown to this call. Use those ",
         "that the header names, and a library as new as it.");
}

Dims counts(const std::int64_t* values, std::size_t ndim, const char* what) {
  Dims dims;
  while (dims.size() < ndim) dims.push_back(given(values, what)[dims.size()]);
  if (std::ranges::all_of(dims, is_count)) return dims;
  refuse(BadArgument::bounds, what, " is ", to_string(dims), ". Use integers from 0 to 2**60.");
}

Layout parse_layout(const char* layout) {
  const std::string_view name = layout ? layout : "C";
  if (name == "C" || name == "c") return {};
  if (name == "F" || name == "f") return {.fortran = true};
  const auto axes = parse_counts(name);
  if (axes && !axes->empty() && is_order(*axes, axes->size())) return {.axes = *axes};
  refuse(BadArgument::value, "layout ", in_quotes(excerpt(name)), " is not a memory order. ",
         "Use \"C\", \"F\", or the axes from slowest to fastest, such as \"2,0,1\".");
}

}  // namespace hetstage::capi

using namespace hetstage::capi;

hetstage_status hetstage_decompose(int32_t ndim, const int64_t* shape, int64_t parts, int64_t index,
                                   int64_t* start, int64_t* count) {
  return guarded("decompose", [&](Subject&) {
    const auto box = part_of(counts(shape, check_ndim(ndim), "shape"), parts, index);
    if (ndim > 0) given(start, "start"), given(count, "count");
    std::ranges::copy(box.lo, start);
    std::ranges::copy(box.shape(), count);
  });
}
