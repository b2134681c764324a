#include "server/io/server.hpp"

#include <fcntl.h>

#include "client/frontend/dtype.hpp"
#include "device/memory.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "python/records.hpp"
#include "python/selections.hpp"
#include "server/mover/mover.hpp"
#include "wire/tcp.hpp"

namespace hetstage::python {
namespace {

using namespace server;

/// Calls `runner(name, bytes, dtype text, shape, box, array shape)`, which returns a Dtype
/// and a C-ordered array, or raises with the text that the reader is to see.
PluginOutput run_plugin(py::handle runner, const PluginInput& input) {
  const py::gil_scoped_acquire locked;
  try {
    using Data = decltype(input.data);
    const py::capsule owner(new Data(input.data),
                            [](void* data) { delete static_cast<Data*>(data); });
    const py::array_t<std::uint8_t> bytes(product(input.shape) * input.type.size_bytes,
                                          reinterpret_cast<std::uint8_t*>(input.data.get()), owner);
    const py::tuple result = runner(input.plugin, bytes, input.type.text, input.shape,
                                    slices_of(input.selected), input.array_shape);
    py::array array = result[1];
    PluginOutput output{result[0].cast<client::Dtype>().type(), shape_of(array)};
    const auto* data = static_cast<const std::byte*>(array.data());
    output.data = {data, [held = array.release()](const std::byte*) {
                     const py::gil_scoped_acquire locked;
                     held.dec_ref();
                   }};
    return output;
  } catch (const py::error_already_set& error) {
    throw Error(ErrorCode::plugin, py::str(error.value()));
  }
}

/// The server maps the memory at once, so that it takes no block that it could not read later.
GpuMemory allocate_gpu_memory(const wire::GpuId& gpu, std::int64_t least_bytes) {
  const device::Context context = device::primary_context(gpu);
  const device::ContextScope current(context);
  auto [descriptor, size_bytes] = device::allocate_shared(context, least_bytes);
  auto mapping =
      std::make_shared<device::SharedMapping>(context, descriptor.get(), size_bytes, false);
  return {std::move(descriptor), size_bytes,
          std::bind_front(&device::SharedMapping::copy_to_host, std::move(mapping))};
}

wire::Directory directory_of(const py::dict& members) {
  return {members["token"].cast<std::string>(),
          from_python<std::vector<wire::Contact>>(members["servers"]),
          members["near"].cast<decltype(wire::Directory::near)>()};
}

Group group_of(const wire::Directory& directory, NodeId self) {
  const wire::Contact& own = directory.servers.at(self);
  Group group{self, static_cast<NodeId>(directory.servers.size()),
              directory.stores_near("").front(), directory.stores_near(""),
              own.stores ? std::vector{self} : directory.stores_near(own.host)};
  for (const wire::Contact& contact : directory.servers) group.hosts.push_back(contact.host);
  return group;
}

Config config_of(const py::dict& settings, const py::capsule& backend, py::handle plugins,
                 py::handle runner) {
  return {.memory_bytes = settings["memory_bytes"].cast<std::int64_t>(),
          .spill_folder = settings["spill_folder"].cast<std::string>(),
          .spill_bytes = settings["spill_bytes"].cast<std::int64_t>(),
          .gpu_memory_bytes = settings["gpu_memory_bytes"].cast<std::int64_t>(),
          .allocate_gpu_memory = allocate_gpu_memory,
          .policy = from_python<Policy>(settings["policy"]),
          .threads = settings["threads"].cast<int>(),
          .kernels = *backend.get_pointer<kernels::Backend>(),
          .plugins = from_python<std::vector<wire::PluginInfo>>(plugins),
          .run_plugin = [runner](const PluginInput& input) { return run_plugin(runner, input); },
          .trace_file = settings["trace_file"].cast<std::string>(),
          .epoch = settings["epoch"].cast<double>(),
          .silence_seconds = settings["silence_seconds"].cast<double>(),
          .keep_folder = settings["keep_folder"].cast<std::string>(),
          .restore_folder = settings["restore_folder"].cast<std::string>(),
          .salvage = settings["salvage"].cast<bool>(),
          .rejoin_seconds = settings["rejoin_seconds"].cast<double>(),
          .patience_seconds = settings["patience_seconds"].cast<double>()};
}

Descriptor duplicate(int fd) { return Descriptor(checked(::fcntl(fd, F_DUPFD_CLOEXEC, 0), "dup")); }

}  // namespace

void bind_server(py::module_ module) {
  py::class_<Listeners>(module, "Doors")
      .def(py::init<const std::string&, const std::string&>())
      .def("port", [](const Listeners& self) { return self.tcp ? wire::port_of(self.tcp) : 0; });

  module.def(
      "run_mover",
      [](int socket, mpi::Handle communicator, int max_tag, double stall_seconds,
         double drain_seconds) {
        return run_mover(duplicate(socket), communicator, max_tag, stall_seconds, drain_seconds);
      },
      py::call_guard<py::gil_scoped_release>());

  py::class_<Server>(module, "Server", py::release_gil_before_calling_cpp_dtor())
      .def(py::init([](const py::dict& settings, const py::dict& members, NodeId self,
                       Listeners& listeners, const std::vector<int>& movers,
                       const py::capsule& backend, py::handle plugins, py::handle runner) {
             const auto directory = directory_of(members);
             Config config = config_of(settings, backend, plugins, runner);
             config.group = group_of(directory, self);
             std::vector<Descriptor> links;
             for (const int socket : movers) links.push_back(duplicate(socket));
             return std::make_unique<Server>(config, directory, std::move(listeners),
                                             std::move(links));
           }),
           py::keep_alive<1, 9>())
      .def("run", &Server::run, py::call_guard<py::gil_scoped_release>());

  module.def("publish", [](const std::string& folder, const py::dict& members) {
    wire::publish(folder, directory_of(members));
  });
  module.def("link", [](const std::string& folder, const std::string& service,
                        const std::string& run) { wire::link(folder, service, run); });
}

}  // namespace hetstage::python
