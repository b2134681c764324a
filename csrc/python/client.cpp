#include "client/client.hpp"

#include <sys/syscall.h>

#include "python/bindings.hpp"
#include "python/device.hpp"
#include "python/records.hpp"
#include "python/selections.hpp"
#include "python/unlocked.hpp"
#include "wire/address.hpp"

namespace hetstage::python {
namespace {

using namespace client;
using Seconds = std::optional<double>;

bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

void check_signals() {
  if (!is_main_thread()) return;  // Python runs handlers in the main thread only.
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Wait wait_for(Seconds timeout) {
  Wait wait = timeout ? Wait::for_seconds(*timeout) : Wait{};
  wait.check_interrupt = check_signals;
  return wait;
}

/// From the bits of hetstage.arrays.arguments.patience.
wire::WaitMode patience_of(int bits) { return {bool(bits & 1), bool(bits & 2), bool(bits & 4)}; }

/// The order in which an array lies in memory, so that a put need not convert it.
Dims order_of(const py::array& array) {
  Dims order = c_order(array.ndim());
  const auto pace = [&](std::int64_t axis) { return std::abs(array.strides(axis)); };
  const auto repeats = [&](std::int64_t axis) { return array.shape(axis) > 1 && pace(axis) == 0; };
  if (array.flags() & py::array::c_style || std::ranges::any_of(order, repeats)) return order;
  if (array.flags() & py::array::f_style) return f_order(array.ndim());
  std::ranges::stable_sort(order, std::greater{}, pace);
  return order;
}

Box box_at(const Dims& corner, const Dims& extents) {
  Box box{corner, extents};
  for (std::size_t axis = 0; axis < std::min(corner.size(), extents.size()); ++axis) {
    box.hi[axis] += corner[axis];
  }
  return box;
}

/// `arrays` is one array, or a list of one for each member of the type; or a pair of that, if
/// it only stands in for a device's, and the Transfer.
std::pair<wire::Put, BlockSource> describe_put(std::string name, Step step,
                                               const wire::ElementType& type,
                                               std::optional<Dims> shape, const Dims& corner,
                                               py::handle arrays, std::string attrs, int patience) {
  const auto transfer = take_transfer(arrays);
  BlockSource contents;
  py::handle first = arrays;
  if (py::isinstance<py::list>(arrays)) {
    auto& fields = contents.emplace<1>();
    for (const auto array : arrays) {
      const wire::FieldSpan& member = type.members.at(fields.size());
      fields.push_back({std::size_t(member.offset_bytes), std::size_t(member.size_bytes),
                        source_of(py::reinterpret_borrow<py::array>(array))});
    }
    first = PyList_GET_ITEM(arrays.ptr(), 0);
  } else {
    contents = source_of(py::reinterpret_borrow<py::array>(arrays));
  }
  if (transfer) contents = on_device(transfer, contents, type.size_bytes);
  const auto array = py::reinterpret_borrow<py::array>(first);
  return {{.header = {std::move(name), step, type, shape},
           .box = box_at(corner, shape_of(array)),
           .order = order_of(array),
           .attrs = std::move(attrs),
           .wait_mode = patience_of(patience)},
          std::move(contents)};
}

void put(Client& self, std::string name, Step step, const wire::ElementType& type,
         std::optional<Dims> shape, const Dims& corner, py::handle arrays, std::string attrs,
         int patience, Seconds timeout) {
  const auto block =
      describe_put(std::move(name), step, type, shape, corner, arrays, std::move(attrs), patience);
  unlocked([&] { self.put(block.first, block.second, wait_for(timeout)); });
}

/// `future` is a hetstage.client.futures.AsyncFuture. It gets its call here, as Ctrl-C could lose a
/// result on its way back.
template <class Start>
void start_for(py::handle future, const Wait& wait, const Start& start) {
  AsyncOptions options{wait.deadline, future.attr("_outcomes").cast<std::shared_ptr<WorkQueue>>(),
                       reinterpret_cast<std::uintptr_t>(future.ptr())};
  future.attr("_call") = start(std::move(options));
}

void put_async(Client& self, std::string name, Step step, const wire::ElementType& type,
               std::optional<Dims> shape, const Dims& corner, py::handle arrays, std::string attrs,
               int patience, Seconds timeout, py::handle future) {
  auto block =
      describe_put(std::move(name), step, type, shape, corner, arrays, std::move(attrs), patience);
  start_for(future, wait_for(timeout), [&](AsyncOptions options) {
    return self.put_async(std::move(block.first), std::move(block.second), std::move(options));
  });
}

/// A loan that is reclaimed when Python drops it. Until it is over, it keeps its arrays alive.
struct OwnedLoan {
  // With the GIL, and so past any Ctrl-C: the program may write to the buffer right afterwards.
  ~OwnedLoan() {
    if (loan) loans->reclaim_unseen(*loan, {});
  }

  bool is_over() {
    if (!loans->is_over(*loan)) return false;
    arrays = py::none();
    return true;
  }

  py::object arrays;
  std::shared_ptr<LoanTable> loans;
  std::shared_ptr<LoanTable::Loan> loan;
};

std::unique_ptr<OwnedLoan> lend(Client& self, std::string name, Step step,
                                const wire::ElementType& type, std::optional<Dims> shape,
                                const Dims& corner, py::handle arrays, std::string attrs,
                                int patience, Seconds timeout) {
  auto block =
      describe_put(std::move(name), step, type, shape, corner, arrays, std::move(attrs), patience);
  std::shared_ptr<LoanTable::Loan> loan;
  unlocked([&] {
    loan = self.lend(std::move(block.first), std::move(block.second), wait_for(timeout));
  });
  return std::make_unique<OwnedLoan>(py::reinterpret_borrow<py::object>(arrays),
                                     self.loans().shared_from_this(), std::move(loan));
}

Reservation reserve(Client& self, std::string name, Step step, const wire::ElementType& type,
                    std::optional<Dims> shape, const Dims& corner, const Dims& extents,
                    const Dims& order, std::string attrs, int patience, Seconds timeout) {
  std::optional<Reservation> reservation;
  unlocked([&] {
    reservation.emplace(self.reserve({.header = {std::move(name), step, type, shape},
                                      .box = box_at(corner, extents),
                                      .order = order,
                                      .attrs = std::move(attrs),
                                      .wait_mode = patience_of(patience)},
                                     wait_for(timeout)));
  });
  return std::move(*reservation);
}

/// A reading whose lease Python can end at a known time, unless views have taken a share in it.
struct SharedReading {
  std::shared_ptr<GetOperation> reading;
  Wait wait;

  GetOperation& operator*() const {
    if (!reading) throw py::value_error("the reading has ended");
    return *reading;
  }
};

/// Without the GIL if it may have to wait for puts, whose futures need that.
GetOperation send_get(Client& self, wire::Get&& get, const Wait& wait) {
  if (!get.wait_mode.blocking || self.async_puts.empty()) return self.get(std::move(get), wait);
  std::optional<GetOperation> sent;
  unlocked([&] { sent.emplace(self.get(std::move(get), wait)); });
  return std::move(*sent);
}

SharedReading start_get(Client& self, std::string name, Step step, py::handle box, const Dims& halo,
                        const Dims& periodic, bool all_periodic, const wire::Form& form, bool view,
                        int patience, Seconds timeout) {
  const Selection selection{index_items(box), halo, periodic, all_periodic};
  const Wait wait = wait_for(timeout);
  return {std::make_shared<GetOperation>(send_get(
              self, {std::move(name), step, selection, form, view, patience_of(patience)}, wait)),
          wait};
}

/// The usual get in one call: whole elements in C order. `target_for` takes the type's text, the
/// shape and `out`, and returns an array that fits them.
py::array get(Client& self, std::string name, Step step, py::handle box, int patience,
              Seconds timeout, const py::function& target_for, py::handle out) {
  const Wait wait = wait_for(timeout);
  GetOperation reading = send_get(self,
                                  {.name = std::move(name),
                                   .step = step,
                                   .selection = {index_items(box)},
                                   .wait_mode = patience_of(patience)},
                                  wait);
  unlocked([&] { reading.await(wait); });
  const wire::GetReply& delivery = reading.delivery();
  auto array = py::reinterpret_steal<py::array>(
      target_for(delivery.type.text, delivery.shape, out).release());
  const std::vector targets{target_of(array)};
  unlocked([&] { reading.copy_to(targets); });
  return array;
}

/// An array over leased memory, which keeps `owner` alive. A sub-array dtype adds its axes.
py::array array_over(const py::dtype& dtype, const Dims& shape, const Dims& strides,
                     const std::byte* data, py::handle owner) {
  return {dtype, py::array::ShapeContainer(shape.begin(), shape.end()),
          py::array::StridesContainer(strides.begin(), strides.end()), data, owner};
}

py::array reserved_array(py::handle owner, const py::dtype& dtype, const Dims& shape,
                         const Dims& indexed_axes) {
  const auto& [data, all_strides] = owner.cast<const Reservation&>().target();
  Dims strides;
  for (std::size_t axis = 0; axis < all_strides.size(); ++axis) {
    if (std::ranges::count(indexed_axes, axis) == 0) strides.push_back(all_strides[axis]);
  }
  return array_over(dtype, shape, strides, data, owner);
}

py::object arrays_in_place(const SharedReading& self, const std::vector<py::dtype>& dtypes) {
  const GetOperation& reading = *self;
  std::optional<std::vector<kernels::Source>> sources;
  unlocked([&] { sources = reading.in_place(); });
  if (!sources) return py::none();
  const py::object owner = py::cast(SharedReading(self));
  py::list arrays;
  for (const auto& [data, strides] : *sources) {
    arrays.append(
        array_over(dtypes.at(arrays.size()), reading.delivery().shape, strides, data, owner));
  }
  return arrays;
}

/// An array for a field with a sub-array has that one's axes too, which must be dense.
void copy_to(const SharedReading& self, std::vector<py::array> arrays,
             const device::Transfer* transfer) {
  const GetOperation& reading = *self;
  std::vector<kernels::Target> targets;
  for (auto& array : arrays) {
    targets.push_back({static_cast<std::byte*>(array.mutable_data())});
    for (std::size_t axis = 0; axis < reading.delivery().shape.size(); ++axis) {
      targets.back().strides.push_back(array.strides(axis));
    }
  }
  unlocked([&] { reading.copy_to(targets, transfer); });
}

template <class Reply>
Reply ask(Client& self, const wire::Request& request, Seconds timeout) {
  wire::Reply reply;
  unlocked([&] { reply = self.ask(request, wait_for(timeout)); });
  return expect<Reply>(std::move(reply));
}

/// Sends the request that `make` gives for each step.
template <class Make>
std::vector<wire::Reply> ask_all(Client& self, const std::vector<Step>& steps, const Make& make) {
  std::vector<wire::Request> requests;
  for (const Step step : steps) requests.push_back(make(step));
  std::vector<wire::Reply> replies;
  unlocked([&] { replies = self.ask_all(requests, wait_for({})); });
  return replies;
}

/// Returns the steps for which that has succeeded.
std::vector<Step> keep_all(Client& self, const std::string& name, const std::vector<Step>& steps,
                           bool on) {
  const auto replies =
      ask_all(self, steps, [&](Step step) { return wire::PinStep{name, step, on}; });
  std::vector<Step> done;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    if (std::holds_alternative<wire::Done>(replies[at])) done.push_back(steps[at]);
  }
  return done;
}

/// For each of these steps, which have begun: None unless it is complete.
py::list describe_all(Client& self, const std::string& name, const std::vector<Step>& steps) {
  const auto describe = [&](Step step) { return wire::Describe{name, step, {}}; };
  py::list descriptions;
  for (const auto& reply : ask_all(self, steps, describe)) {
    const auto* found = std::get_if<wire::Description>(&reply);
    if (!found || !found->complete) {
      descriptions.append(py::none());
      continue;
    }
    descriptions.append(py::make_tuple(found->type.text, found->shape, to_python(found->attrs),
                                       to_python(found->blocks), to_python(found->hosts)));
  }
  return descriptions;
}

/// A method that takes the request's members as keywords, and returns the reply as a dict.
template <class Request, class Reply = wire::Done>
void bind_request(py::class_<Client>& client, const char* name) {
  client.def(name, [](Client& self, const py::kwargs& members) {
    return to_python(ask<Reply>(self, from_python<Request>(members), std::nullopt));
  });
}

void bind_error(py::module_ module) {
  static const py::handle type = py::exception<Error>(module, "Error").release();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const auto message =
          py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(error.what()));
      PyErr_SetObject(type.ptr(), py::make_tuple(static_cast<int>(error.code()), message).ptr());
    } catch (const std::system_error& error) {
      const auto message =
          py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(error.what()));
      PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), message).ptr());
    }
  });
}

