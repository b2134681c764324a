// What HDF5 loads. Each libhdf5 of the process gets a copy of its own native connector's class,
// with some callbacks replaced; objects are the native ones, so nothing is wrapped.

#include <dlfcn.h>

#include <array>
#include <climits>
#include <filesystem>
#include <mutex>

#include "hdf5/datasets/dataset.hpp"
#include "hdf5/files/driver.hpp"
#include "hdf5/publish/close.hpp"
#include "hdf5/vol/file_callbacks.hpp"
#include "hdf5/vol/object_callbacks.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr int connector_value = 26725;
constexpr std::size_t max_libraries = 4;

/// Never destroyed: HDF5 closes files in an exit handler.
std::array<Connector*, max_libraries> connectors;
std::mutex connectors_mutex;

/// Callbacks have no argument that tells their library, so each slot has functions of its own.
template <std::size_t slot, auto callback>
struct Entry;
template <std::size_t slot, class Result, class... Argument, Result (*callback)(Argument...)>
struct Entry<slot, callback> {
  static Result call(Argument... arguments) noexcept {
    Library* outer = std::exchange(calling_library, connectors[slot]);
    Result result{};
    try {
      result = callback(arguments...);
    } catch (...) {
      report_to_library();
      if constexpr (std::is_integral_v<Result>) result = -1;
    }
    calling_library = outer;
    return result;
  }
};

Status closed(Status status) {
  if (status >= 0) publish_closed_files();
  return status;
}

Status close_file(void* object, Hid transfer, void**) {
  const Location self{file_id};
  const bool any_borrows = std::ranges::any_of(connector().files, &File::may_borrow);
  const File* own = any_borrows ? file_of_object(object, &self, transfer) : nullptr;
  ok(h5().native.file.close(object, transfer, nullptr));
  for (File& file : connector().files) {
    if (file.mpio_object == object) file.mpio_object = nullptr;
    if (&file == own && !is_closed(file)) file.end_borrowing();
  }
  return closed(0);
}
Status close_dataset(void* object, Hid transfer, void**) {
  return closed(Dataset::close(object, transfer));
}
Status close_group(void* object, Hid transfer, void**) {
  return closed(h5().native.group.close(object, transfer, nullptr));
}
Status close_attribute(void* object, Hid transfer, void**) {
  return closed(h5().native.attribute.close(object, transfer, nullptr));
}
Status close_datatype(void* object, Hid transfer, void**) {
  return closed(h5().native.datatype.close(object, transfer, nullptr));
}

void* open_object(void* from, const Location* location, int* id_type, Hid transfer, void**) {
  const LinksWithDriver links(from, *location);
  return h5().native.object.open(from, location, id_type, transfer, nullptr);
}

template <auto kind>
void* open_by_name(void* from, const Location* location, const char* name, Hid access, Hid transfer,
                   void**) {
  const LinksWithDriver links(from, *location);
  return (h5().native.*kind).open(from, location, name, access, transfer, nullptr);
}

template <auto kind, auto callback>
Status operate_at(void* from, const Location* location, AnyOperation* operation, Hid transfer,
                  void**) {
  const LinksWithDriver links(from, *location);
  // An iteration may end with any value of the program's, which is passed on.
  return (h5().native.*kind.*callback)(from, location, operation, transfer, nullptr);
}

/// H5close may be followed by H5open, and then all ids are new.
Status end_library() {
  close_open_files();
  h5().driver = 0;
  connector().awaits_end = false;
  return 0;
}

/// Once HDF5 has found the connector, its plugin path is again what the program has chosen.
void leave_plugin_path(const Library& library) {
  Dl_info own{.dli_fname = ""};
  ::dladdr(&connectors, &own);
  char first[PATH_MAX] = {};
  library.H5PLget(0, first, sizeof first);
  if (std::filesystem::path(own.dli_fname).parent_path() == first) library.H5PLremove(0);
}

