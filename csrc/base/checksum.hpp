#pragma once

#include <cstdint>
#include <string_view>

namespace hetstage {

/// CRC-32C, as in iSCSI. `before` is that of the bytes that precede these.
std::uint32_t checksum(std::string_view bytes, std::uint32_t before = 0);

}  // namespace hetstage
