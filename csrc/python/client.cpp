#include "client/client.hpp"

#include "client/frontend/identity.hpp"
#include "python/arguments.hpp"
#include "python/bindings.hpp"
#include "python/blocks.hpp"
#include "python/dtypes.hpp"
#include "python/gil.hpp"
#include "python/records.hpp"
#include "python/selections.hpp"
#include "python/transfers.hpp"
#include "wire/address.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::python {
namespace {

using namespace client;

/// `future` is a hetstage.client.futures.AsyncFuture. Its `_call` is set here and not returned,
/// since a KeyboardInterrupt could drop a return value before Python has stored it.
template <class Start>
void start_for(py::handle future, const Wait& wait, const Start& start) {
  AsyncOptions options{wait.deadline, future.attr("_outcomes").cast<std::shared_ptr<WorkQueue>>(),
                       reinterpret_cast<std::uintptr_t>(future.ptr())};
  future.attr("_call") = start(std::move(options));
}

void put_async(Client& self, const py::tuple& block, py::handle timeout, py::handle future) {
  const PutCall call(Block::from(block), timeout, false);
  start_for(future, call.wait, [&](AsyncOptions options) {
    return self.put_async(*call.put, call.source, std::move(options));
  });
}

/// A loan that is reclaimed when Python drops it. Until it is over, it keeps its arrays alive.
struct OwnedLoan {
  // It keeps the GIL and ignores Ctrl-C, since the program may write to the buffer right
  // afterwards.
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

std::unique_ptr<OwnedLoan> lend(Client& self, const py::tuple& members, py::handle timeout) {
  const Block block = Block::from(members);
  const PutCall call(block, timeout, true);
  std::shared_ptr<LoanTable::Loan> loan;
  unlocked([&] { loan = self.lend(*call.put, call.source, call.wait); });
  return std::make_unique<OwnedLoan>(py::reinterpret_borrow<py::object>(block.arrays),
                                     self.loans().shared_from_this(), std::move(loan));
}

/// Python lets other threads run while it destroys one of these, which waits for the device.
struct GpuReservation : Reservation {};
struct GpuView {
  std::shared_ptr<GetOperation> operation;
};

/// `order` is of the block's axes.
py::object reserve(Client& self, py::handle name, py::handle step, const py::dtype& dtype,
                   const Placement& placement, const Dims& order,
                   const std::optional<std::string>& attrs, py::handle timeout,
                   const std::optional<device::Context>& gpu) {
  const Wait wait = wait_from(timeout);
  const HeldDtype held = dtype_from(dtype);
  Array block{placement.block_shape(), order, {held.dtype, {nullptr, Dims(order.size())}}};
  add_indexed_axes(block, placement.indexed);
  wire::Put put;
  describe_put(put, name_from(name), count_from(step, "step"), block, placement, attrs,
               wait_mode_for(wait));
  std::optional<Reservation> reservation;
  unlocked([&] { reservation.emplace(self.reserve(std::move(put), wait, gpu)); });
  return gpu ? py::cast(GpuReservation{std::move(*reservation)})
             : py::cast(std::move(*reservation));
}

/// A get that has been sent. `end` frees its lease at once, unless a view still shares it.
struct SentGet {
  std::shared_ptr<GetOperation> operation;
  Wait wait;

