#pragma once

// The only ways between a caller's elements and staging.

#include "capi/arrays.hpp"
#include "client/client.hpp"

namespace hetstage::capi {

/// For an array in a GPU's memory, with all that `next` links; null for one in the host's.
std::shared_ptr<const device::Transfer> transfer_for(const hetstage_array& array);

/// What a put of the array copies. `type` is that of the block: the array's, or its fields' record.
client::Contents contents_of(const Array& array, const wire::ElementType& type);

/// The form in which to ask for elements that are to go into the array.
wire::Form form_for(const Array& out);

/// Copies what has been read. `targets` are parts of `out`, in the order of the record's fields.
void copy_out(const client::Reading& reading, const std::vector<kernels::Target>& targets,
              const Array& out);

}  // namespace hetstage::capi
