#pragma once

#include <sys/epoll.h>
#include <sys/types.h>

#include <functional>
#include <memory>

#include "base/descriptor.hpp"
#include "storage/paging/basics.hpp"
#include "storage/paging/traps/addresses.hpp"

namespace hetstage::paging {

/// Two ways to read a segment, of which a trap takes the one that suits it. Each may throw OsError.
struct Contents {
  using Take = std::function<void(Range piece, const std::byte* data)>;

  std::function<void(std::byte* zeroed)> read_whole;
  /// In order. Each piece starts a page, and is padded to whole ones.
  std::function<void(const Take&)> read_pieces;
};

/// The addresses of one map, while their touches are trapped. Ranges are whole pages. Any threads
/// may call at once, for ranges that do not overlap.
class TrappedPages {
 public:
  TrappedPages(const TrappedPages&) = delete;
  virtual ~TrappedPages() = default;

  std::byte* data() const { return data_; }

  /// Gives absent pages their contents: those of `from`, or zeros. No thread sees them any
  /// earlier, and none can store before all are there.
  virtual void fill(Range range, const Contents* from, bool writable) = 0;
  /// After this returns, no store can land.
  virtual void protect(Range range) = 0;
  virtual void unprotect(Range range) = 0;
  /// Makes pages absent, hidden ones too.
  virtual void discard(Range range) = 0;
  /// Traps loads of protected pages too, but keeps their contents until the same range is shown.
  virtual void hide(Range range) = 0;
  virtual void show(Range range) = 0;

 protected:
  /// The addresses must have no access yet.
  explicit TrappedPages(const Addresses& addresses) : data_(addresses.data()) {}
  /// Keeps pages out of forked children, core dumps and huge pages.
  static void exclude_from_fork_and_dump(std::byte* pages, std::size_t size_bytes);

 private:
  std::byte* data_;
};

struct Fault {
  std::byte* address;
  bool write;
  pid_t thread;
};

/// One way to trap touches. It lasts as long as the process.
class Trap {
 public:
  /// Serves a fault. It must call `resume` once to wake the faulting thread, with false if the
  /// access is not allowed.
  using Resolver = std::function<void(const Fault&, const std::function<void(bool)>& resume)>;

  virtual ~Trap() = default;
  virtual std::unique_ptr<TrappedPages> trap_pages(const Addresses& addresses, bool writable) = 0;
  /// Installs the trap again, if other code may have replaced it.
  virtual void rearm() {}
  /// In the child of a fork, which has none of its threads.
  virtual void reset_after_fork() { poller_ = {}; }

 protected:
  /// Starts threads that read messages from `fd`, which does not block, and handle one each.
  template <class Message>
  void serve(int fd, std::function<void(const Message&)> handle) {
    listen(fd, [this, fd, handle] {
      Message message;
      const bool found = ::read(fd, &message, sizeof message) == sizeof message;
      watch(fd, EPOLL_CTL_MOD);  // The next fault must not wait for this one's I/O.
      if (found) handle(message);
    });
  }

 private:
  void listen(int fd, std::function<void()> on_input);
  /// Arms epoll to wake one thread, once. It picks the last to have slept, whose cache is warm.
  int watch(int fd, int operation) const;

  Descriptor poller_;
};

/// Each throws OsError where its mechanism is refused.
Trap* start_userfaultfd(Trap::Resolver resolver);
Trap* start_mprotect(Trap::Resolver resolver);

}  // namespace hetstage::paging
