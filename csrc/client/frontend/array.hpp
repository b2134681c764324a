#pragma once

// A caller's array, in whatever language it was described.

#include "client/data/put_operation.hpp"
#include "client/frontend/dtype.hpp"

namespace hetstage::client {

/// Elements of one dtype in the caller's memory. It owns neither.
struct Elements {
  const Dtype* dtype = nullptr;
  kernels::Target memory;
};

/// An array of whole elements, or of records that are split into an array for each field.
struct Array {
  struct Field {
    std::string name;
    Elements elements;
  };

  Dims shape;
  Dims order;      ///< The layout that the caller has named, or else the one that it lies in.
  Elements whole;  ///< Unless there are `fields`.
  std::vector<Field> fields;
  std::shared_ptr<const device::Transfer> transfer;  ///< If the memory is a GPU's.

  const Elements& first() const { return fields.empty() ? whole : fields.front().elements; }
};

/// The order of axes that is closest to these strides, in which a copy is quickest.
Dims order_in_memory(const Dims& shape, const Dims& strides);

/// An order as a reader asks for it. "C" and "F" suit any number of axes, so an array of the wrong
/// rank is reported as that, and not as a wrong layout.
Layout layout_of(const Dims& order);

/// Asks for the elements as they are stored, for a GPU converts many times faster than a server.
void ask_for_gpu(wire::Form& form, const device::Context& gpu);

/// What a put of the array copies. `type` is that of the block: the array's, or its fields' record.
BlockSource source_of(const Array& array, const wire::ElementType& type);

}  // namespace hetstage::client
