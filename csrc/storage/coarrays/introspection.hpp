/// What can be told of the running program from its code and its stack, without symbols.
#pragma once

#include <cstdint>
#include <optional>

namespace hetstage::coarrays {

/// A digest of the executable's machine code.
std::uint64_t build_digest();

/// How far into its executable or library `address` lies, which is the same in every run. Nothing
/// for the stack and the heap.
std::optional<std::uintptr_t> offset_in_module(const void* address);

/// Where the function that `return_address` leads back to will itself return.
const void* next_return_address(const void* return_address);

/// The start of the function that `return_address` leads back to.
const void* function_of(const void* return_address);

/// Whether `second` is the function that lies right behind `first`.
bool follows(const void* second, const void* first);

}  // namespace hetstage::coarrays
