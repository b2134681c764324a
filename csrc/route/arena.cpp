#include "route/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>

namespace hetstage::route {

Descriptor Arena::create(const wire::RoutePlan& plan) {
  Descriptor file(checked(::memfd_create("hetstage-route", MFD_CLOEXEC), "memfd_create"));
  pool::Segment(0, Descriptor(checked(::dup(file.get()), "dup")), plan.size_bytes, false)
      .back(0, plan.size_bytes);
  return file;
}

Arena::Arena(const Descriptor& file, const wire::RoutePlan& plan, bool writes_elements)
    : mapping_(file.get(), plan.size_bytes, true),
      elements_(mapping_.data() + plan.data_offset, plan.size_bytes - plan.data_offset) {
  if (!writes_elements)
    checked(::mprotect(elements_.data(), elements_.size(), PROT_READ), "mprotect");
}

void Arena::discard_elements() { ::madvise(elements_.data(), elements_.size(), MADV_REMOVE); }

}  // namespace hetstage::route