template <std::size_t slot>
ConnectorClass callbacks_for(ConnectorClass all) {
  connectors[slot]->open_for_driver = Entry<slot, open_for_driver>::call;
  all.value = connector_value;
  all.name = "hetstage";
  all.release = 1;
  all.initialize = [](Hid) {
    if (std::exchange(connectors[slot]->awaits_end, true)) return 0;
    leave_plugin_path(*connectors[slot]);
    return connectors[slot]->H5atclose([](void*) { Entry<slot, end_library>::call(); }, nullptr);
  };
  all.terminate = nullptr;
  all.attribute.close = Entry<slot, close_attribute>::call;
  all.datatype.close = Entry<slot, close_datatype>::call;
  all.group.close = Entry<slot, close_group>::call;
  all.group.open = Entry<slot, open_by_name<&ConnectorClass::group>>::call;
  all.group.specific = Entry<slot, on_group_specific>::call;
  all.dataset.open = Entry<slot, open_by_name<&ConnectorClass::dataset>>::call;
  all.dataset.create = Entry<slot, create_dataset>::call;
  all.dataset.read = Entry<slot, read_datasets>::call;
  all.dataset.write = Entry<slot, write_datasets>::call;
  all.dataset.get = Entry<slot, on_dataset_get>::call;
  all.dataset.specific = Entry<slot, on_dataset_specific>::call;
  all.dataset.optional = Entry<slot, on_dataset_optional>::call;
  all.dataset.close = Entry<slot, close_dataset>::call;
  all.file.create = Entry<slot, on_file_create>::call;
  all.file.open = Entry<slot, on_file_open>::call;
  all.file.get = Entry<slot, on_file_get>::call;
  all.file.specific = Entry<slot, on_file_specific>::call;
  all.file.optional = Entry<slot, on_file_optional>::call;
  all.file.close = Entry<slot, close_file>::call;
  using Objects = decltype(all.object);
  using Links = decltype(all.link);
  all.link.get = Entry<slot, operate_at<&ConnectorClass::link, &Links::get>>::call;
  all.object.get = Entry<slot, operate_at<&ConnectorClass::object, &Objects::get>>::call;
  all.link.create = Entry<slot, create_link>::call;
  all.link.move = Entry<slot, move_link>::call;
  all.link.specific = Entry<slot, on_link_specific>::call;
  all.object.specific = Entry<slot, on_object_specific>::call;
  all.object.optional = Entry<slot, operate_at<&ConnectorClass::object, &Objects::optional>>::call;
  all.object.open = Entry<slot, open_object>::call;
  all.object.copy = Entry<slot, copy_object>::call;
  return all;
}

void check_release(void* handle) {
  using Get = Status(unsigned*, unsigned*, unsigned*);
  const auto get = reinterpret_cast<Get*>(::dlsym(handle, "H5get_libversion"));
  if (!get) refuse("it is linked statically. Link the program with a shared libhdf5");
  unsigned major = 0, minor = 0, patch = 0;
  get(&major, &minor, &patch);
  if (major == 1 && minor < 14) {
    refuse("HDF5 ", major, '.', minor, '.', patch, " is too old. Use 1.14 or later");
  }
}

const ConnectorClass* class_for(const char* library) {
  constexpr std::array makers{callbacks_for<0>, callbacks_for<1>, callbacks_for<2>,
                              callbacks_for<3>};
  static_assert(makers.size() == max_libraries);
  void* handle = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  check_release(handle);
  const std::lock_guard lock(connectors_mutex);
  for (std::size_t slot = 0; slot < max_libraries; ++slot) {
    Connector*& known = connectors[slot];
    if (!known) {
      known = new Connector(handle);
      known->callbacks = makers[slot](known->native);
      // It comes after HDF5's own handler, and so runs before it.
      ::on_exit([](int status, void*) { status != 0 ? note_failing_exit() : void(); }, nullptr);
    }
    if (known->handle == handle) return &known->callbacks;
  }
  refuse("the process has loaded ", max_libraries, " others already");
}

/// After all exit handlers, which may still close files.
__attribute__((destructor)) void on_unload() { end_process(); }

}  // namespace
}  // namespace hetstage::hdf5

using namespace hetstage::hdf5;

extern "C" HETSTAGE_API int H5PLget_plugin_type() { return plugin_is_connector; }

extern "C" HETSTAGE_API const void* H5PLget_plugin_info() {
  Dl_info caller{.dli_fname = ""};
  ::dladdr(__builtin_return_address(0), &caller);
  try {
    return class_for(caller.dli_fname);
  } catch (const std::exception& error) {
    print_warning(
        hetstage::text("cannot stage the files of ", caller.dli_fname, ": ", error.what(), "."));
    // No HDF5 takes this for a connector, nor an old one for the filter that it may be looking for.
    static const ConnectorClass none{.value = -1, .name = ""};
    return &none;
  }
}
