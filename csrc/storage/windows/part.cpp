#include "storage/windows/part.hpp"

#include <cmath>
#include <filesystem>

namespace hetstage::windows {

std::uint64_t fnv1a(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

Part::Part(const Request& request, std::size_t bytes) : size(bytes), offset(request.offset) {
  if (!*request.on_storage || request.factor == 0) return;
  const std::size_t page = page_bytes();
  const auto share = std::min<std::size_t>(size, std::ceil(size * request.factor));
  if (request.factor == 1) {
    stored_size = size;
  } else if (request.storage_first) {
    stored_size = std::min(size, round_up(share, page));
  } else {
    stored_start = (size - share) / page * page;
    stored_size = size - stored_start;
  }
  file = fnv1a(std::filesystem::absolute(request.filename).lexically_normal().native());
}

}  // namespace hetstage::windows
