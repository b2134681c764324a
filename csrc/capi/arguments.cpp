#include "capi/arguments.hpp"

#include <charconv>

#include "geometry/decompose.hpp"

namespace hetstage::capi {

void check_version(std::uint32_t version, const char* what) {
  if (version >= 1 && version <= HETSTAGE_ABI) return;
  refuse(HETSTAGE_ERR_ARGUMENT, what, " has version ", version, ", and this library knows up to ",
         HETSTAGE_ABI, ". Set it to HETSTAGE_ABI, and run with a library as new as the header.");
}

std::string check_name(const char* name, const char* what) {
  if (name && is_name(name)) return name;
  refuse(HETSTAGE_ERR_ARGUMENT, name ? in_quotes(excerpt(name)) : "NULL", " cannot name ", what,
         ". Use 1 to 255 printable characters, in UTF-8.");
}

std::int64_t check_count(std::int64_t value, const char* what) {
  if (value >= 0 && value <= max_extent) return value;
  refuse(HETSTAGE_ERR_ARGUMENT, what, " is ", value, ". Use an integer from 0 to 2**60.");
}

std::size_t check_ndim(std::int32_t ndim) {
  static_assert(HETSTAGE_MAX_DIMS == max_dims);
  if (ndim >= 0 && ndim <= HETSTAGE_MAX_DIMS) return ndim;
  refuse(HETSTAGE_ERR_BOUNDS, "ndim is ", ndim, ". An array has 0 to ", max_dims, " dimensions.");
}

void check_flags(std::uint32_t flags, std::uint32_t known) {
  if ((flags & ~known) == 0) return;
  refuse(HETSTAGE_ERR_ARGUMENT, "flag ", flags & ~known, " is unknown to this call. Use those ",
         "that the header names, and a library as new as it.");
}

void check_step(Subject& subject, const char* name, std::int64_t step) {
  subject.name = check_name(name);
  subject.step = check_count(step, "step");
}

Dims counts(const std::int64_t* values, std::size_t ndim, const char* what) {
  Dims dims;
  while (dims.size() < ndim) dims.push_back(given(values, what)[dims.size()]);
  if (std::ranges::all_of(dims, [](auto value) { return value >= 0 && value <= max_extent; })) {
    return dims;
  }
  refuse(HETSTAGE_ERR_BOUNDS, what, " is ", to_string(dims), ". Use integers from 0 to 2**60.");
}

client::Wait wait_for(double timeout) {
  if (!(timeout >= 0)) {
    refuse(HETSTAGE_ERR_ARGUMENT, "timeout is ", timeout,
           ". Use seconds, 0 to poll, or HETSTAGE_FOREVER.");
  }
  return timeout >= HETSTAGE_FOREVER ? client::Wait{} : client::Wait::for_seconds(timeout);
}

Layout parse_layout(const char* layout) {
  const std::string_view name = layout ? layout : "C";
  if (name == "C" || name == "c") return {};
  if (name == "F" || name == "f") return {.fortran = true};
  const auto axes = parse_counts(name);
  if (axes && !axes->empty() && is_order(*axes, axes->size())) return {.axes = *axes};
  refuse(HETSTAGE_ERR_ARGUMENT, "layout ", in_quotes(excerpt(name)), " is not a memory order. ",
         "Use \"C\", \"F\", or the axes from slowest to fastest, such as \"2,0,1\".");
}

std::optional<std::int64_t> take_count(std::string_view& text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || text.starts_with('-')) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

std::optional<Dims> parse_counts(std::string_view text) {
  for (Dims values;;) {
    text.remove_prefix(std::min(text.find_first_not_of(", "), text.size()));
    if (text.empty()) return values;
    const auto value = take_count(text);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
}

}  // namespace hetstage::capi

using namespace hetstage::capi;

hetstage_status hetstage_decompose(int32_t ndim, const int64_t* shape, int64_t parts, int64_t index,
                                   int64_t* start, int64_t* count) {
  return guarded("decompose", [&](Subject&) {
    const auto whole = counts(shape, check_ndim(ndim), "shape");
    if (check_count(index, "index") >= check_count(parts, "parts")) {
      refuse(HETSTAGE_ERR_ARGUMENT, "there is no part ", index, " of ", parts,
             ". Count them from 0, as ranks are.");
    }
    const auto box = hetstage::decompose(whole, parts, index);
    if (ndim > 0) given(start, "start"), given(count, "count");
    std::ranges::copy(box.lo, start);
    std::ranges::copy(box.shape(), count);
  });
}
