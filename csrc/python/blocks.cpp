#include "python/blocks.hpp"

#include "python/arguments.hpp"
#include "python/gil.hpp"
#include "python/records.hpp"

namespace hetstage::python {
namespace {

/// Neighbours in a list mostly have the same task and host.
class RepeatedText {
 public:
  const py::object& operator()(const std::string& text) {
    if (!object_ || text != text_) object_ = to_python(text_ = text);
    return object_;
  }

 private:
  std::string text_;
  py::object object_;
};

py::object box_of(const client::BlockList::Block& block) {
  if (!block.start) return py::none();
  const Dims extents = block.start->empty() ? Dims() : client::stored_shape(block.shape);
  py::tuple box(extents.size());
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const auto start = (*block.start)[axis];
    box[axis] = py::slice(py::int_(start), py::int_(start + extents[axis]), py::none());
  }
  return box;
}

}  // namespace

void put_block(client::Client& client, const Block& block, py::handle timeout, py::handle origin) {
  const PutCall call(block, timeout, true);
  std::optional<client::BlockOrigin> archived;
  if (!origin.is_none()) {
    archived.emplace().tied() = origin.cast<std::tuple<std::string, int, std::int64_t>>();
  }
  LazyUnlock::during([&](LazyUnlock&) {
    if (!block.transfer.is_none()) client::before_blocking();
    before_copying(call.put->box.volume() * call.put->header.type.size_bytes);
    client.put_block(*call.put, call.source, call.wait, std::move(archived));
  });
}

py::tuple list_blocks(client::Client& client, py::handle name, py::handle step,
                      py::handle timeout) {
  const client::Wait wait = wait_from(timeout);
  const std::string variable(name_from(name));
  const Step number = count_from(step, "step");
  const wire::WaitMode mode = wait_mode_for(wait);
  client::BlockCache::List list;
  LazyUnlock::during([&](LazyUnlock&) { list = client.blocks(variable, number, mode, wait); });

  py::list tasks, ranks, indices, shapes, boxes, attrs, hosts;
  RepeatedText task_text, attrs_text, host_text;
  for (const auto& block : list->blocks) {
    tasks.append(task_text(block.origin.task));
    ranks.append(block.origin.rank);
    indices.append(block.origin.index);
    shapes.append(block.shape);
    boxes.append(box_of(block));
    attrs.append(attrs_text(list->attrs_of(block)));
    hosts.append(host_text(list->listed.puts[block.put].host));
  }
  return py::make_tuple(list->type.text, tasks, ranks, indices, shapes, boxes, attrs, hosts);
}

client::BlockChoice block_choice_from(py::handle block) {
  static const py::handle type = helper("BlockInfo").release();
  if (Py_TYPE(block.ptr()) == reinterpret_cast<PyTypeObject*>(type.ptr())) {
    static const std::array<py::handle, 3> members{PyUnicode_InternFromString("task"),
                                                   PyUnicode_InternFromString("rank"),
                                                   PyUnicode_InternFromString("index")};
    const auto& [task, rank, index] = members;
    return client::BlockOrigin{block.attr(task).cast<std::string>(), block.attr(rank).cast<int>(),
                               block.attr(index).cast<std::int64_t>()};
  }
  if (!PyIndex_Check(block.ptr()) || PyBool_Check(block.ptr())) {
    throw py::type_error(
        "block must be one that `blocks` has listed, or its position in the list.");
  }
  const auto position = PyNumber_AsSsize_t(block.ptr(), nullptr);
  if (PyErr_Occurred()) throw py::error_already_set();
  return std::int64_t{position};
}

}  // namespace hetstage::python
