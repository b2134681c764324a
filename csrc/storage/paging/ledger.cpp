#include "storage/paging/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <span>

#include "storage/paging/futex.hpp"
#include "wire/disk_space.hpp"

namespace hetstage::paging {
namespace {

using namespace std::chrono_literals;

constexpr int book_version = 1;
constexpr std::size_t most_members = 1024;
/// The lock under which members join and leave.
constexpr std::size_t door = most_members;

}  // namespace

/// All zeros is an empty book.
struct Ledger::Book {
  struct alignas(64) Account {
    std::atomic<bool> open;
    std::atomic<std::uint64_t> resident_bytes;
  };

  Futex bell;
  std::atomic<std::uint32_t> calls;  ///< For help, by members who cannot get their share.
  std::atomic<std::uint32_t> accounts_used;
  Account accounts[most_members];

  std::span<Account> used() { return {accounts, accounts_used.load()}; }
  std::size_t members() {
    return std::ranges::count_if(used(), [](const Account& one) { return one.open.load(); });
  }
};

void Ledger::Unmap::operator()(Book* book) const { ::munmap(book, sizeof *book); }

Ledger::Ledger(const Settings& settings)
    : limit_bytes_(settings.node_limit_bytes),
      dynamic_(settings.dynamic),
      path_(text("/dev/shm/ummap-", book_version, '-', ::geteuid(), '-', limit_bytes_, '-',
                 settings.group)) {
  open_book();
  while (!lock(mine_, F_SETLK, F_WRLCK)) {
    if (++mine_ == most_members) {
      fail(EUSERS, most_members, " processes share this limit already. Set UMMAP_MEM_GROUP.");
    }
  }
  publish(0);
  book_->accounts[mine_].open = true;
  if (book_->accounts_used <= mine_) book_->accounts_used = mine_ + 1;
  calls_answered_ = book_->calls;
  forget_the_dead();
  lock(door, F_SETLK, F_UNLCK);
  ring();
}

void Ledger::open_book() {
  const auto check = [&](bool fine, int code) {
    if (fine) return;
    fail(code, "cannot share the node's limit through ", path_, ": ", reason(code),
         ". It takes 65 KiB there, under a name that UMMAP_MEM_GROUP changes.");
  };
  for (struct stat status = {}; status.st_nlink == 0;) {  // Its last member may just be leaving.
    file_ = {};
    file_ = Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    bool fine = file_ && ::fstat(file_.get(), &status) == 0;
    check(fine, errno);
    check(status.st_uid == ::geteuid(), EACCES);
    fine = lock(door, F_SETLKW, F_WRLCK) && ::fstat(file_.get(), &status) == 0;
    check(fine, errno);
  }
  const int code = reserve_blocks(file_.get(), 0, sizeof(Book));
  check(code == 0, code);
  void* book = ::mmap(nullptr, sizeof(Book), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  check(book != MAP_FAILED, errno);
  book_.reset(static_cast<Book*>(book));
}

void Ledger::leave() {
  if (!file_) return;
  lock(door, F_SETLKW, F_WRLCK);
  publish(0);
  book_->accounts[mine_].open = false;
  forget_the_dead();
  if (book_->members() == 0) ::unlink(path_.c_str());
  file_ = {};
  ring();
}

bool Ledger::lock(std::size_t account, int command, short type) const {
  struct flock byte = {
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(account), .l_len = 1};
  return TEMP_FAILURE_RETRY(::fcntl(file_.get(), command, &byte)) == 0;
}

void Ledger::forget_the_dead() {
  for (std::size_t n = 0; n < book_->accounts_used; ++n) {
    if (n == mine_ || !book_->accounts[n].open || !lock(n, F_SETLK, F_WRLCK)) continue;
    book_->accounts[n].resident_bytes = 0;
    book_->accounts[n].open = false;
    lock(n, F_SETLK, F_UNLCK);
  }
}

void Ledger::publish(std::size_t resident_bytes) {
  if (file_) book_->accounts[mine_].resident_bytes = resident_bytes;
}

std::size_t Ledger::share_bytes() const {
  return limit_bytes_ / std::max<std::size_t>(book_->members(), 1);
}

std::size_t Ledger::ceiling_bytes() const { return dynamic_ ? limit_bytes_ : share_bytes(); }

std::size_t Ledger::allowance_bytes() const {
  std::size_t others = 0;
  for (const auto& account : book_->used()) others += account.resident_bytes;
  others -= book_->accounts[mine_].resident_bytes;
  return std::min(ceiling_bytes(), limit_bytes_ - std::min(others, limit_bytes_));
}

bool Ledger::admits(std::size_t resident_bytes) {
  if (resident_bytes <= allowance_bytes()) return true;
  const auto now = Clock::now();
  if (now >= next_census_) {
    next_census_ = now + 200ms;
    forget_the_dead();
    if (resident_bytes <= allowance_bytes()) return true;
  }
  if (resident_bytes <= share_bytes() && now >= next_call_) {
    next_call_ = now + 10ms;
    ++book_->calls;
    ring();
  }
  return false;
}

std::size_t Ledger::goal_bytes(std::size_t resident_bytes) {
  const std::uint32_t calls = book_->calls;
  const bool called = std::exchange(calls_answered_, calls) != calls;
  const auto share = share_bytes();
  if (!dynamic_ || resident_bytes <= share) return share;
  return called ? share + (resident_bytes - share) / 2 : limit_bytes_;
}

std::uint32_t Ledger::bell() const { return book_->bell; }

void Ledger::await_bell(std::uint32_t heard, bool briefly) const {
  const timespec second{.tv_sec = 1};
  sleep_while(book_->bell, heard, briefly ? &second : nullptr);
}

void Ledger::ring() {
  ++book_->bell;
  wake_all(&book_->bell);
}

}  // namespace hetstage::paging
