#pragma once

// A caller's hetstage_array, checked.

#include "capi/dtypes.hpp"
#include "device/transfer.hpp"

namespace hetstage::capi {

/// An array of whole elements, or of one field of records.
struct Plane {
  const Dtype* dtype;
  std::string field;
  kernels::Target elements;
};

struct Array {
  Dims shape;
  Dims order;                 ///< The layout that the caller has named, or else that it lies in.
  std::vector<Plane> planes;  ///< At least one. If there are several, each has a field.
  std::shared_ptr<const device::Transfer> transfer;  ///< If the elements are a GPU's.

  bool has_fields() const { return !planes.front().field.empty(); }
};

enum class Access { none, read, write };

/// Throws Failure. Never touches the elements, which may be a GPU's.
Array check_array(const hetstage_array* array, Access access);

/// An array that the library hands out. `described` points into it, so it stays where it is.
class Shown {
 public:
  Shown(const Dtype& dtype, const Dims& shape, const kernels::Source& elements = {});
  Shown(const Shown&) = delete;

  const hetstage_array* described() const { return &described_; }

 private:
  Dims shape_;
  Dims strides_;
  hetstage_array described_;
};

}  // namespace hetstage::capi
