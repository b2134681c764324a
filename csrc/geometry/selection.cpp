#include "geometry/selection.hpp"

#include <cstdlib>

namespace hetstage {
namespace {

using Kind = IndexItem::Kind;

constexpr std::size_t max_windows = 1 << 16;

bool takes_axis(const IndexItem& item) {
  return item.kind == Kind::slice || item.kind == Kind::integer;
}

void check_item(const IndexItem& item) {
  const auto too_large = [](std::int64_t value) {
    return value < -max_extent || value > max_extent;
  };
  if (item.kind > Kind::new_axis || item.step == 0 || too_large(item.step) ||
      too_large(item.start.value_or(0)) || too_large(item.stop.value_or(0))) {
    throw std::invalid_argument("a slice's step cannot be zero, nor an index above 2**60");
  }
}

/// The items with the ellipsis, written or implied, replaced by whole slices.
std::vector<IndexItem> expand(std::vector<IndexItem> items, std::size_t ndim) {
  std::ranges::for_each(items, check_item);
  const auto indexed = static_cast<std::size_t>(std::ranges::count_if(items, takes_axis));
  if (indexed > ndim) {
    throw std::out_of_range("the box indexes " + std::to_string(indexed) +
                            " axes, but the array has " + std::to_string(ndim));
  }
  if (std::ranges::count(items, Kind::ellipsis, &IndexItem::kind) > 1) {
    throw std::out_of_range("a box can have only one ellipsis");
  }
  auto gap = std::ranges::find(items, Kind::ellipsis, &IndexItem::kind);
  if (gap != items.end()) gap = items.erase(gap);
  items.insert(gap, ndim - indexed, IndexItem{});
  return items;
}

void select(Hyperslab& hyperslab, std::size_t axis, const IndexItem& item, std::int64_t extent) {
  const auto from_start = [extent](std::int64_t index) {
    return index < 0 ? index + extent : index;
  };
  if (item.kind == Kind::integer) {
    hyperslab.first[axis] = from_start(item.start.value_or(0));
    if (hyperslab.first[axis] < 0 || hyperslab.first[axis] >= extent) {
      throw std::out_of_range("index " + std::to_string(item.start.value_or(0)) +
                              " is out of bounds for axis " + std::to_string(axis) + " of size " +
                              std::to_string(extent));
    }
    return;
  }
  const bool forward = item.step > 0;
  const std::int64_t low = forward ? 0 : -1;
  const std::int64_t high = extent + low;
  const auto clip = [&](std::optional<std::int64_t> bound, std::int64_t otherwise) {
    return bound ? std::clamp(from_start(*bound), low, high) : otherwise;
  };
  const auto start = clip(item.start, forward ? low : high);
  const auto stop = clip(item.stop, forward ? high : low);
  const auto length = std::max<std::int64_t>(forward ? stop - start : start - stop, 0);
  hyperslab.first[axis] = start;
  hyperslab.count[axis] = (length + std::abs(item.step) - 1) / std::abs(item.step);
  hyperslab.step[axis] = hyperslab.count[axis] > 1 ? item.step : 1;
}

Dims halo_widths(const Selection& selection, std::size_t ndim) {
  const Dims& halo = selection.halo;
  if ((halo.size() > 1 && halo.size() != ndim) ||
      std::ranges::any_of(halo, [](auto width) { return width < 0 || width > max_extent; })) {
    throw std::invalid_argument("halo " + to_string(halo) + " does not fit an array of " +
                                std::to_string(ndim) +
                                " dimensions. Give one width of 0 or more, or one for each axis");
  }
  return halo.size() > 1 ? halo : Dims(ndim, halo.empty() ? 0 : halo[0]);
}

/// 1 for each periodic axis, otherwise 0.
Dims periodic_flags(const Selection& selection, std::size_t ndim) {
  const auto count = static_cast<std::int64_t>(ndim);
  Dims flags(ndim, selection.all_periodic);
  for (const auto axis : selection.periodic) {
    if (axis < -count || axis >= count) {
      throw std::out_of_range("periodic names axis " + std::to_string(axis) +
                              ", but the array has " + std::to_string(ndim));
    }
    flags[axis < 0 ? axis + count : axis] = 1;
  }
  return flags;
}

void widen(Hyperslab& hyperslab, std::size_t axis, std::int64_t width, bool periodic,
           std::int64_t extent) {
  auto lo = hyperslab.first[axis] - width;
  auto hi = hyperslab.first[axis] + hyperslab.count[axis] + width;
  if (!periodic) {
    lo = std::max<std::int64_t>(lo, 0);
    hi = std::min(hi, extent);
  }
  hyperslab.first[axis] = lo;
  hyperslab.count[axis] = hi - lo;
}

/// Cuts `whole` where it passes an end of the array, and moves each part inside.
std::vector<Hyperslab> wrap(const Hyperslab& whole, const Dims& shape) {
  std::vector<Hyperslab> windows{whole};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (whole.step[axis] != 1) continue;
    const auto extent = shape[axis];
    std::vector<Hyperslab> parts;
    for (Hyperslab part : windows) {
      for (; part.at[axis] < whole.count[axis]; part.at[axis] += part.count[axis]) {
        part.first[axis] = ((whole.first[axis] + part.at[axis]) % extent + extent) % extent;
        part.count[axis] = std::min(whole.count[axis] - part.at[axis], extent - part.first[axis]);
        parts.push_back(part);
        if (parts.size() > max_windows) {
          throw std::invalid_argument(
              "the halo wraps into more than 65536 pieces. Make it narrower, or periodic on fewer "
              "axes");
        }
      }
    }
    windows = std::move(parts);
  }
  return windows;
}

}  // namespace

