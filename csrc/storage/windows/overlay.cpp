#include "storage/windows/overlay.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

namespace hetstage::windows {
namespace {

/// Not by libc's mremap, which MPIs replace with hooks that may not know of its fifth argument.
void* remap(void* from, std::size_t old_size, std::size_t size, void* to) {
  const int flags = MREMAP_MAYMOVE | (to ? MREMAP_FIXED : 0);
  return reinterpret_cast<void*>(::syscall(SYS_mremap, from, old_size, size, flags, to));
}

}  // namespace

void Layout::check_boundaries() const {
  const Part* before = nullptr;
  std::size_t position = 0;
  for (std::size_t rank = 0; rank < parts.size() && is_consecutive; ++rank) {
    const Part& part = parts[rank];
    if (!part.size) continue;
    if (!before) position = part.page_offset();
    const bool is_apart = position % page_bytes() == 0 && part.page_offset() == 0;
    const bool is_joined =
        !before || (!before->stored_size && !part.stored_size) ||
        (before->stored_size == before->size && part.stored_size == part.size &&
         before->file == part.file && before->offset + before->size == part.offset);
    if (!is_apart && !is_joined) {
      fail(EINVAL, "rank ", rank, "'s part of a shared window cannot follow the one before it. ",
           "Give all ranks one file and offset, use sizes and offsets that are multiples of ",
           page_bytes(), ", or set the hint alloc_shared_noncontig.");
    }
    position += part.size;
    before = &part;
  }
}

std::vector<std::size_t> Layout::allocation_sizes(bool slack) const {
  const std::size_t page = page_bytes(), extra = slack ? 2 * page : 0;
  std::vector<std::size_t> sizes;
  std::size_t total = 0, last = 0;
  for (const Part& part : parts) {
    if (part.size) last = sizes.size();
    total += part.size;
    sizes.push_back(is_consecutive || !part.size ? part.size : round_up(part.size, page) + extra);
  }
  if (is_consecutive) sizes[last] += round_up(total, page) - total + extra;
  return sizes;
}

std::vector<std::byte*> Layout::bases(const std::vector<std::byte*>& starts) const {
  std::vector<std::byte*> bases = starts;
  std::byte* next = nullptr;
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    if (parts[rank].size && !(is_consecutive && next)) {
      const auto start = reinterpret_cast<std::uintptr_t>(starts[rank]);
      next = starts[rank] + (round_up(start, page_bytes()) - start) + parts[rank].page_offset();
    }
    if (parts[rank].size) bases[rank] = std::exchange(next, next + parts[rank].size);
  }
  // Programs compute addresses from any rank's base, even that of an empty part.
  for (std::size_t rank = parts.size(); is_consecutive && next && rank--;) {
    next = bases[rank] = next - parts[rank].size;
  }
  return bases;
}

Overlay::Overlay(const mpi::Communicator& comm, const Layout& layout, Region& own)
    : rank_(comm.rank()),
      parts_(layout.parts),
      own_(own),
      paths_(comm.gather(own.path())),
      identities_(comm.gather(storage::file_id(own.fd()))) {}

void Overlay::map_files(const std::vector<std::byte*>& bases) {
  // All are set aside first, as neighbours may share a page.
  for (std::size_t rank = 0; rank < parts_.size(); ++rank) {
    if (const Part& part = parts_[rank]; part.stored_size) {
      const storage::PageRange pages(bases[rank] + part.stored_start, part.stored_size);
      covered_.push_back({pages, remap(pages.start, 0, pages.size, nullptr)});
    }
  }
  for (int rank = 0; rank < std::ssize(parts_); ++rank) {
    const Part& part = parts_[rank];
    if (rank == rank_ || !part.stored_size) continue;
    const Descriptor file(::open(paths_[rank].c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY));
    if (!file || storage::file_id(file.get()) != identities_[rank]) {
      fail(EACCES, "cannot reach rank ", rank, "'s ", in_quotes(paths_[rank]),
           ". For a shared window, use files that all its ranks can write.");
    }
    storage::map_range(file.get(), {paths_[rank], part.offset, part.stored_size},
                       bases[rank] + part.stored_start);
  }
  own_.map(bases[rank_]);
}

void Overlay::unmap_files() {
  for (const auto& [pages, aside] : std::exchange(covered_, {})) {
    // An ordinary mmap first, so that MPI's memory hooks learn that the file's mapping is gone.
    void* back = ::mmap(pages.start, pages.size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    if (back == MAP_FAILED ||
        (aside == MAP_FAILED ? ::mprotect(back, pages.size, PROT_READ | PROT_WRITE) != 0
                             : remap(aside, pages.size, pages.size, back) == MAP_FAILED)) {
      mpi::die(text("cannot unmap a window: ", reason(errno), "."));
    }
  }
}

}  // namespace hetstage::windows