  GetOperation& operator*() const {
    if (!operation) throw py::value_error("the get has ended");
    return *operation;
  }
};

SentGet start_get(Client& self, py::handle name, py::handle step, py::handle box, const Dims& halo,
                  const Dims& periodic, bool all_periodic, const wire::Form& form, bool view,
                  bool blocking, py::handle timeout, py::handle block) {
  const Wait wait = wait_from(timeout);
  wire::Get get;
  describe_get(get, name, step, box, wait);
  get.selection.halo = halo;
  get.selection.periodic = periodic;
  get.selection.all_periodic = all_periodic;
  get.form = form;
  get.view = view;
  get.wait_mode = wait_mode_for(wait, blocking);
  std::shared_ptr<GetOperation> sent;
  const auto choice = block.is_none() ? std::nullopt : std::optional(block_choice_from(block));
  LazyUnlock::during([&](LazyUnlock&) {
    sent = std::make_shared<GetOperation>(choice ? self.get_block(std::move(get), *choice, wait)
                                                 : self.get(std::move(get), wait));
  });
  return {sent, wait};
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

py::object arrays_in_place(const SentGet& self, const std::vector<py::dtype>& dtypes) {
  const GetOperation& operation = *self;
  std::optional<std::vector<kernels::Source>> sources;
  unlocked([&] { sources = operation.in_place(); });
  if (!sources) return py::none();
  const py::object owner = py::cast(SentGet(self));
  py::list arrays;
  for (const auto& [data, strides] : *sources) {
    arrays.append(
        array_over(dtypes.at(arrays.size()), operation.delivery().shape, strides, data, owner));
  }
  return arrays;
}

py::object array_on_gpu(const SentGet& self, const py::dtype& dtype, const device::Context& gpu) {
  GetOperation& operation = *self;
  const auto source = operation.in_place_on_gpu(gpu);
  if (!source) return py::none();
  return array_over(dtype, operation.delivery().shape, source->strides, source->data,
                    py::cast(GpuView{self.operation}));
}

/// The array for a sub-array field has further axes, which must be dense.
void copy_to(const SentGet& self, std::vector<py::array> arrays, const device::Transfer* transfer) {
  const GetOperation& operation = *self;
  std::vector<kernels::Target> targets;
  for (auto& array : arrays) {
    targets.push_back({static_cast<std::byte*>(array.mutable_data())});
    for (std::size_t axis = 0; axis < operation.delivery().shape.size(); ++axis) {
      targets.back().strides.push_back(array.strides(axis));
    }
  }
  unlocked([&] { operation.copy_to(targets, transfer); });
}

template <class Reply>
Reply ask(Client& self, const wire::Request& request) {
  wire::Reply reply;
  unlocked([&] { reply = self.ask(request, interruptible()); });
  return expect<Reply>(std::move(reply));
}

/// Sends the request that `make` gives for each step.
template <class Make>
std::vector<wire::Reply> ask_all(Client& self, const std::vector<Step>& steps, const Make& make) {
  std::vector<wire::Request> requests;
  for (const Step step : steps) requests.push_back(make(step));
  std::vector<wire::Reply> replies;
  unlocked([&] { replies = self.ask_all(requests, interruptible()); });
  return replies;
}

/// Pins or unpins the steps, and returns those for which that has succeeded.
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

/// A description of each step, or None if it is not complete.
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

using Arrived = std::vector<std::pair<std::string, Step>>;

/// `streams` has each one's names and its last step. None if the server has forgotten the loop.
std::optional<Arrived> next_arrivals(Client& self, std::uint64_t loop,
                                     std::vector<std::pair<std::vector<std::string>, Step>> streams,
                                     Arrived done, std::int64_t most, py::handle timeout) {
  const Wait wait = wait_from(timeout);
  wire::NextArrivals request{.loop = loop, .most = most, .wait_mode = wait_mode_for(wait)};
  for (auto& [names, after] : streams) request.streams.push_back({std::move(names), after});
  for (auto& [name, step] : done) request.done.push_back({std::move(name), step});
  wire::Arrivals reply;
  LazyUnlock::during([&](LazyUnlock&) { reply = self.next(std::move(request), wait); });
  if (reply.is_forgotten) return std::nullopt;
  Arrived ready;
  for (auto& [name, step] : reply.ready) ready.emplace_back(std::move(name), step);
  return ready;
}

/// A method that takes the request's members as keywords, and returns the reply as a dict.
template <class Request, class Reply = wire::Done>
void bind_request(py::class_<Client>& client, const char* name) {
  client.def(name, [](Client& self, const py::kwargs& members) {
    return to_python(ask<Reply>(self, from_python<Request>(members)));
  });
}

/// Returns the address, the text of its address file if rank 0 has read that, and the identity.
py::tuple identify_process(const std::string& address, bool outside, int world_size,
                           py::handle comm) {
  ConnectArguments arguments{address, outside, world_size};
  if (!comm.is_none()) {
    arguments.rank = comm.attr("rank").cast<int>();
    arguments.ranks = comm.attr("size").cast<int>();
    arguments.broadcast = [comm](std::string mine) {
      return comm.attr("bcast")(py::bytes(mine)).cast<std::string>();
    };
  }
  const auto [options, hello] = identify(arguments);
  py::dict identity(py::arg("rank") = hello.rank, py::arg("ranks") = hello.ranks);
  if (!hello.task.empty()) identity["task"] = hello.task;
  if (!hello.group.empty()) identity["group"] = hello.group;
  return py::make_tuple(py::bytes(options.address), py::bytes(options.directory), identity);
}

void bind_calls(py::module_ module) {
  py::class_<OwnedLoan>(module, "Loan")
      .def("is_over", &OwnedLoan::is_over)
      .def("reclaim", [](OwnedLoan& self) {
        unlocked([&] { self.loans->reclaim(*self.loan, interruptible()); });
        self.is_over();
      });

  py::class_<Reservation>(module, "Reservation")
      .def("array", reserved_array)
      .def("commit", [](Reservation& self,
                        bool protect) { unlocked([&] { self.commit(protect, interruptible()); }); })
      .def("abandon", [](Reservation& self) { unlocked([&] { self.abandon(); }); });

  py::class_<GpuReservation, Reservation>(module, "GpuReservation",
                                          py::release_gil_before_calling_cpp_dtor());
  py::class_<GpuView>(module, "GpuView", py::release_gil_before_calling_cpp_dtor());

  py::class_<SentGet>(module, "SentGet")
      .def("wait",
           [](const SentGet& self) {
             GetOperation& operation = *self;
             unlocked([&] { operation.await(self.wait); });
             const wire::GetReply& delivery = operation.delivery();
             return py::make_tuple(delivery.type.text, delivery.shape, delivery.plugin_applied);
           })
      .def("origin",
           [](const SentGet& self) {
             const wire::GetReply& delivery = (*self).delivery();
             return py::make_tuple(slices_of(delivery.selected), delivery.array_shape);
           })
      .def("end", [](SentGet& self) { self.operation.reset(); })
      .def("copy_to", copy_to, py::arg("arrays"), py::arg("transfer") = py::none())
      .def("in_place", arrays_in_place)
      .def("in_place_on_gpu", array_on_gpu);
}

}  // namespace

void bind_client(py::module_ module) {
  bind_calls(module);
  py::class_<wire::Form>(module, "Form")
      .def(py::init([](bool fortran, const Dims& axes, bool soa, std::string field,
                       std::string plugin, std::string digest, bool as_stored,
                       std::vector<wire::GpuId> gpus) {
             return wire::Form{{fortran, axes}, soa, field, plugin, digest, as_stored, gpus};
           }),
           py::arg("fortran"), py::arg("axes"), py::arg("soa"), py::arg("field"), py::arg("plugin"),
           py::arg("digest"), py::arg("as_stored") = false, py::arg("gpus") = py::list());

  module.def("identify", identify_process);
  module.def("read_address_file",
             [](const std::string& folder) { return py::bytes(wire::read_address_file(folder)); });

  py::class_<Client> client(module, "Client");
  client
      .def(py::init([](const std::string& address, const std::string& directory, bool tcp,
                       bool brief, py::handle timeout, const py::kwargs& members) {
        const ConnectOptions options{address, directory, tcp, brief};
        const auto hello = from_python<wire::Hello>(members);
        std::unique_ptr<Client> connected;
        const Wait wait = wait_from(timeout);
        unlocked([&] { connected = std::make_unique<Client>(options, hello, wait); });
        connected->async_puts.is_alone = is_alone_but_for_puts;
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
      .def("put", [](Client& self, const py::tuple& block,
                     py::handle timeout) { put(self, Block::from(block), timeout); })
      .def("put_block",
           [](Client& self, const py::tuple& block, py::handle timeout, py::handle origin) {
             put_block(self, Block::from(block), timeout, origin);
           })
      .def("blocks", list_blocks)
      .def("put_async", put_async)
      .def("await_async",
           [](Client& self, const SentGet& started, py::handle future) {
             start_for(future, started.wait, [&](AsyncOptions options) {
               return self.await_async(started.operation, std::move(options));
             });
           })
      .def("lend", lend)
      .def("server", [](const Client& self) { return self.welcome().server; })
      .def("reserve", reserve)
      .def("start_get", start_get)
      .def("describe",
           [](Client& self, py::handle name, py::handle step, py::handle timeout,
              bool until_complete) {
             const Wait wait = wait_from(timeout);
             const wire::Describe describe{std::string(name_from(name)), count_from(step, "step"),
                                           wait_mode_for(wait), until_complete};
             wire::Description found;
             LazyUnlock::during([&](LazyUnlock&) { found = self.describe(describe, wait); });
             return to_python(found);
           })
      .def("release",
           [](Client& self, std::string name, Step step) {
             const wire::Release release{std::move(name), step};
             LazyUnlock::during([&](LazyUnlock&) { self.release(release, interruptible()); });
           })
      .def("next_arrivals", next_arrivals)
      .def("get_all", get_all)
      .def("describe_all", describe_all)
      .def("keep_all", keep_all)
      .def("close", [](Client& self, const std::string& failure) {
        unlocked([&] { self.close({failure}, interruptible()); });
      });
  bind_request<wire::LatestStep, wire::StepOffer>(client, "latest");
  bind_request<wire::Finish>(client, "finish");
  bind_request<wire::Delete>(client, "delete");
  bind_request<wire::List, wire::Names>(client, "variables");
  bind_request<wire::GetStatus, wire::Status>(client, "inspect");
  bind_request<wire::Declare>(client, "declare");
  bind_request<wire::TaskStarted>(client, "task_started");
  bind_request<wire::TaskPaused>(client, "task_paused");
  bind_request<wire::RankEnded>(client, "rank_ended");
  bind_request<wire::PinStep>(client, "keep");
  bind_request<wire::WatchFiles, wire::FileUpdates>(client, "watch_files");
  bind_request<wire::ReviewFiles, wire::FileUpdates>(client, "review_files");
  module.def("file_id", [](const py::bytes& path) { return wire::path_state_at(path).id; });
  bind_request<wire::ForgetRun>(client, "forget");
  bind_request<wire::Save, wire::Saved>(client, "save");
}

}  // namespace hetstage::python
