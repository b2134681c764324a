#pragma once

// Part of Kokkos_StagingSpace.hpp: copies between views as calls of the C API.

#include <complex>

#include "staging_view.hpp"
#include "tiles.hpp"

namespace Kokkos::Staging {

/// The dtype that elements are staged as. Specialize it for a struct whose members readers should
/// see, with what `hetstage_dtype_record` makes; otherwise they see its bytes.
template <class Value>
struct DType {
  static std::string text() {
    static_assert(std::is_trivially_copyable_v<Value>,
                  "staged elements must be trivially copyable");
    const char* const kind = std::is_same_v<Value, bool>       ? "b"
                             : std::is_floating_point_v<Value> ? "f"
                             : !std::is_integral_v<Value>      ? "V"
                             : std::is_signed_v<Value>         ? "i"
                                                               : "u";
    return std::string(kind).append(std::to_string(sizeof(Value)));
  }
};

template <class Real>
struct DType<std::complex<Real>> {
  static std::string text() { return hetstage::detail::sentence('c', 2 * sizeof(Real)); }
};

template <class Real>
struct DType<complex<Real>> : DType<std::complex<Real>> {};

}  // namespace Kokkos::Staging

namespace hetstage::detail {

/// The vendor's stream behind an execution space; null for a host's.
template <class Space>
void* stream_of(const Space&) {
  static_assert(is_host<Space>,
                "Kokkos::StagingSpace knows host and CUDA spaces: use a host mirror");
  return nullptr;
}

#ifdef KOKKOS_ENABLE_CUDA
inline void* stream_of(const Kokkos::Cuda& space) { return space.cuda_stream(); }
#endif

template <class To, class From>
constexpr void check_types() {
  static_assert(!is_staging<To> || !is_staging<From>, "one of the views must hold elements");
  static_assert(unsigned(To::rank) == unsigned(From::rank), "the views must have the same rank");
  static_assert(std::is_same_v<typename To::value_type, typename From::non_const_value_type>,
                "the views must have the same value type, as nothing is cast, and the target's "
                "must not be const");
}

/// The elements of an ordinary view.
struct Elements {
  void* data;
  std::int64_t element_bytes;
  std::string dtype;
  Indices shape, strides;

  template <class View>
  explicit Elements(const View& view)
      : data(const_cast<typename View::non_const_value_type*>(view.data())),
        element_bytes(sizeof(typename View::value_type)),
        dtype(Kokkos::Staging::DType<typename View::non_const_value_type>::text()) {
    std::int64_t all_strides[9] = {};
    view.stride(all_strides);
    for (unsigned axis = 0; axis != View::rank; ++axis) {
      shape.push_back(view.extent(axis));
      strides.push_back(all_strides[axis] * element_bytes);
    }
  }

  std::int64_t size_bytes() const {
    return std::accumulate(shape.begin(), shape.end(), element_bytes, std::multiplies<>());
  }

  /// The range of addresses that the elements span. There must be at least one element.
  std::int64_t span_bytes() const {
    std::int64_t bytes = element_bytes;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      bytes += (shape[axis] - 1) * strides[axis];
    return bytes;
  }

  /// Puts the elements on a region's axes, which include those that a subview has dropped.
  void widen(const Region& region) {
    Indices wide(region.count.size());
    for (std::size_t axis = 0; axis < strides.size(); ++axis)
      wide[region.axes[axis]] = strides[axis];
    strides = std::move(wide);
    shape = region.count;
  }

  /// A dense array of the same shape, at another address.
  Elements packed(void* address, const Indices& order) const {
    Elements result = *this;
    result.data = address;
    std::int64_t stride = element_bytes;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++])
      result.strides[*axis] = stride;
    return result;
  }
};

/// Queues a copy between elements of one shape and size.
template <class Space>
void copy_elements(const Space& space, const Elements& to, const Elements& from) {
  if (to.size_bytes() == 0) return;
  const bool one_run = to.strides == from.strides && to.span_bytes() == to.size_bytes();
  copy_tiles(space, {to.data, from.data, one_run ? 0 : static_cast<int>(to.shape.size()),
                     to.shape.data(), to.strides.data(), from.strides.data(),
                     one_run ? to.size_bytes() : to.element_bytes});
}

/// One put or get, of the version and the bounds that its staging view has at present.
class Exchange {
 public:
  template <class View>
  Exchange(const Window& window, const View& view)
      : variable_(window.variable()), elements_(view), region_(window.region(elements_.shape)) {
    elements_.widen(region_);
    session_.finish_puts(variable_.name);
  }

  template <class Space>
  void put(const Space& space) {
    const auto block = stored(space, true);
    const auto where = placement();
    checked(hetstage_put(session_.stage(), name(), version_to_put(), &block, &where,
                         variable_.timeout));
  }

