#pragma once

// Digests, by which a late put is compared with what readers have been given. They guard against
// mistakes, not against an adversary, and they are stored: see docs/service.md.

#include "kernels/copy.hpp"
#include "wire/messages.hpp"

namespace hetstage::server {

using Digest = std::uint64_t;

/// The sum of a hash of each element and its position. So the digests of disjoint parts add up to
/// that of the whole, whatever their layouts. The padding of records is left out.
Digest digest_elements(const kernels::Source& elements, const Hyperslab& positions,
                       const wire::ElementType& type);

/// One for each member of the object that these JSON objects give when they are merged, sorted.
std::vector<Digest> digest_attrs(const std::vector<std::string>& oldest_first);

}  // namespace hetstage::server
