#include "python/bindings.hpp"

PYBIND11_MODULE(_engine, module) {
  using namespace hetstage::python;
  module.doc() = "The C++ engine of hetstage. Private: use the hetstage package.";
  bind_kernels(module.def_submodule("kernels"));
  bind_device(module.def_submodule("device"));
  bind_errors(module);
  bind_arguments(module);
  bind_dtypes(module);
  bind_geometry(module);
  bind_async(module);
  bind_client(module);
  bind_stage(module);
  bind_fast_paths(module);
  bind_server(module);
}