void bind_calls(py::module_ module) {
  py::class_<OwnedLoan>(module, "Loan")
      .def("is_over", &OwnedLoan::is_over)
      .def("reclaim", [](OwnedLoan& self) {
        unlocked([&] { self.loans->reclaim(*self.loan, wait_for({})); });
        self.is_over();
      });

  py::class_<Reservation>(module, "Reservation")
      .def("array", reserved_array)
      .def("commit", [](Reservation& self,
                        bool protect) { unlocked([&] { self.commit(protect, wait_for({})); }); })
      .def("abandon", [](Reservation& self) { unlocked([&] { self.abandon(); }); });

  py::class_<SharedReading>(module, "Reading")
      .def("wait",
           [](const SharedReading& self) {
             GetOperation& reading = *self;
             unlocked([&] { reading.await(self.wait); });
             const wire::GetReply& delivery = reading.delivery();
             return py::make_tuple(delivery.type.text, delivery.shape, delivery.plugin_applied);
           })
      .def("origin",
           [](const SharedReading& self) {
             const wire::GetReply& delivery = (*self).delivery();
             return py::make_tuple(slices_of(delivery.selected), delivery.array_shape);
           })
      .def("end", [](SharedReading& self) { self.reading.reset(); })
      .def("copy_to", copy_to, py::arg("arrays"), py::arg("transfer") = py::none())
      .def("in_place", arrays_in_place);
}

}  // namespace

