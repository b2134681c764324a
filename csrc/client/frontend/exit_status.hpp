#pragma once

#include <cstdlib>

namespace hetstage::client {

/// Has a process that is about to end with status 0 end with 1, if `has_failed` says so then.
/// glibc lets an exit handler call `exit`, and goes on with the remaining handlers.
template <bool (*has_failed)()>
void check_at_exit() {
  const auto check = [](int status, void*) {
    if (status == 0 && has_failed()) std::exit(EXIT_FAILURE);
  };
  ::on_exit(check, nullptr);
}

}  // namespace hetstage::client
