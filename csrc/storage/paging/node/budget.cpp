#include "storage/paging/node/budget.hpp"

#include <algorithm>
#include <span>

#include "storage/paging/futex.hpp"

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

Ledger::Ledger(const Settings& settings)
    : limit_bytes_(settings.node_limit_bytes),
      dynamic_(settings.dynamic),
      file_(text("/dev/shm/ummap-", book_version, '-', ::geteuid(), '-', limit_bytes_, '-',
                 settings.group),
            sizeof(Book), sizeof(Book), door),
      book_(static_cast<Book*>(file_.data())) {
  while (!file_.try_lock(mine_)) {
    if (++mine_ == most_members) {
      fail(EUSERS, most_members, " processes share this limit already. Set UMMAP_MEM_GROUP.");
    }
  }
  publish(0);
  book_->accounts[mine_].open = true;
  if (book_->accounts_used <= mine_) book_->accounts_used = mine_ + 1;
  calls_answered_ = book_->calls;
  forget_the_dead();
  file_.unlock(door);
  ring();
}

void Ledger::leave() {
  if (!file_.is_open()) return;
  file_.lock(door);
  publish(0);
  book_->accounts[mine_].open = false;
  forget_the_dead();
  if (book_->members() == 0) file_.remove();
  file_.close();
  ring();
}

void Ledger::forget_the_dead() {
  for (std::size_t n = 0; n < book_->accounts_used; ++n) {
    if (n == mine_ || !book_->accounts[n].open || !file_.try_lock(n)) continue;
    book_->accounts[n].resident_bytes = 0;
    book_->accounts[n].open = false;
    file_.unlock(n);
  }
}

void Ledger::publish(std::size_t resident_bytes) {
  if (file_.is_open()) book_->accounts[mine_].resident_bytes = resident_bytes;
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