void bind_client(py::module_ module) {
  bind_error(module);
  bind_calls(module);
  py::class_<wire::ElementType>(module, "ElementType").def(py::init([](const py::kwargs& members) {
    return from_python<wire::ElementType>(members);
  }));
  py::class_<wire::Form>(module, "Form")
      .def(py::init([](bool fortran, const Dims& axes, bool soa, std::string field,
                       std::string plugin, std::string digest, bool as_stored) {
             return wire::Form{{fortran, axes}, soa, field, plugin, digest, as_stored};
           }),
           py::arg("fortran"), py::arg("axes"), py::arg("soa"), py::arg("field"), py::arg("plugin"),
           py::arg("digest"), py::arg("as_stored") = false);

  module.def("read_address_file",
             [](const std::string& folder) { return py::bytes(wire::read_address_file(folder)); });

  py::class_<Client> client(module, "Client");
  client
      .def(py::init([](const std::string& address, const std::string& directory, bool tcp,
                       bool brief, Seconds timeout, const py::kwargs& members) {
        const ConnectOptions route{address, directory, tcp, brief};
        const auto hello = from_python<wire::Hello>(members);
        std::unique_ptr<Client> connected;
        unlocked([&] { connected = std::make_unique<Client>(route, hello, wait_for(timeout)); });
        return connected;
      }))
      .def("plugins",
           [](const Client& self) {
             py::dict paths;
             for (const auto& plugin : self.welcome().plugins) {
               paths[py::str(plugin.name)] = py::bytes(plugin.path);
             }
             return paths;
           })
      .def("put", put)
      .def("put_async", put_async)
      .def("await_async",
           [](Client& self, const SharedReading& started, py::handle future) {
             start_for(future, started.wait, [&](AsyncOptions options) {
               return self.await_async(started.reading, std::move(options));
             });
           })
      .def("set_alone_probe",
           [](Client& self, py::function probe) {
             self.async_puts.is_alone = [probe = std::move(probe)] {
               if (!is_main_thread()) return false;
               const py::gil_scoped_acquire locked;
               return probe().cast<bool>();
             };
           })
      .def("lend", lend)
      .def("server", [](const Client& self) { return self.welcome().server; })
      .def("reserve", reserve)
      .def("begin_step", &Client::begin_step)
      .def("end_step",
           [](Client& self, bool abort) { unlocked([&] { self.end_step(abort, wait_for({})); }); })
      .def("get", get)
      .def("start_get", start_get)
      .def("next",
           [](Client& self, std::vector<std::string> names, Step after, bool latest, int patience,
              Seconds timeout) {
             wire::NextStep next{std::move(names), after, latest, patience_of(patience)};
             std::optional<Step> step;
             unlocked([&] { step = self.next(next, wait_for(timeout)); });
             return step;
           })
      .def("describe",
           [](Client& self, std::string name, Step step, int patience, Seconds timeout) {
             const wire::Describe describe{std::move(name), step, patience_of(patience)};
             wire::Description found;
             unlocked([&] { found = self.describe(describe, wait_for(timeout)); });
             return to_python(found);
           })
      .def("describe_all", describe_all)
      .def("keep_all", keep_all)
      .def("close", [](Client& self, const std::string& failure) {
        unlocked([&] { self.close({failure}, wait_for({})); });
      });
  bind_request<wire::LatestStep, wire::StepOffer>(client, "latest");
  bind_request<wire::Release>(client, "release");
  bind_request<wire::Finish>(client, "finish");
  bind_request<wire::Delete>(client, "delete");
  bind_request<wire::List, wire::Names>(client, "variables");
  bind_request<wire::GetStatus, wire::Status>(client, "inspect");
  bind_request<wire::Declare>(client, "declare");
  bind_request<wire::TaskStarted>(client, "task_started");
  bind_request<wire::TaskPaused>(client, "task_paused");
  bind_request<wire::RankEnded>(client, "rank_ended");
  bind_request<wire::PinStep>(client, "keep");
  bind_request<wire::WatchFiles, wire::FileNews>(client, "watch_files");
  bind_request<wire::ReviewFiles, wire::FileNews>(client, "review_files");
  bind_request<wire::ForgetRun>(client, "forget");
  bind_request<wire::Save, wire::Saved>(client, "save");
}

}  // namespace hetstage::python
