#pragma once

#include <pybind11/pybind11.h>

#include "client/data/put_operation.hpp"

namespace hetstage::python {

/// If `arrays` is a pair of arrays and a Transfer, returns the second and leaves the first.
std::shared_ptr<const device::Transfer> take_transfer(pybind11::handle& arrays);

/// The contents whose addresses NumPy arrays have stood in for.
client::DeviceSource on_device(std::shared_ptr<const device::Transfer> transfer,
                               const client::BlockSource& contents, std::size_t element_bytes);

}  // namespace hetstage::python
