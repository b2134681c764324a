#pragma once

#include <pybind11/pybind11.h>

namespace hetstage::python {

void bind_arguments(pybind11::module_ module);
void bind_async(pybind11::module_ module);
void bind_client(pybind11::module_ module);
void bind_device(pybind11::module_ module);
void bind_dtypes(pybind11::module_ module);
void bind_errors(pybind11::module_ module);
void bind_fast_paths(pybind11::module_ module);
void bind_geometry(pybind11::module_ module);
void bind_kernels(pybind11::module_ module);
void bind_server(pybind11::module_ module);
void bind_stage(pybind11::module_ module);

}  // namespace hetstage::python
