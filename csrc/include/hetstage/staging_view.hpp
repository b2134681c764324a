#pragma once

// Part of Kokkos_StagingSpace.hpp: the memory space and its views. Nothing of Kokkos::Impl is used.

#include <algorithm>
#include <type_traits>

#include "staging_window.hpp"

namespace Kokkos {

/// The memory of a staging service. Its views hold no elements: `deep_copy` puts and gets them.
class StagingSpace {
 public:
  using memory_space = StagingSpace;
  using execution_space = DefaultHostExecutionSpace;
  using device_type = Device<execution_space, memory_space>;
  using size_type = std::size_t;

  static constexpr const char* name() { return "Staging"; }
};

}  // namespace Kokkos

namespace hetstage::detail {

/// Kokkos' own `deep_copy` leaves views alone whose `specialize` is not void.
template <class Data, class Layout>
struct StagingTraits : Kokkos::ViewTraits<Data, Layout, Kokkos::HostSpace> {
  using memory_space = Kokkos::StagingSpace;
  using device_type = memory_space::device_type;
  using specialize = Kokkos::StagingSpace;
};

using DefaultLayout = Kokkos::DefaultHostExecutionSpace::array_layout;

template <class Data, class Layout>
class StagingView : public StagingTraits<Data, Layout> {
  using Dense = Kokkos::View<Data, Kokkos::LayoutRight, Kokkos::HostSpace>;

 public:
  using traits = StagingTraits<Data, Layout>;
  using HostMirror = Kokkos::View<typename traits::non_const_data_type, Layout, Kokkos::HostSpace>;
  using host_mirror_type = HostMirror;

  StagingView() = default;

  /// The label is the variable's name.
  template <class... Extent, class = std::enable_if_t<(std::is_integral_v<Extent> && ...)>>
  explicit StagingView(const std::string& label, Extent... extents)
      : StagingView(label, Indices{static_cast<std::int64_t>(extents)...}, {}) {
    static_assert(sizeof...(Extent) == unsigned(traits::rank_dynamic) ||
                      sizeof...(Extent) == unsigned(traits::rank),
                  "a staging view takes a label, and then one extent for each * of its type");
  }

  StagingView(const std::string& label, const Layout& layout)
      : StagingView(label, Indices(layout.dimension, layout.dimension + traits::rank_dynamic),
                    strides_of(layout)) {}

  explicit StagingView(Window window) : window_(std::move(window)) {}

  std::string label() const { return window_ ? window_.variable().label : ""; }
  std::size_t extent(unsigned axis) const {
    return axis < unsigned(traits::rank) ? window_.extent(axis) : 1;
  }
  int extent_int(unsigned axis) const { return static_cast<int>(extent(axis)); }
  std::size_t size() const {
    std::size_t size = 1;
    for (unsigned axis = 0; axis != traits::rank; ++axis) size *= extent(axis);
    return size;
  }

  const Window& impl_window() const { return window_; }

 private:
  StagingView(const std::string& label, Indices extents, const Indices& strides) {
    Variable variable;
    variable.label = variable.name = label;
    extents.resize(traits::rank_dynamic);
    while (extents.size() != traits::rank) extents.push_back(Dense::static_extent(extents.size()));
    variable.order.resize(extents.size());
    std::iota(variable.order.begin(), variable.order.end(), 0);
    if (std::is_same_v<Layout, Kokkos::LayoutLeft>) {
      std::reverse(variable.order.begin(), variable.order.end());
    } else if (!strides.empty()) {
      std::stable_sort(variable.order.begin(), variable.order.end(),
                       [&](auto a, auto b) { return strides[a] > strides[b]; });
    }
    window_ = Window(std::move(variable));
    window_.set(&Variable::extents, std::move(extents), 0);
  }

  static Indices strides_of([[maybe_unused]] const Layout& layout) {
    Indices strides;
    if constexpr (std::is_same_v<Layout, Kokkos::LayoutStride>) {
      strides.assign(layout.stride, layout.stride + traits::rank);
    }
    return strides;
  }

  Window window_;
};

template <class View>
inline constexpr bool is_staging =
    std::is_same_v<typename View::memory_space, Kokkos::StagingSpace>;

template <class Value, int rank>
struct WithRank : WithRank<Value*, rank - 1> {};
template <class Value>
struct WithRank<Value, 0> {
  using type = Value;
};

/// `range` is an index, a pair of a begin and an end, or Kokkos::ALL.
template <class Range>
Window::Cut cut_of([[maybe_unused]] const Range& range, [[maybe_unused]] std::int64_t extent) {
  Window::Cut cut{0, extent, false};
  if constexpr (std::is_integral_v<Range>) {
    cut = {static_cast<std::int64_t>(range), static_cast<std::int64_t>(range) + 1, true};
  } else if constexpr (!std::is_same_v<Range, std::decay_t<decltype(Kokkos::ALL)>>) {
    cut = {static_cast<std::int64_t>(range.first), static_cast<std::int64_t>(range.second), false};
  }
  return cut;
}

template <class View, class... Range>
auto subview_of(const View& view, const Range&... ranges) {
  static_assert(sizeof...(Range) == unsigned(View::rank), "subview takes one range for each axis");
  constexpr int rank = (0 + ... + !std::is_integral_v<Range>);
  using Data = typename WithRank<typename View::value_type, rank>::type;
  std::vector<Window::Cut> cuts;
  (cuts.push_back(cut_of(ranges, view.extent(cuts.size()))), ...);
  return Kokkos::View<Data, Kokkos::LayoutStride, Kokkos::StagingSpace>(
      view.impl_window().cut(cuts));
}

}  // namespace hetstage::detail

namespace Kokkos {

// With and without a layout. Memory traits may follow, and mean nothing here.

template <class Data, class... Rest>
struct ViewTraits<Data, StagingSpace, Rest...>
    : hetstage::detail::StagingTraits<Data, hetstage::detail::DefaultLayout> {};

template <class Data, class Layout, class... Rest>
struct ViewTraits<Data, Layout, StagingSpace, Rest...>
    : hetstage::detail::StagingTraits<Data, Layout> {};

template <class Data, class... Rest>
class View<Data, StagingSpace, Rest...>
    : public hetstage::detail::StagingView<Data, hetstage::detail::DefaultLayout> {
 public:
  using hetstage::detail::StagingView<Data, hetstage::detail::DefaultLayout>::StagingView;
};

template <class Data, class Layout, class... Rest>
class View<Data, Layout, StagingSpace, Rest...>
    : public hetstage::detail::StagingView<Data, Layout> {
 public:
  using hetstage::detail::StagingView<Data, Layout>::StagingView;
};

/// A part of a staging view's box. It follows that view's version and bounds.
template <class Data, class... Rest, class... Range>
auto subview(const View<Data, StagingSpace, Rest...>& view, Range... ranges) {
  return hetstage::detail::subview_of(view, ranges...);
}

// nvcc would take StagingSpace for the layout.
template <class Data, class Layout, class... Rest, class... Range,
          class = std::enable_if_t<!std::is_same_v<Layout, StagingSpace>>>
auto subview(const View<Data, Layout, StagingSpace, Rest...>& view, Range... ranges) {
  return hetstage::detail::subview_of(view, ranges...);
}

}  // namespace Kokkos
