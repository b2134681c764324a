#pragma once

// A Kokkos memory space whose views are boxes of hetstage's staged arrays. The calls are those of
// "Design and Performance of Kokkos Staging Space toward Scalable Resilient Application Couplings",
// and some more. It takes C++17 and libhetstage; the manual is docs/kokkos.md.
//
// Failures throw Kokkos::Staging::Error. Threads may copy at once, but a staging view's settings
// are shared with its copies and subviews, and must not change while another thread uses any of
// them.

#include "hetstage/staging_copy.hpp"

namespace hetstage::detail {

template <class View, class... Index>
void set_indices(const View& view, Indices Variable::* which, std::int64_t least,
                 Index... indices) {
  static_assert(is_staging<View>, "only a view in Kokkos::StagingSpace has bounds");
  static_assert(sizeof...(Index) == unsigned(View::rank) && (std::is_integral_v<Index> && ...),
                "give one integer for each axis of the view");
  view.impl_window().set(which, {static_cast<std::int64_t>(indices)...}, least);
}

template <class View>
Variable& variable_of(const View& view) {
  static_assert(is_staging<View>, "this call takes a view in Kokkos::StagingSpace");
  return view.impl_window().variable();
}

template <class To, class From>
using IfStaged = std::enable_if_t<is_staging<To> || is_staging<From>>;

}  // namespace hetstage::detail

namespace Kokkos::Staging {

/// Connects, after `Kokkos::initialize`. The arguments are those of `hetstage_connect`: a task of a
/// workflow needs none.
inline void initialize(const std::string& address = "",
                       const hetstage_connect_options* options = nullptr, double timeout = 10) {
  hetstage::detail::Session::get().open(address.empty() ? nullptr : address.c_str(), options,
                                        timeout);
}

/// Completes all copies, and disconnects. `Kokkos::finalize` does so too. As it cannot throw, it
/// exits with status 1 if a put has failed.
inline void finalize() { hetstage::detail::Session::get().close(); }

inline bool is_initialized() { return hetstage::detail::Session::get().is_open(); }

/// The connection, for the calls of hetstage.h. Do not close it.
inline hetstage_stage* stage() { return hetstage::detail::Session::get().stage(); }

/// Waits for all non-blocking puts and gets, and throws the first of their failures.
inline void fence() { hetstage::detail::Session::get().finish_all(); }

/// The step that the view's copies put or get. The default is 0.
template <class View>
void set_version(const View& view, std::int64_t version) {
  auto& variable = hetstage::detail::variable_of(view);
  variable.version = version;
  variable.has_version = true;
}

template <class View>
std::int64_t version(const View& view) {
  return hetstage::detail::variable_of(view).version;
}

/// The indices of the box's first element in the whole array. The default is the origin.
template <class View, class... Index>
void set_lower_bound(const View& view, Index... indices) {
  hetstage::detail::set_indices(view, &hetstage::detail::Variable::lower, 0, indices...);
}

/// The indices of the box's last element. Until they are set, the box has the staging view's
/// extents.
template <class View, class... Index>
void set_upper_bound(const View& view, Index... indices) {
  hetstage::detail::set_indices(view, &hetstage::detail::Variable::upper, -1, indices...);
}

/// The extents of the whole array. With them, a version is complete as soon as its blocks cover it,
/// and not only when all writers have moved on.
template <class View, class... Index>
void set_global_shape(const View& view, Index... extents) {
  hetstage::detail::set_indices(view, &hetstage::detail::Variable::global_shape, 0, extents...);
}

/// How long the view's calls wait for data or for room. By default there is no limit.
template <class View>
void set_timeout(const View& view, double seconds) {
  hetstage::detail::variable_of(view).timeout = seconds;
}

/// Makes `view` stand for the variable of `other`, whatever its own label. It keeps its own
/// version, bounds and layout. Views with the same label need no binding.
template <class View, class Other>
void view_bind_layout(const View& view, const Other& other) {
  static_assert(
      unsigned(View::rank) == unsigned(Other::rank) &&
          std::is_same_v<typename View::const_value_type, typename Other::const_value_type>,
      "bound views must have the same rank and value type");
  hetstage::detail::variable_of(view).name = hetstage::detail::variable_of(other).name;
}

/// Releases the views' version, and sets it to the next that is complete in all of them; or to the
/// first, if none has been set. False when the writers have ended.
template <class View, class... Other>
bool next_version(const View& view, const Other&... others) {
  using hetstage::detail::variable_of;
  const auto& first = variable_of(view);
  const char* const names[] = {first.name.c_str(), variable_of(others).name.c_str()...};
  std::int64_t step = first.has_version ? first.version : -1;
  const auto status =
      hetstage_next_step(stage(), names, 1 + sizeof...(Other), 0, first.timeout, &step);
  if (hetstage::detail::checked(status) == HETSTAGE_END) return false;
  (set_version(view, step), ..., set_version(others, step));
  return true;
}

/// Sets the views' version to the newest that is complete in all of them, which is held until the
/// next call. False if there is none. It waits for no writer.
template <class View, class... Other>
bool latest_version(const View& view, const Other&... others) {
  using hetstage::detail::variable_of;
  const char* const names[] = {variable_of(view).name.c_str(), variable_of(others).name.c_str()...};
  std::int64_t step = -1;
  hetstage::detail::checked(hetstage_latest_of(stage(), names, 1 + sizeof...(Other), &step));
  if (step < 0) return false;
  (set_version(view, step), ..., set_version(others, step));
  return true;
}

/// Opens a step: of the views' variables, or with no views of all. Until its end, their puts go to
/// that step, and take effect together or not at all.
template <class... View>
void begin_step(std::int64_t step, const View&... views) {
  using namespace hetstage::detail;
  Session::get().begin_step(step, {variable_of(views).name.c_str()...});
}

/// Waits for the open step's non-blocking puts, shows readers all its puts, and closes it for this
/// rank. If it throws, the step has been taken back.
inline void end_step() { hetstage::detail::Session::get().end_step(); }

/// Takes back the open step's puts, also those that are under way.
inline void abort_step() { hetstage::detail::Session::get().abort_step(); }

/// Begins a step, and ends it with the scope; or aborts it, if an exception leaves the scope.
class StepGuard {
 public:
  template <class... View>
  explicit StepGuard(std::int64_t step, const View&... views) {
    begin_step(step, views...);
  }

