// What hetstage.client.futures needs to turn asynchronous calls into futures.

#include <pybind11/stl.h>

#include "client/async/dispatcher.hpp"
#include "client/frontend/exit_status.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"

namespace hetstage::python {
namespace {

namespace py = pybind11;
using client::AsyncCall;
using client::WorkQueue;

pid_t failed_process = 0;

bool has_failed() { return failed_process == ::getpid(); }

/// Returns the token of the next call that is over. The queue is passed by value, so that it
/// outlasts a daemon thread's wait.
std::optional<std::uint64_t> take(std::shared_ptr<WorkQueue> self, bool has_worked) {
  std::optional<std::uint64_t> token;
  if (!has_worked && !self->join()) return token;
  unlocked([&] {
    if (const auto call = self->take(has_worked)) token = call->token();
  });
  return token;
}

}  // namespace

void bind_async(py::module_ module) {
  py::class_<WorkQueue, std::shared_ptr<WorkQueue>>(module, "WorkQueue")
      .def(py::init())
      .def("lacks_thread", &WorkQueue::lacks_thread)
      .def("take", take);

  py::class_<AsyncCall, std::shared_ptr<AsyncCall>>(module, "AsyncCall")
      .def("cancel",
           [](AsyncCall& self) {
             unlocked([&] {
               self.cancel();
               self.await({});
             });
           })
      .def("was_cancelled", &AsyncCall::was_cancelled)
      .def("check",
           [](AsyncCall& self) {
             if (const auto failure = self.failure()) std::rethrow_exception(failure);
           })
      .def("mark_seen", &AsyncCall::mark_seen)
      .def("mark_reported", &AsyncCall::mark_reported);

  module.def("fail_at_exit", [] {
    if (std::exchange(failed_process, ::getpid()) == 0) client::check_at_exit<has_failed>();
  });
}

}  // namespace hetstage::python
