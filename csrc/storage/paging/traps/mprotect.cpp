// Trapping with mprotect and SIGSEGV. The handler only passes a fault to our threads and sleeps: it
// takes no lock and little stack, and may itself be interrupted by a handler that touches a map.

#include <fcntl.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "storage/paging/futex.hpp"
#include "storage/paging/pages.hpp"
#include "storage/paging/traps/trap.hpp"

namespace hetstage::paging {
namespace {

enum Outcome : std::uint32_t { pending, resolved, refused };

/// Lives on the stack of the thread that waits for it.
struct Request {
  Fault fault;
  Futex outcome = pending;
};

std::atomic<int> requests_fd = -1;

#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool processor_is_known = true;
#else
constexpr bool processor_is_known = false;
#endif

/// Whether the instruction was a store. Nothing if it was no access to data.
std::optional<bool> was_store([[maybe_unused]] const ucontext_t& context) {
#if defined(__x86_64__)
  const auto error = context.uc_mcontext.gregs[REG_ERR];
  if (!(error & 16)) return (error & 2) != 0;
#elif defined(__aarch64__)
  struct {
    std::uint32_t magic, size;
    std::uint64_t syndrome;
  } record;
  for (const auto* at = context.uc_mcontext.__reserved;; at += record.size) {
    std::memcpy(&record, at, sizeof record);
    if (record.size == 0) break;
    if (record.magic == 0x45535201 && (record.syndrome >> 26 & 63) == 0x24) {
      return (record.syndrome & 64) != 0;
    }
  }
#endif
  return std::nullopt;
}

bool resolve(const siginfo_t& info, const ucontext_t& context) {
  if (info.si_code != SEGV_ACCERR || !Addresses::contains(info.si_addr)) return false;
  const auto store = was_store(context);
  if (!store) return false;
  Request request{
      {static_cast<std::byte*>(info.si_addr), *store, static_cast<pid_t>(::syscall(SYS_gettid))}};
  const Request* const address = &request;
  while (::write(requests_fd, &address, sizeof address) < 0) {
    if (errno != EINTR) return false;
  }
  while (request.outcome == pending) sleep_while(request.outcome, pending);
  return request.outcome == resolved;
}

/// A handler that replaces ours chains to it. If the same function were then installed on top
/// again, the chain would be a loop. So each installation uses another function, with its own
/// predecessor.
constexpr std::size_t layers = 16;
struct sigaction below[layers];

void handle(const struct sigaction& next, int signal, siginfo_t* info, void* context) {
  const int error = errno;
  const bool ours = resolve(*info, *static_cast<ucontext_t*>(context));
  errno = error;
  if (ours) return;
  if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
    ::signal(signal, SIG_DFL);
    if (info->si_code <= 0) ::raise(signal);  // A real fault will happen again by itself.
    return;
  }
  if (next.sa_flags & SA_RESETHAND) ::signal(signal, SIG_DFL);
  next.sa_flags& SA_SIGINFO ? next.sa_sigaction(signal, info, context) : next.sa_handler(signal);
}

constexpr auto handlers = []<std::size_t... n>(std::index_sequence<n...>) {
  return std::array{+[](int signal, siginfo_t* info, void* context) {
    handle(below[n], signal, info, context);
  }...};
}(std::make_index_sequence<layers>());

/// A segment is read into private pages, and then moved into place. Absent segments are fresh
/// mappings without madvise flags, so the kernel merges them with each other, but never with a
/// hidden one.
class MprotectPages final : public TrappedPages {
 public:
  explicit MprotectPages(const Addresses& addresses) : TrappedPages(addresses) {}

  void fill(Range range, const Contents* from, bool writable) override {
    if (!from && writable) return fill_in_place(range);
    Pages pages(range.size, MAP_POPULATE);
    exclude_from_fork_and_dump(pages.data(), range.size);
    if (from) from->read_whole(pages.data());
    check(writable || ::mprotect(pages.data(), range.size, PROT_READ) == 0);
    check(pages.move_to(data() + range.start));
  }

  void protect(Range range) override { allow(range, PROT_READ); }
  void unprotect(Range range) override { allow(range, PROT_READ | PROT_WRITE); }
  void hide(Range range) override { allow(range, PROT_NONE); }
  void show(Range range) override { protect(range); }

  void discard(Range range) override {
    std::byte* const place = data() + range.start;
    check(::mmap(place, range.size, PROT_NONE, anonymous | MAP_FIXED, -1, 0) == place);
  }

 private:
  static void check(bool mapped) {
    if (mapped) return;
    fail(ENOMEM, "the process has more mappings than vm.max_map_count. Use larger segments.");
  }

  /// Absent pages are zeros already.
  void fill_in_place(Range range) {
    exclude_from_fork_and_dump(data() + range.start, range.size);
    unprotect(range);
    ::madvise(data() + range.start, range.size, populate_write);  // Spares a fault a page.
  }

  void allow(Range range, int access) {
    check(::mprotect(data() + range.start, range.size, access) == 0);
  }
};

class MprotectTrap final : public Trap {
 public:
  explicit MprotectTrap(Resolver resolver) : resolver_(std::move(resolver)) {
    int ends[2];
    checked(::pipe2(ends, O_CLOEXEC), "pipe2");
    out_ = Descriptor(ends[0]);
    in_ = Descriptor(ends[1]);
    checked(::fcntl(out_.get(), F_SETFL, O_NONBLOCK), "fcntl");
  }

  void start() {
    serve<Request*>(out_.get(), std::bind_front(&MprotectTrap::serve_one, this));
    requests_fd = in_.get();
  }

  std::unique_ptr<TrappedPages> trap_pages(const Addresses& addresses, bool) override {
    return std::make_unique<MprotectPages>(addresses);
  }

  void rearm() override {
    static std::size_t layer = 0;
    struct sigaction now;
    ::sigaction(SIGSEGV, nullptr, &now);
    for (const auto handler : handlers) {
      if (now.sa_sigaction == handler) return;
    }
    layer = (layer + 1) % layers;
    below[layer] = now;
    struct sigaction ours = {};
    ours.sa_sigaction = handlers[layer];
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
    ::sigaction(SIGSEGV, &ours, nullptr);
  }

  void reset_after_fork() override {
    Trap::reset_after_fork();
    requests_fd = -1;
    in_ = {};
    out_ = {};
  }

 private:
  void serve_one(Request* request) {
    resolver_(Fault(request->fault), [outcome = &request->outcome](bool ours) {
      *outcome = ours ? resolved : refused;
      wake_all(outcome);
    });
  }

  Descriptor in_;
  Descriptor out_;
  Resolver resolver_;
};

}  // namespace

Trap* start_mprotect(Trap::Resolver resolver) {
  if (!processor_is_known) fail(ENOTSUP, "maps by mprotect need an x86-64 or AArch64 processor.");
  auto* trap = new MprotectTrap(std::move(resolver));
  trap->start();
  return trap;
}

}  // namespace hetstage::paging
