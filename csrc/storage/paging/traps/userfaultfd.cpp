// Trapping with userfaultfd: anonymous memory, and missing and write-protect faults.

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>
#include <map>
#include <mutex>

#include "storage/paging/pages.hpp"
#include "storage/paging/traps/trap.hpp"

namespace hetstage::paging {

#ifdef UFFDIO_WRITEPROTECT
namespace {

constexpr int user_mode_only = 1;  // UFFD_USER_MODE_ONLY, from Linux 5.11.

class UserfaultPages final : public TrappedPages {
 public:
  UserfaultPages(int fd, const Addresses& all, bool writable) : TrappedPages(all), fd_(fd) {
    const std::size_t size_bytes = all.size_bytes();
    ::munlock(data(), size_bytes);  // Under mlockall, every page would be made present.
    exclude_from_fork_and_dump(data(), size_bytes);
    uffdio_register request{addresses({0, size_bytes}),
                            UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP};
    checked(::ioctl(fd_, UFFDIO_REGISTER, &request), "UFFDIO_REGISTER");
    checked(::mprotect(data(), size_bytes, PROT_READ | (writable ? PROT_WRITE : 0)), "mprotect");
  }

  void fill(Range range, const Contents* from, bool writable) override {
    if (!from) return copy_in(range, nullptr, writable);
    from->read_pieces([&](Range piece, const std::byte* data) {
      piece.size = round_up(piece.size, page_bytes());
      const bool whole = piece.size == range.size;
      copy_in(piece, data, writable && whole);
      if (writable && !whole && piece.end() == range.end()) unprotect(range);
    });
  }

  void protect(Range range) override { set_protection(range, UFFDIO_WRITEPROTECT_MODE_WP); }
  void unprotect(Range range) override { set_protection(range, UFFDIO_WRITEPROTECT_MODE_DONTWAKE); }

  void discard(Range range) override {
    release(data() + range.start, range.size);
    take_hidden(range);
  }

  /// Only absent pages trap loads, so the contents are moved elsewhere, piece by piece, so that
  /// they never take twice their size.
  void hide(Range range) override {
    Pages aside(range.size);
    for (std::size_t done = 0; done < range.size; done += piece_bytes) {
      const auto size = std::min(piece_bytes, range.size - done);
      std::memcpy(aside.data() + done, data() + range.start + done, size);
      release(data() + range.start + done, size);
    }
    const std::lock_guard lock(mutex_);
    hidden_.emplace(range.start, std::move(aside));
  }

  void show(Range range) override {
    const Pages aside = std::move(take_hidden(range).mapped());
    for (std::size_t done = 0; done < range.size; done += piece_bytes) {
      const auto size = std::min(piece_bytes, range.size - done);
      copy_in({range.start + done, size}, aside.data() + done, false);
      release(aside.data() + done, size);
    }
  }

 private:
  static constexpr std::size_t piece_bytes = 256 << 10;

  void copy_in(Range range, const std::byte* from, bool writable) {
    static const Pages& zeros = *new Pages(1 << 20);
    for (std::size_t done = 0; done < range.size;) {
      uffdio_copy copy{.dst = addresses(range).start + done,
                       .src = reinterpret_cast<std::uintptr_t>(from ? from + done : zeros.data()),
                       .len = from ? range.size - done : std::min(range.size - done, zeros.size()),
                       .mode = UFFDIO_COPY_MODE_DONTWAKE | (writable ? 0 : UFFDIO_COPY_MODE_WP)};
      if (::ioctl(fd_, UFFDIO_COPY, &copy) < 0 && errno != EAGAIN) checked(-1, "UFFDIO_COPY");
      if (copy.copy > 0) done += copy.copy;
    }
  }

  /// A program that has called mlockall has locked these pages too.
  static void release(std::byte* pages, std::size_t size_bytes) {
    if (::madvise(pages, size_bytes, MADV_DONTNEED) == 0) return;
    ::munlock(pages, size_bytes);
    checked(::madvise(pages, size_bytes, MADV_DONTNEED), "MADV_DONTNEED");
  }

  uffdio_range addresses(Range range) const {
    return {reinterpret_cast<std::uintptr_t>(data() + range.start), range.size};
  }

  void set_protection(Range range, std::uint64_t mode) {
    uffdio_writeprotect request{addresses(range), mode};
    checked(::ioctl(fd_, UFFDIO_WRITEPROTECT, &request), "UFFDIO_WRITEPROTECT");
  }

  std::map<std::size_t, Pages>::node_type take_hidden(Range range) {
    const std::lock_guard lock(mutex_);
    return hidden_.extract(range.start);
  }

  int fd_;
  std::mutex mutex_;
  std::map<std::size_t, Pages> hidden_;
};

class UserfaultTrap final : public Trap {
 public:
  UserfaultTrap(Descriptor fd, Resolver resolver)
      : fd_(std::move(fd)), resolver_(std::move(resolver)) {}

  void start() { serve<uffd_msg>(fd_.get(), std::bind_front(&UserfaultTrap::serve_one, this)); }

  std::unique_ptr<TrappedPages> trap_pages(const Addresses& addresses, bool writable) override {
    return std::make_unique<UserfaultPages>(fd_.get(), addresses, writable);
  }

  void reset_after_fork() override {
    Trap::reset_after_fork();
    fd_ = {};
  }

 private:
  void serve_one(const uffd_msg& message) {
    const auto& fault = message.arg.pagefault;
    resolver_({reinterpret_cast<std::byte*>(fault.address),
               (fault.flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0, static_cast<pid_t>(fault.feat.ptid)},
              [&](bool) {  // The kernel itself refuses what a map does not allow.
                uffdio_range page{fault.address, page_bytes()};
                ::ioctl(fd_.get(), UFFDIO_WAKE, &page);
              });
  }

  Descriptor fd_;
  Resolver resolver_;
};

}  // namespace

Trap* start_userfaultfd(Trap::Resolver resolver) {
  // Trapping only user code needs no privilege, and makes root's maps behave like anyone's.
  Descriptor fd(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only));
  uffdio_api api{UFFD_API, UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_THREAD_ID};
  if (!fd || ::ioctl(fd.get(), UFFDIO_API, &api) < 0) {
    fail(ENOTSUP, "userfaultfd is refused here: ", reason(errno), ". Use mprotect.");
  }
  auto* trap = new UserfaultTrap(std::move(fd), std::move(resolver));
  trap->start();
  return trap;
}
#else
Trap* start_userfaultfd(Trap::Resolver) {
  fail(ENOTSUP, "this library was built for a Linux before 5.7. Use mprotect.");
}
#endif

}  // namespace hetstage::paging
