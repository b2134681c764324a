#include "storage/coarrays/double_buffer.hpp"

#include <fcntl.h>

namespace hetstage::coarrays {
namespace {

/// The disk starts on each such piece while the next is copied.
constexpr std::size_t piece_bytes = 4 << 20;

std::uint64_t total(const Digests& digests) { return digest(std::as_bytes(std::span(digests))); }

}  // namespace

Digests digests(Bytes memory, std::size_t segment_bytes) {
  Digests found;
  found.reserve(memory.size() / segment_bytes + 1);
  for (std::size_t at = 0; at < memory.size(); at += segment_bytes)
    found.push_back(digest(memory.subspan(at, std::min(segment_bytes, memory.size() - at))));
  return found;
}

void DoubleBuffer::load(Bytes memory) {
  const std::string& path = extent->target().path;
  read_at(extent->fd(), memory, entry.offset + entry.copy * entry.stride(), path);
  held.at(entry.copy) = digests(memory, entry.segment_bytes);
  if (total(held[entry.copy]) != entry.digest)
    fail(EIO, path, " is damaged: it does not hold what was written to it. Put a good ",
         "copy of the folder back, ", start_anew);
}

bool DoubleBuffer::store(Bytes memory, Digests now) {
  if (now == held[entry.copy]) return false;
  entry.copy = 1 - entry.copy;
  const Digests& old = held[entry.copy];
  const auto differs = [&](std::size_t i) { return old.empty() || old[i] != now[i]; };
  const std::size_t segment = entry.segment_bytes;
  const std::uint64_t base = entry.offset + entry.copy * entry.stride();
  for (std::size_t i = 0; i < now.size(); ++i) {
    if (!differs(i)) continue;
    const std::size_t start = i * segment;
    while (i + 1 < now.size() && differs(i + 1) && (i + 1) * segment - start < piece_bytes) ++i;
    const Bytes run = memory.subspan(start, std::min((i + 1) * segment, memory.size()) - start);
    write_at(extent->fd(), run, base + start, extent->target().path);
    if (run.size() >= piece_bytes)
      ::sync_file_range(extent->fd(), base + start, run.size(), SYNC_FILE_RANGE_WRITE);
  }
  entry.digest = total(now);
  held[entry.copy] = std::move(now);
  return true;
}

}  // namespace hetstage::coarrays
