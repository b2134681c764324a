#pragma once

#include "client/frontend/dtype.hpp"

namespace hetstage::capi {

/// The dtype that a text names. It lasts as long as the process, as the header promises of every
/// dtype that the library hands out. Thread-safe. Throws BadArgument.
const Dtype& dtype_of(std::string_view spelling);

}  // namespace hetstage::capi