  StepGuard(const StepGuard&) = delete;
  StepGuard& operator=(const StepGuard&) = delete;

  /// Throws as `end_step` does, but never while another exception is leaving the scope.
  ~StepGuard() noexcept(false) {
    if (std::uncaught_exceptions() == exceptions_) {
      end_step();
      return;
    }
    try {
      abort_step();
    } catch (const Error&) {  // A service that is gone has taken the puts back too.
    }
  }

 private:
  const int exceptions_ = std::uncaught_exceptions();
};

/// Releases the view's version and all earlier ones, for this rank.
template <class View>
void release(const View& view) {
  const auto& variable = hetstage::detail::variable_of(view);
  hetstage::detail::checked(hetstage_release(stage(), variable.name.c_str(), variable.version));
}

/// Starts a get, behind the work that is in `space`. Leave `to` alone until `Staging::fence`.
template <class Space, class To, class From>
void get_async(const Space& space, const To& to, const From& from) {
  using namespace hetstage::detail;
  static_assert(is_staging<From>, "get_async takes an execution space, a view and a staging view");
  check_types<To, From>();
  Exchange(from.impl_window(), to).start_get(space_for<To>(space), std::make_shared<To>(to));
}

/// Like `deep_copy(space, to, from)` between two views that `space` can reach, but with the tiled
/// kernels. It needs no connection.
template <class Space, class To, class From>
void reorganize(const Space& space, const To& to, const From& from) {
  using namespace hetstage::detail;
  static_assert(SpaceAccessibility<Space, typename To::memory_space>::accessible &&
                    SpaceAccessibility<Space, typename From::memory_space>::accessible,
                "reorganize takes an execution space that can reach both views");
  check_types<To, From>();
  const Elements target(to), source(from);
  if (target.shape != source.shape) {
    throw Error(HETSTAGE_ERR_BOUNDS, sentence("reorganize: the views have extents ", target.shape,
                                              " and ", source.shape, ". Make them agree."));
  }
  const auto distance =
      reinterpret_cast<std::intptr_t>(target.data) - reinterpret_cast<std::intptr_t>(source.data);
  if (target.size_bytes() > 0 && distance < source.span_bytes() &&
      -distance < target.span_bytes()) {
    throw Error(HETSTAGE_ERR_ARGUMENT, "reorganize: the views overlap. Give each its own memory.");
  }
  copy_elements(space, target, source);
}

}  // namespace Kokkos::Staging

namespace Kokkos {

/// A put or a get. It waits for all of Kokkos' work first, and is complete when it returns.
template <class ToData, class... ToRest, class FromData, class... FromRest>
hetstage::detail::IfStaged<View<ToData, ToRest...>, View<FromData, FromRest...>> deep_copy(
    const View<ToData, ToRest...>& to, const View<FromData, FromRest...>& from) {
  using namespace hetstage::detail;
  using To = View<ToData, ToRest...>;
  using From = View<FromData, FromRest...>;
  check_types<To, From>();
  Kokkos::fence();
  if constexpr (is_staging<To>) {
    Exchange(to.impl_window(), from).put(typename From::execution_space());
  } else {
    Exchange(from.impl_window(), to).get(typename To::execution_space());
  }
}

/// The same in the order of one execution space instance: its later kernels may overwrite what was
/// put, and see what was got. A put waits neither for room nor for the device, and is complete
/// after `Staging::fence`. A get waits for its data; `Staging::get_async` does not.
template <class Space, class ToData, class... ToRest, class FromData, class... FromRest>
hetstage::detail::IfStaged<View<ToData, ToRest...>, View<FromData, FromRest...>> deep_copy(
    const Space& space, const View<ToData, ToRest...>& to,
    const View<FromData, FromRest...>& from) {
  using namespace hetstage::detail;
  using To = View<ToData, ToRest...>;
  using From = View<FromData, FromRest...>;
  static_assert(is_execution_space<Space>::value,
                "the first of three arguments is an execution space");
  check_types<To, From>();
  if constexpr (is_staging<To>) {
    Exchange(to.impl_window(), from).start_put(space_for<From>(space));
  } else {
    Exchange(from.impl_window(), to).get(space_for<To>(space));
  }
}

}  // namespace Kokkos
