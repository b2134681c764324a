#include "hdf5/library/library.hpp"

#include <dlfcn.h>

namespace hetstage::hdf5 {

Library::Library(void* handle) : handle(handle) {
#define X(result, name, ...)                            \
  name = reinterpret_cast<decltype(name)>(find(#name)); \
  if (!name) refuse("it has no " #name);
  HETSTAGE_HDF5_FUNCTIONS(X)
#undef X
  const Hid id = H5VLget_connector_id_by_value(0);
  const ConnectorClass* found = nullptr;
  if (id < 0 || H5VLintrospect_get_conn_cls(this, id, 0, &found) < 0 || found->version != 3) {
    refuse("its interface for connectors is not version 3");
  }
  native = *found;
  default_transfer = &constant("H5P_LST_DATASET_XFER_ID_g");
  H5Idec_ref(id);
}

void* Library::find(const char* name) const { return ::dlsym(handle, name); }

const Hid& Library::constant(const char* name) const {
  const auto* own = static_cast<const Hid*>(find(name));
  // A program that uses the variable may have been given the only live copy, by its linker.
  const auto* live = own && *own > 0 ? own : static_cast<const Hid*>(::dlsym(RTLD_DEFAULT, name));
  if (!live) refuse("this HDF5 has no ", name, ".");
  return *live;
}

void throw_library_failure() { throw LibraryFailure{h5().H5Eget_current_stack()}; }

std::string describe_exception() {
  try {
    throw;
  } catch (const LibraryFailure& failure) {
    h5().H5Idec_ref(failure.stack);
    return "a call of HDF5 has failed.";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void report_to_library() noexcept {
  try {
    throw;
  } catch (const LibraryFailure& failure) {
    h5().H5Eset_current_stack(failure.stack);
  } catch (const std::exception& error) {
    using Push = Status(Hid, const char*, const char*, unsigned, Hid, Hid, Hid, const char*, ...);
    reinterpret_cast<Push*>(h5().find("H5Epush2"))(
        default_stack, "hetstage", "connector", 0, h5().constant("H5E_ERR_CLS_g"),
        h5().constant("H5E_VOL_g"), h5().constant("H5E_CANTOPERATE_g"), "hetstage: %s",
        error.what());
  }
}

Id native_access_list() {
  Id list(h5().H5Pcreate(h5().constant("H5P_CLS_FILE_ACCESS_ID_g")));
  ok(h5().H5Pset_vol(list, Id(h5().H5VLget_connector_id_by_value(0)), nullptr));
  return list;
}

}  // namespace hetstage::hdf5
