#pragma once

// NumPy's dtypes as the front end's, and back. hetstage.arrays.dtypes converts each once.

#include "client/frontend/dtype.hpp"
#include "python/arrays.hpp"

namespace hetstage::python {

/// Keeps its Dtype alive. It must be dropped with the GIL.
struct HeldDtype {
  py::object owner;
  const client::Dtype* dtype;
};

/// Raises TypeError if the dtype cannot be staged.
HeldDtype dtype_from(const py::dtype& dtype);
py::dtype to_numpy(const wire::ElementType& type);

}  // namespace hetstage::python