  /// The view is read in the order of `space`'s work, as by any kernel, and never later.
  template <class Space>
  void start_put(const Space& space) {
    const auto where = placement();
    if (is_host<Space>) {  // A put that finds room at once takes no longer than a snapshot.
      const auto block = stored(space, true);
      const auto status =
          hetstage_put(session_.stage(), name(), version_to_put(), &block, &where, 0);
      if (status != HETSTAGE_ERR_TIMEOUT) return void(checked(status));
    }
    const auto snapshot =
        session_.snapshot<typename Space::memory_space>(variable_.name, elements_.size_bytes());
    const Elements source =
        std::exchange(elements_, elements_.packed(snapshot.data, variable_.order));
    copy_elements(space, elements_, source);
    const auto block = stored(space, false);
    hetstage_request* request = nullptr;
    checked(hetstage_put_async(session_.stage(), name(), version_to_put(), &block, &where,
                               variable_.timeout, &request));
    session_.add(request, variable_.name, snapshot.owner);
  }

  template <class Space>
  void get(const Space& space) {
    const auto out = array(space, true);
    const auto what = selection();
    checked(
        hetstage_get(session_.stage(), name(), variable_.version, &out, &what, variable_.timeout));
  }

  template <class Space>
  void start_get(const Space& space, std::shared_ptr<void> view) {
    const auto out = array(space, false);
    const auto what = selection();
    hetstage_request* request = nullptr;
    checked(hetstage_get_async(session_.stage(), name(), variable_.version, &out, &what,
                               variable_.timeout, &request));
    session_.add(request, "", std::move(view));
  }

 private:
  template <class Space>
  static const char* run_kernel(const hetstage_copy* copy, void* context) {
    static thread_local std::string failure;
    try {
      const Space& space = *static_cast<const Space*>(context);
      copy_tiles(space, {copy->to, copy->from, copy->ndim, copy->shape, copy->to_strides_bytes,
                         copy->from_strides_bytes, copy->element_bytes});
      space.fence();
    } catch (const std::exception& error) {
      return (failure = error.what()).c_str();
    }
    return nullptr;
  }

  /// Only a copy that this thread waits for may call Kokkos.
  template <class Space>
  hetstage_array array(const Space& space, [[maybe_unused]] bool blocking) const {
    hetstage_array array{};
    array.version = HETSTAGE_ABI;
    array.ndim = static_cast<std::int32_t>(elements_.shape.size());
    array.dtype = elements_.dtype.c_str();
    array.data = elements_.data;
    array.shape = elements_.shape.data();
    array.strides_bytes = elements_.strides.data();
    array.stream = stream_of(space);
    if constexpr (is_host<Space>) {
      space.fence();
    } else if (blocking) {
      array.kernel = &run_kernel<Space>;
      array.kernel_context = const_cast<Space*>(&space);
    }
    return array;
  }

  /// A block is stored in the staging view's layout.
  template <class Space>
  hetstage_array stored(const Space& space, bool blocking) const {
    hetstage_array block = array(space, blocking);
    block.layout = layout_.empty() ? nullptr : layout_.c_str();
    return block;
  }

  /// While a step is open, puts of its variables go to that step, whatever the view's version.
  std::int64_t version_to_put() const {
    const auto open = session_.open_step(variable_.name);
    if (open && variable_.has_version && variable_.version != *open) {
      variable_.refuse("step ", *open, " is open. Set the view's version to that, or set none.");
    }
    return open.value_or(variable_.version);
  }

  /// A view with no bounds is the whole array.
  hetstage_placement placement() const {
    const bool bounded = !variable_.lower.empty() || !variable_.upper.empty();
    hetstage_placement where{};
    where.version = HETSTAGE_ABI;
    where.start = region_.start.data();
    where.global_shape = !variable_.global_shape.empty() ? variable_.global_shape.data()
                         : bounded                       ? nullptr
                                                         : variable_.extents.data();
    return where;
  }

  hetstage_selection selection() const {
    hetstage_selection what{};
    what.version = HETSTAGE_ABI;
    what.start = region_.start.data();
    what.count = region_.count.data();
    return what;
  }

  const char* name() const { return variable_.name.c_str(); }

  Session& session_ = Session::get();
  const Variable& variable_;
  Elements elements_;
  Region region_;
  std::string layout_ = joined(variable_.order, ",");
};

/// `space`, if it is of the kind that works on the view. Otherwise the view's, when `space` is
/// done.
template <class View, class Space>
auto space_for(const Space& space) {
  using Own = typename View::execution_space;
  std::conditional_t<std::is_same_v<Space, Own> || (is_host<Space> && is_host<Own>), Space, Own>
      chosen;
  if constexpr (std::is_same_v<decltype(chosen), Space>) {
    chosen = space;
  } else {
    space.fence();
  }
  return chosen;
}

}  // namespace hetstage::detail
