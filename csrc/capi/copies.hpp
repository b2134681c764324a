#pragma once

// A caller's elements, in the forms in which the client copies them.

#include "capi/arrays.hpp"
#include "client/client.hpp"

namespace hetstage::capi {

/// For an array in a GPU's memory, with all that `next` links; null for one in the host's.
std::shared_ptr<const device::Transfer> transfer_for(const hetstage_array& array);

/// What a put of the array copies. `type` is that of the block: the array's, or its fields' record.
client::BlockSource contents_of(const Array& array, const wire::ElementType& type);

/// The form in which to ask for elements that are to go into the array.
wire::Form form_for(const Array& out);

}  // namespace hetstage::capi
