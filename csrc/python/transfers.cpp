#include "python/transfers.hpp"

#include "python/arguments.hpp"
#include "python/dtypes.hpp"
#include "python/gil.hpp"
#include "python/selections.hpp"

namespace hetstage::python {
namespace {

/// hetstage.arrays.layout gives arrays of this size the memory of those that have died.
constexpr std::int64_t least_recycled_bytes = 4 << 20;

/// An array has the axes of a sub-array dtype after those of its elements.
Dims without_own_axes(const Dims& values, const client::Dtype& dtype) {
  Dims leading(values.size() - dtype.shape().size());
  std::copy_n(values.begin(), leading.size(), leading.begin());
  return leading;
}

client::Elements elements_of(const py::array& array, const client::Dtype& dtype) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {&dtype, {data, without_own_axes(strides_of(array), dtype)}};
}

/// Uninitialized.
py::array new_array(const py::dtype& dtype, const Dims& shape, const Dims& order) {
  if (product(shape) * dtype.itemsize() >= least_recycled_bytes) {
    return helper("empty")(shape, dtype, order);
  }
  static_assert(sizeof(Py_intptr_t) == sizeof shape[0]);
  const Dims strides = dense_strides(shape, order, dtype.itemsize());
  const auto& numpy = py::detail::npy_api::get();  // py::array's constructors fill vectors.
  PyObject* made =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype.inc_ref().ptr(), shape.size(),
                                  shape.begin(), strides.begin(), nullptr, 0, nullptr);
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(made);
}

std::int64_t size_bytes(const wire::GetReply& delivery) {
  return product(delivery.shape) * delivery.type.size_bytes;
}

void get_and_use(client::Client& client, const wire::Get& get, const ChosenBlock& block,
                 const client::Wait& wait,
                 client::FunctionRef<void(const client::GetResult&)> use) {
  if (!block) return client.get(get, wait, use);
  client.get_block(wire::Get(get), *block, wait).finish(wait, use);
}

void copy_to_new_array(const client::GetResult& answer, const wire::Get& get, LazyUnlock& unlock,
                       py::object& result) {
  const wire::GetReply& delivery = answer.delivery();
  kernels::Target target;
  unlock.with_gil([&] {
    const Dims order = get.form.layout.order(delivery.shape.size());
    py::array array = new_array(to_numpy(delivery.type), delivery.shape, order);
    target = target_of(array);
    result = std::move(array);
  });
  before_copying(size_bytes(delivery));
  answer.copy_to(target);
}

}  // namespace

Block Block::from(const py::tuple& members) {
  return {members[0], members[1], members[2], members[3],
          members[4], members[5], members[6], members[7]};
}

client::Placement placement_from(const Dims* block_shape, py::handle box, py::handle shape) {
  if (box.is_none() && shape.is_none()) {
    if (block_shape) return client::place_at(*block_shape, std::nullopt, std::nullopt);
    throw py::type_error("give the array's shape, or a box with both bounds on each axis.");
  }
  const auto whole = shape.is_none() ? std::nullopt : std::optional(counts_from(shape, "shape"));
  const client::Recycled<std::vector<IndexItem>> items;
  read_index(*items, box);
  return client::place_in(block_shape, *items, whole);
}

