#include "server/store/space.hpp"

#include <unistd.h>

#include "base/checksum.hpp"
#include "server/store/memory_budget.hpp"

namespace hetstage::server {

Space::Space(MemoryBudget& memory, const pool::Extent& extent, Use use)
    : extent(extent), use(use), memory_(memory) {
  memory_.add(*this);
}

Space::~Space() { memory_.remove(*this); }

void Space::orphan() {
  if (!std::exchange(is_orphan_, true) && is_leased()) memory_.on_leased_orphan(*this);
}

const Checksums& Space::checksums() const {
  static const Checksums none;
  return checksums_ ? *checksums_ : none;
}

void Space::set_checksums(Checksums sums) {
  HETSTAGE_INVARIANT(on_disk() && !checksums_ && sums.size() == checksum_count(size_bytes()));
  checksums_ = std::make_unique<Checksums>(std::move(sums));
}

Checksums Space::write(const std::byte* data) const {
  Checksums sums;
  for (std::int64_t done = 0; done < size_bytes(); done += checked_bytes) {
    const std::size_t bytes = std::min(checked_bytes, size_bytes() - done);
    sums.push_back(checksum({reinterpret_cast<const char*>(data) + done, bytes}));
  }
  extent.segment->write(extent.offset, data, size_bytes());
  return sums;
}

Checksums Space::compute_checksums() const {
  Checksums sums;
  std::string buffer;
  for (std::int64_t done = 0; done < size_bytes(); done += checked_bytes) {
    sums.push_back(checksum(read_unchecked(done, buffer)));
  }
  return sums;
}

std::string_view Space::read(std::int64_t offset, std::string& buffer) const {
  const auto bytes = read_unchecked(offset, buffer);
  if (checksum(bytes) != checksums().at(offset / checked_bytes)) {
    throw_damaged("does not match its checksum");
  }
  return bytes;
}

void Space::check(std::int64_t first, std::int64_t end) const {
  thread_local std::string buffer;
  for (auto next = first - first % checked_bytes; next < end; next += checked_bytes) {
    read(next, buffer);
  }
}

std::string_view Space::read_unchecked(std::int64_t offset, std::string& buffer) const {
  const std::size_t bytes = std::min(checked_bytes, size_bytes() - offset);
  if (buffer.size() < bytes) buffer.resize(bytes);
  for (std::size_t done = 0; done < bytes;) {
    const auto got =
        ::pread(extent.segment->fd(), &buffer[done], bytes - done, extent.offset + offset + done);
    if (got < 0)
      throw_damaged(text("cannot be read (", std::generic_category().message(errno), ")"));
    if (got == 0) throw_damaged("has been cut short");
    done += got;
  }
  return {buffer.data(), bytes};
}

void Space::throw_damaged(const std::string& how) const {
  std::error_code ignored;
  const auto file =
      std::filesystem::read_symlink(text("/proc/self/fd/", extent.segment->fd()), ignored);
  throw SpillDamage(text("the spill file ", file.string(), " ", how));
}

}  // namespace hetstage::server
