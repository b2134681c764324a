#include "storage/coarrays/introspection.hpp"

#include <link.h>
#include <unwind.h>

#include <span>

#include "storage/coarrays/digest.hpp"

namespace hetstage::coarrays {
namespace {

/// Calls `visit(module's base, segment)` on the loaded segments of each module, the executable
/// first, and ends after a module for which it returned true.
template <class Visit>
void each_segment(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* erased) {
        int done = 0;
        for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum))
          if (segment.p_type == PT_LOAD)
            done |= (*static_cast<Visit*>(erased))(module->dlpi_addr, segment);
        return done;
      },
      &visit);
}

}  // namespace

std::uint64_t build_digest() {
  std::uint64_t sum = 0;
  each_segment([&](std::uintptr_t base, const auto& segment) {
    if (segment.p_flags & PF_X)
      sum ^= digest({reinterpret_cast<std::byte*>(base + segment.p_vaddr), segment.p_filesz});
    return true;
  });
  return sum;
}

std::optional<std::uintptr_t> offset_in_module(const void* address) {
  std::optional<std::uintptr_t> found;
  each_segment([&](std::uintptr_t base, const auto& segment) {
    const auto offset = reinterpret_cast<std::uintptr_t>(address) - base;
    if (offset - segment.p_vaddr < segment.p_memsz) found = offset;
    return found.has_value();
  });
  return found;
}

const void* next_return_address(const void* return_address) {
  struct Search {
    const void *known, *previous = nullptr, *found = nullptr;
  } search{return_address};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* erased) {
        auto& search = *static_cast<Search*>(erased);
        const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(frame));
        if (search.previous == search.known) search.found = address;
        search.previous = address;
        return search.found ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  return search.found;
}

const void* function_of(const void* return_address) {
  return return_address ? _Unwind_FindEnclosingFunction(const_cast<void*>(return_address))
                        : nullptr;
}

bool follows(const void* second, const void* first) {
  if (!second || !first) return false;
  // Functions are aligned, so there may be padding between them.
  for (const int gap : {0, 16, 32, 64})
    if (const void* before = function_of(static_cast<const char*>(second) - gap))
      return before == first;
  return false;
}

}  // namespace hetstage::coarrays
