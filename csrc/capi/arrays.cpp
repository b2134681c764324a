#include "capi/arrays.hpp"

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

Dims check_strides(const hetstage_array& array, const Dims& shape, Access access) {
  Dims strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(array.strides_bytes[axis]);
    if (shape[axis] < 2 || product(shape) == 0) continue;
    const auto most = max_extent / std::int64_t{max_dims} / shape[axis];
    if (strides[axis] > most || strides[axis] < -most ||
        (strides[axis] == 0 && access == Access::write)) {
      refuse(BadArgument::value, "the stride of axis ", axis, " is ", strides[axis],
             ". Give the bytes from one element to the next.");
    }
  }
  return strides;
}

/// Strides smaller than an element are most likely counts of elements, and not of bytes.
void check_apart(const Dims& shape, const Dims& strides, std::int64_t element_bytes) {
  for (std::size_t axis = 0; axis < shape.size() && product(shape) > 0; ++axis) {
    if (shape[axis] < 2 || strides[axis] == 0 || std::abs(strides[axis]) >= element_bytes) continue;
    refuse(BadArgument::value, "with strides ", to_string(strides), ", elements of ", element_bytes,
           " bytes overlap. Give strides in bytes.");
  }
}

Elements check_elements(const hetstage_array& array, const Dims& shape, Access access) {
  const Dtype& dtype = dtype_of(given(array.dtype, "the array's dtype"));
  const auto element_bytes = dtype.size_bytes();
  if (!array.field && (element_bytes == 0 || !dtype.shape().empty())) {
    refuse(BadArgument::type, "dtype ", dtype.text(), " has no size, or axes of its own, ",
           "which only a field may. Put axes in the shape.");
  }
  if (!fits(shape, element_bytes)) {
    refuse(BadArgument::bounds, "an array of shape ", to_string(shape), " has over 2**60 bytes.");
  }
  if (access != Access::none && product(shape) > 0) given(array.data, "the array's data");
  auto* data = static_cast<std::byte*>(array.data);
  if (!array.strides_bytes) {
    const Dims order = parse_layout(array.layout).order(shape.size());
    return {&dtype, {data, dense_strides(shape, order, element_bytes)}};
  }
  const Dims strides = check_strides(array, shape, access);
  check_apart(shape, strides, element_bytes);
  return {&dtype, {data, strides}};
}

/// For an array in a GPU's memory, with all that `next` links; null for one in the host's.
std::shared_ptr<const device::Transfer> transfer_for(const hetstage_array& array) {
  const auto context = device::context_of(array.data);
  for (const auto* next = array.next; next; next = next->next) {
    if (device::context_of(next->data) == context) continue;
    refuse(BadArgument::value, "the fields are not all on the host, or all on one device.");
  }
  if (!context) return nullptr;
  device::Access access;
  for (const auto* next = &array; next; next = next->next) access.streams.push_back(next->stream);
  if (std::ranges::count(access.streams, nullptr) > 0) access.streams.clear();
  if (array.kernel) {
    access.kernel = [run = array.kernel,
                     given = array.kernel_context](const kernels::SimpleCopy& copy) {
      const hetstage_copy described{HETSTAGE_ABI,
                                    static_cast<std::int32_t>(copy.shape.size()),
                                    copy.to.data,
                                    copy.from.data,
                                    copy.shape.begin(),
                                    copy.to.strides.begin(),
                                    copy.from.strides.begin(),
                                    copy.element_bytes};
      if (const char* cause = run(&described, given)) {
        throw Error(ErrorCode::invalid, std::string("the array's kernel failed: ") + cause);
      }
    };
  }
  return std::make_shared<device::Transfer>(*context, std::move(access));
}

Dims shape_of(const hetstage_array& array) {
  check_version(array.version, "the array");
  return counts(array.shape, check_ndim(array.ndim), "the array's shape");
}

void add_fields(Array& array, const hetstage_array* first, Access access) {
  for (const auto* one = first; one; one = one->next) {
    if (const Dims shape = shape_of(*one); shape != array.shape) {
      refuse(BadArgument::bounds, "fields have the shapes ", to_string(array.shape), " and ",
             to_string(shape), ". Give them all the same shape.");
    }
    if (!one->field || std::ranges::count(array.fields, one->field, &Array::Field::name) > 0) {
      refuse(BadArgument::value, "arrays that `next` links must each name another `field`.");
    }
    array.fields.push_back(
        {std::string(check_field_name(one->field)), check_elements(*one, array.shape, access)});
  }
}

}  // namespace

Array check_array(const hetstage_array* first, Access access) {
  Array array{shape_of(*given(first, "the array"))};
  if (first->field || first->next) {
    add_fields(array, first, access);
  } else {
    array.whole = check_elements(*first, array.shape, access);
  }
  array.order = first->layout || !first->strides_bytes
                    ? parse_layout(first->layout).order(array.shape.size())
                    : order_in_memory(array.shape, array.first().memory.strides);
  if (access != Access::none && product(array.shape) > 0) array.transfer = transfer_for(*first);
  return array;
}

void describe_put(wire::Put& put, const Subject& subject, const Array& block,
                  const hetstage_placement* placement, wire::WaitMode wait_mode) {
  const auto& where = versioned(placement, "the placement");
  const auto vector = [&](const std::int64_t* values, const char* what) {
    return values ? std::optional(counts(values, block.shape.size(), what)) : std::nullopt;
  };
  const auto attrs = where.attrs ? std::optional<std::string_view>(where.attrs) : std::nullopt;
  const auto start = vector(where.start, "start");
  describe_put(put, subject.name, subject.step, block,
               place_at(block.shape, start, vector(where.global_shape, "global_shape")), attrs,
               wait_mode);
}

std::string box_text(const wire::Put& put) {
  const bool is_whole = put.header.shape && put.box == Box::whole(*put.header.shape);
  return is_whole ? "" : to_string(put.box);
}

ExportedArray::ExportedArray(const Dtype& dtype, const Dims& shape, const kernels::Source& elements)
    : shape_(shape),
      strides_(elements.strides),
      described_{.version = HETSTAGE_ABI,
                 .ndim = static_cast<std::int32_t>(shape.size()),
                 .dtype = dtype.text().c_str(),
                 .data = const_cast<std::byte*>(elements.data),
                 .shape = shape_.begin(),
                 .strides_bytes = strides_.empty() ? nullptr : strides_.begin()} {}

}  // namespace hetstage::capi
