#pragma once

// Sizes in bytes, as people write them.

#include <cstdint>
#include <optional>
#include <string_view>

namespace hetstage {

/// Reads text such as "65536", "512 MiB" or "1.5gb". "GB" is 10^9; "GiB" is 2^30, and so is "G", as
/// in Slurm. Fractions of a byte are dropped. None if the text is no size, or is over 2^60 bytes.
std::optional<std::int64_t> parse_size(std::string_view text);

}  // namespace hetstage
