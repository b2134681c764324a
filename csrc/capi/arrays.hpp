#pragma once

// hetstage_array and hetstage_placement as the front end's types. All of these throw BadArgument.

#include "capi/dtypes.hpp"
#include "capi/errors.hpp"
#include "client/frontend/block.hpp"

namespace hetstage::capi {

enum class Access { none, read, write };

/// Never touches the elements, which may be a GPU's.
Array check_array(const hetstage_array* array, Access access);

/// Overwrites `put` with a writer's arguments, for the subject's variable and step.
void describe_put(wire::Put& put, const Subject& subject, const Array& block,
                  const hetstage_placement* where, wire::WaitMode wait_mode);
/// For messages; empty for the whole array.
std::string box_text(const wire::Put& put);

/// An array that the library hands out. `described` points into it, so it cannot be moved.
class ExportedArray {
 public:
  ExportedArray(const Dtype& dtype, const Dims& shape, const kernels::Source& elements = {});
  ExportedArray(const ExportedArray&) = delete;

  const hetstage_array* described() const { return &described_; }

 private:
  Dims shape_;
  Dims strides_;
  hetstage_array described_;
};

}  // namespace hetstage::capi
