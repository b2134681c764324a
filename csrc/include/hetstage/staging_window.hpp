#pragma once

// Part of Kokkos_StagingSpace.hpp: which elements of which variable a staging view stands for.

#include <numeric>
#include <sstream>
#include <type_traits>
#include <vector>

#include "staging_session.hpp"

namespace hetstage::detail {

/// One integer for each axis.
using Indices = std::vector<std::int64_t>;

inline std::string joined(const Indices& indices, const char* separator) {
  std::ostringstream text;
  for (const auto& index : indices) text << (&index == indices.data() ? "" : separator) << index;
  return text.str();
}

template <class... Part>
std::string sentence(const Part&... parts) {
  std::ostringstream text;
  const auto add = [&](const auto& part) {
    if constexpr (std::is_same_v<decltype(part), const Indices&>) {
      text << '(' << joined(part, ", ") << ')';
    } else {
      text << part;
    }
  };
  (add(parts), ...);
  return text.str();
}

/// What a staging view shares with its copies and subviews.
struct Variable {
  std::string label;
  std::string name;
  Indices extents;
  Indices order;  ///< The layout in which its puts are stored, slowest axis first.
  std::int64_t version = 0;
  bool has_version = false;
  Indices lower, upper, global_shape;  ///< Empty until they are set.
  double timeout = HETSTAGE_FOREVER;

  template <class... Part>
  [[noreturn]] void refuse(const Part&... cause) const {
    throw Error(HETSTAGE_ERR_BOUNDS, sentence('\'', name, "' version ", version, ": ", cause...));
  }

  /// The extents of the box between the bounds.
  Indices box_extents() const {
    if (upper.empty()) return extents;
    Indices box = upper;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      box[axis] += 1 - (lower.empty() ? 0 : lower[axis]);
      if (box[axis] >= 0) continue;
      refuse("the upper bound ", upper, " is below the lower bound ", lower,
             ". Both are inclusive.");
    }
    return box;
  }
};

/// A box of a variable's array, on that array's axes.
struct Region {
  Indices start, count;
  Indices axes;  ///< For each axis of the view, the axis of the array that it runs along.
};

/// The box between a variable's bounds, or for a subview a part of that.
class Window {
 public:
  /// What a subview takes of one axis. An index drops the axis.
  struct Cut {
    std::int64_t begin, end;
    bool is_index;
  };

  Window() = default;
  explicit Window(Variable variable) : variable_(std::make_shared<Variable>(std::move(variable))) {}

  explicit operator bool() const { return variable_ != nullptr; }

  Variable& variable() const {
    if (variable_) return *variable_;
    throw Error(HETSTAGE_ERR_ARGUMENT, "the staging view has no label. Construct it with one.");
  }

  /// Sets a bound or the global shape, none of whose entries may be below `least`.
  void set(Indices Variable::* which, Indices values, std::int64_t least) const {
    if (part_) variable().refuse("a subview has no bounds of its own. Set those of its parent.");
    for (const auto value : values) {
      if (value >= least && value <= std::int64_t{1} << 60) continue;
      variable().refuse(values, " is out of range. Give indices from 0 to 2**60.");
    }
    variable().*which = std::move(values);
  }

  std::int64_t extent(std::size_t axis) const {
    if (!variable_) return 0;
    return part_ ? part_->count[part_->axes[axis]] : variable_->extents[axis];
  }

  Window cut(const std::vector<Cut>& cuts) const {
    const Region whole = part_ ? *part_ : at_origin(variable().extents);
    Region part{whole.start, whole.count, {}};
    for (std::size_t number = 0; number < cuts.size(); ++number) {
      const auto [begin, end, is_index] = cuts[number];
      const auto axis = whole.axes[number];
      if (begin < 0 || end < begin || end > whole.count[axis]) {
        variable().refuse("the subview takes [", begin, ", ", end, ") of an axis of ",
                          whole.count[axis], ". Keep within it.");
      }
      part.start[axis] += begin;
      part.count[axis] = end - begin;
      if (!is_index) part.axes.push_back(axis);
    }
    Window window = *this;
    window.part_ = std::make_shared<const Region>(std::move(part));
    return window;
  }

  /// Throws unless a view with these extents fills the region.
  Region region(const Indices& view_extents) const {
    const Variable& whole = variable();
    const Indices box = whole.box_extents();
    if (part_ && box != whole.extents) {
      whole.refuse("the bounds enclose ", box, ", but the subview is of a view of ", whole.extents,
                   ". Make them agree.");
    }
    Region region = part_ ? *part_ : at_origin(box);
    for (std::size_t axis = 0; axis < whole.lower.size(); ++axis)
      region.start[axis] += whole.lower[axis];
    Indices expected;
    for (const auto axis : region.axes) expected.push_back(region.count[axis]);
    if (expected != view_extents) {
      whole.refuse("the view has extents ", view_extents, ", but the staging view's box has ",
                   expected, ". Make them agree; upper bounds are inclusive.");
    }
    return region;
  }

 private:
  static Region at_origin(const Indices& extents) {
    Region region{Indices(extents.size()), extents, Indices(extents.size())};
    std::iota(region.axes.begin(), region.axes.end(), 0);
    return region;
  }

  std::shared_ptr<Variable> variable_;
  std::shared_ptr<const Region> part_;  ///< Relative to the lower bound.
};

}  // namespace hetstage::detail