Dims Region::to_result(const Dims& values, std::int64_t on_new_axes) const {
  Dims result;
  for (const auto axis : axes) result.push_back(axis < 0 ? on_new_axes : values[axis]);
  return result;
}

Dims Region::array_order(const Dims& result_order) const {
  Dims order;
  for (std::int64_t axis = 0; axis < std::ssize(whole.count); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  for (const auto result_axis : result_order) {
    if (axes[result_axis] >= 0) order.push_back(axes[result_axis]);
  }
  return order;
}

Region resolve(const Selection& selection, const Dims& shape) {
  const auto ndim = shape.size();
  const Dims halo = halo_widths(selection, ndim);
  const Dims periodic = periodic_flags(selection, ndim);
  Region region{.whole = {Dims(ndim), Dims(ndim, 1), Dims(ndim, 1), Dims(ndim)}};
  std::size_t axis = 0;
  for (const auto& item : expand(selection.items, ndim)) {
    if (item.kind == Kind::new_axis) {
      region.axes.push_back(-1);
      continue;
    }
    select(region.whole, axis, item, shape[axis]);
    if (item.kind == Kind::slice) {
      region.axes.push_back(axis);
      if (halo[axis] > 0 && item.step != 1) {
        throw std::invalid_argument("a halo needs slices with a step of 1");
      }
      if (halo[axis] > 0 && region.whole.count[axis] > 0) {
        widen(region.whole, axis, halo[axis], periodic[axis], shape[axis]);
      }
    }
    ++axis;
  }
  if (!fits(region.whole.count)) throw std::invalid_argument("the box has over 2**60 elements");
  if (region.whole.volume() > 0) region.windows = wrap(region.whole, shape);
  return region;
}

std::optional<Region> resolve_unbounded(const Selection& selection, std::size_t ndim) {
  if (!selection.halo.empty()) return std::nullopt;
  Dims reach;
  for (const auto& item : expand(selection.items, ndim)) {
    if (!takes_axis(item)) continue;
    const auto start = item.start.value_or(0);
    const auto stop = item.kind == Kind::integer ? start + 1 : item.stop.value_or(-1);
    if (item.step < 0 || start < 0 || stop <= start) return std::nullopt;
    reach.push_back(stop);
  }
  if (!fits(reach)) return std::nullopt;
  return resolve(selection, reach);
}

std::string to_string(const Selection& selection) {
  const auto bound = [](std::optional<std::int64_t> value) {
    return value ? std::to_string(*value) : "";
  };
  std::string text;
  for (const auto& item : selection.items) {
    text += text.empty() ? "[" : ", ";
    text += item.kind == Kind::ellipsis ? "..." : item.kind == Kind::new_axis ? "None" : "";
    if (takes_axis(item)) text += bound(item.start);
    if (item.kind == Kind::slice) text.append(":").append(bound(item.stop));
    if (item.step != 1) text.append(":").append(bound(item.step));
  }
  return text.empty() ? text : text + "]";
}

}  // namespace hetstage
