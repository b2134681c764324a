#include "kernels/simd/isa.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace hetstage::kernels {
namespace {

constexpr std::array<std::string_view, 3> widest_first{"avx512", "avx2", "portable"};

std::atomic<const Isa*> active{nullptr};

/// Null if this CPU cannot run it.
const Isa* find_supported(std::string_view name) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (name == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vbmi")) {
    return &avx512_isa;
  }
  if (name == "avx2" && __builtin_cpu_supports("avx2")) return &avx2_isa;
#endif
  return name == "portable" ? &portable_isa : nullptr;
}

}  // namespace

const std::int64_t min_isa_copy_bytes = 2048;

const Isa& active_isa() {
  if (active.load() == nullptr) {
    const char* cap = std::getenv("HETSTAGE_ISA");
    cap_isa(cap != nullptr && *cap != '\0' ? cap : "avx512");
  }
  return *active.load();
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const auto name : widest_first) {
    if (find_supported(name) != nullptr) names.emplace_back(name);
  }
  return names;
}

void cap_isa(const std::string& name) {
  const auto cap = std::ranges::find(widest_first, name);
  if (cap == widest_first.end()) {
    throw std::invalid_argument("HETSTAGE_ISA is '" + name +
                                "', which names no instruction set. Set it to avx512, avx2 or "
                                "portable, or unset it.");
  }
  active = find_supported(*std::find_if(cap, widest_first.end(), find_supported));
}

}  // namespace hetstage::kernels