PutCall::PutCall(const Block& block, py::handle timeout, bool blocking) : wait(wait_from(timeout)) {
  const std::string_view name = name_from(block.name);
  const Step step = count_from(block.step, "step");

  client::Array array;
  HeldDtype held;
  if (PyDict_CheckExact(block.arrays.ptr())) {
    held = dtype_from(py::reinterpret_borrow<py::dtype>(block.dtype));
    for (const auto& [field, value] : py::reinterpret_borrow<py::dict>(block.arrays)) {
      const auto one = py::reinterpret_borrow<py::array>(value);
      const auto member = field.attr("encode")("utf-8", "surrogatepass").cast<std::string>();
      const client::Dtype& format = held.dtype->format(member);
      array.shape = without_own_axes(shape_of(one), format);
      array.fields.push_back({member, elements_of(one, format)});
    }
  } else {
    const auto one = py::reinterpret_borrow<py::array>(block.arrays);
    array.shape = shape_of(one);
    held = dtype_from(one.dtype());
    array.whole = elements_of(one, *held.dtype);
  }
  array.order = client::order_in_memory(array.shape, array.first().memory.strides);
  if (!block.transfer.is_none()) {
    array.transfer = block.transfer.cast<std::shared_ptr<device::Transfer>>();
  }

  const client::Placement placement = placement_from(&array.shape, block.box, block.shape);
  add_indexed_axes(array, placement.indexed);
  std::optional<std::string_view> attrs;
  if (!block.attrs.is_none()) attrs = block.attrs.cast<std::string_view>();
  describe_put(*put, name, step, array, placement, attrs, wait_mode_for(wait, blocking));
  source = source_of(array, put->header.type);
}

void put(client::Client& client, const Block& block, py::handle timeout) {
  const PutCall call(block, timeout, true);
  LazyUnlock::during([&](LazyUnlock&) {
    if (!block.transfer.is_none()) client::before_blocking();  // It waits for the GPU's streams.
    before_copying(call.put->box.volume() * call.put->header.type.size_bytes);
    client.put(*call.put, call.source, call.wait);
  });
}

void describe_get(wire::Get& get, py::handle name, py::handle step, py::handle box,
                  const client::Wait& wait) {
  get.name = name_from(name);
  get.step = count_from(step, "step");
  read_index(get.selection.items, box);
  get.wait_mode = wait_mode_for(wait);
  get.form.as_stored = false;
  get.form.gpus.clear();
}

py::object get_new_array(client::Client& client, const wire::Get& get, const ChosenBlock& block,
                         const client::Wait& wait) {
  py::object result;
  LazyUnlock::during([&](LazyUnlock& unlock) {
    get_and_use(client, get, block, wait, [&](const client::GetResult& answer) {
      copy_to_new_array(answer, get, unlock, result);
    });
  });
  return result;
}

void get_into(py::array out, py::handle transfer, client::Client& client, wire::Get& get,
              const ChosenBlock& block, const client::Wait& wait) {
  const Dims shape = shape_of(out);
  const kernels::Target target = target_of(out);
  const HeldDtype held = dtype_from(out.dtype());
  // The copy is quickest from a replica that lies as `out` does.
  get.form.layout = client::layout_of(client::order_in_memory(shape, target.strides));
  const auto* on_gpu = transfer.is_none() ? nullptr : transfer.cast<const device::Transfer*>();
  if (on_gpu) client::ask_for_gpu(get.form, on_gpu->context());
  LazyUnlock::during([&](LazyUnlock& unlock) {
    if (on_gpu) client::before_blocking();  // It waits for the GPU's streams.
    get_and_use(client, get, block, wait, [&](const client::GetResult& answer) {
      const wire::GetReply& delivery = answer.delivery();
      if (delivery.shape != shape || delivery.type.text != held.dtype->text()) {
        unlock.with_gil([&] {
          helper("fitting")("out", out, delivery.shape, to_numpy(delivery.type));  // It raises.
          throw py::value_error("out was changed during the get. Leave it alone meanwhile.");
        });
      }
      before_copying(size_bytes(delivery));
      answer.copy_to({&target, 1}, on_gpu);
    });
  });
}

std::vector<py::object> get_all(client::Client& client,
                                const std::vector<std::pair<std::string, Step>>& steps) {
  std::vector<wire::Get> gets;
  gets.reserve(steps.size());
  for (const auto& [name, step] : steps) gets.push_back({.name = name, .step = step});
  std::vector<py::object> arrays(gets.size());
  const client::Wait wait = interruptible();
  LazyUnlock::during([&](LazyUnlock& unlock) {
    client.get_all(gets, wait, [&](std::size_t index, const client::GetResult& answer) {
      copy_to_new_array(answer, gets[index], unlock, arrays[index]);
    });
  });
  return arrays;
}

}  // namespace hetstage::python
