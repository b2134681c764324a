#include "hdf5/service/stage_calls.hpp"

#include <unistd.h>

#include <mutex>

#include "hdf5/service/errors.hpp"
#include "hdf5/service/file_requests.hpp"

namespace hetstage::hdf5 {
namespace {

/// Long enough for a persistent service to be started again.
constexpr double service_patience_seconds = 60;

std::mutex connection_mutex;
hetstage_stage* connection = nullptr;
pid_t connected_process = 0;

hetstage_array describe(const std::string& dtype, const Dims& shape, const StridedView& elements) {
  return {.version = HETSTAGE_ABI,
          .ndim = static_cast<std::int32_t>(shape.size()),
          .dtype = dtype.c_str(),
          .data = elements.data,
          .shape = shape.begin(),
          .strides_bytes = elements.strides_bytes.begin()};
}

hetstage_selection describe(const Hyperslab& what) {
  if (what.count.empty()) return {.version = HETSTAGE_ABI};
  return {.version = HETSTAGE_ABI,
          .ndim = static_cast<std::int32_t>(what.count.size()),
          .start = what.first.begin(),
          .count = what.count.begin(),
          .every = what.step.begin()};
}

template <class Call, class... Request>
void call_put(Call call, const ElementSource& to, const std::string& dtype, const Box& box,
              const StridedView& from, Request... request) {
  const Dims shape = box.shape();
  hetstage_array block = describe(dtype, shape, from);
  block.layout = "C";
  const hetstage_placement where{.version = HETSTAGE_ABI,
                                 .start = box.lo.begin(),
                                 .global_shape = to.shape ? to.shape->begin() : nullptr};
  check_status(
      call(stage(), to.name.c_str(), to.step, &block, &where, HETSTAGE_FOREVER, request...));
}

void check_found(hetstage_status status, const ElementSource& source) {
  if (status == HETSTAGE_ERR_MISSING) {
    throw StepFreed(text(
        in_quotes(source.name), " has been freed since its file was opened: the file has been ",
        "written again or deleted. Open it again, or give each file a name of its own."));
  }
  check_status(status);
}

}  // namespace

hetstage_stage* stage() {
  const std::lock_guard lock(connection_mutex);
  if (connected_process != ::getpid()) {
    // A file's ranks are those of its communicator, and any of a task's may be without one.
    hetstage_connect_options options{.version = HETSTAGE_ABI, .flags = HETSTAGE_OUTSIDE};
    if (in_workflow()) options.flags |= HETSTAGE_PROXY;
    check_status(hetstage_connect(nullptr, &options, 10, &connection));
    connected_process = ::getpid();
  }
  return connection;
}

void disconnect(const char* failure) {
  if (std::exchange(connected_process, 0) != ::getpid()) return;
  failure ? hetstage_fail(connection, failure) : hetstage_close(connection);
}

hetstage_status check_status(hetstage_status status) {
  if (status < 0) refuse(hetstage_last_error());
  return status;
}

std::vector<std::string> variables_under(const std::string& prefix) {
  const char* const* names = nullptr;
  check_status(hetstage_variables(stage(), &names));
  std::vector<std::string> found;
  for (const char* const* name = names; *name; ++name) {
    if (std::string_view(*name).starts_with(prefix)) found.emplace_back(*name);
  }
  hetstage_names_free(names);
  return found;
}

std::int64_t latest_step(const std::string& name) {
  std::int64_t step = -1;
  check_status(hetstage_latest(stage(), name.c_str(), &step));
  return step;
}

StepInfo step_info(const ElementSource& source) {
  const hetstage_step_info* info = nullptr;
  const auto status =
      hetstage_info(stage(), source.name.c_str(), source.step, HETSTAGE_FOREVER, &info);
  if (status != HETSTAGE_ERR_MISSING && status != HETSTAGE_ERR_PEER_FAILED) check_status(status);
  return {info, hetstage_info_free};
}

std::vector<Box> blocks_of(const ElementSource& source) {
  const StepInfo info = step_info(source);
  std::vector<Box> boxes;
  for (std::int64_t block = 0; info && block < info->blocks; ++block) {
    const std::size_t ndim = info->ndim;
    Box& box = boxes.emplace_back(Box{dims_at(info->block_starts + block * ndim, ndim),
                                      dims_at(info->block_counts + block * ndim, ndim)});
    for (std::size_t axis = 0; axis < ndim; ++axis) box.hi[axis] += box.lo[axis];
  }
  return boxes;
}

Dims dims_at(const std::int64_t* values, std::size_t count) {
  Dims dims(count);
  std::copy_n(values, count, dims.begin());
  return dims;
}

void discard(const ElementSource& source) {
  if (source.on_disk) return;
  const auto status = hetstage_delete(stage(), source.name.c_str(), source.step);
  if (status != HETSTAGE_ERR_MISSING) check_status(status);
}

std::int64_t size_of_dtype(const std::string& dtype) {
  std::int64_t size_bytes = 0;
  check_status(hetstage_dtype_resolve(dtype.c_str(), nullptr, &size_bytes));
  return size_bytes;
}

void put(const ElementSource& to, const std::string& dtype, const Box& box,
         const StridedView& from) {
  call_put(hetstage_put, to, dtype, box, from);
}

hetstage_request* start_put(decltype(&hetstage_put_async) call, const ElementSource& to,
                            const std::string& dtype, const Box& box, const StridedView& from) {
  hetstage_request* request = nullptr;
  call_put(call, to, dtype, box, from, &request);
  return request;
}

void get(const ElementSource& from, const std::string& dtype, const Hyperslab& what,
         const StridedView& to) {
  const hetstage_array out = describe(dtype, what.count, to);
  const hetstage_selection selection = describe(what);
  check_found(hetstage_get(stage(), from.name.c_str(), from.step, &out, &selection,
                           service_patience_seconds),
              from);
}

Lease lease_box(const ElementSource& from, const Box& box) {
  const Hyperslab all = hyperslab_of(box);
  const hetstage_selection selection = describe(all);
  hetstage_lease* lease = nullptr;
  check_found(hetstage_read(stage(), from.name.c_str(), from.step, nullptr, &selection,
                            service_patience_seconds, &lease),
              from);
  return {lease, hetstage_lease_free};
}

}  // namespace hetstage::hdf5
