#include "storage/paging/node/budget.hpp"

#include <algorithm>
#include <span>

#include "storage/paging/futex.hpp"

namespace hetstage::paging {
namespace {

using namespace std::chrono_literals;

constexpr int budget_version = 1;
constexpr std::size_t max_members = 1024;
/// The lock under which members join and leave.
constexpr std::size_t join_lock = max_members;

}  // namespace

/// All zeros is an empty table.
struct NodeBudget::Table {
  struct alignas(64) Account {
    std::atomic<bool> open;
    std::atomic<std::uint64_t> resident_bytes;
  };

  Futex generation;
  std::atomic<std::uint32_t> reclaims;  ///< Counts requests to give memory back.
  std::atomic<std::uint32_t> accounts_used;
  Account accounts[max_members];

  std::span<Account> used() { return {accounts, accounts_used.load()}; }
  std::size_t members() {
    return std::ranges::count_if(used(), [](const Account& one) { return one.open.load(); });
  }
};

NodeBudget::NodeBudget(const Settings& settings)
    : limit_bytes_(settings.node_limit_bytes),
      dynamic_(settings.dynamic),
      file_(text("/dev/shm/ummap-", budget_version, '-', ::geteuid(), '-', limit_bytes_, '-',
                 settings.group),
            sizeof(Table), sizeof(Table), join_lock),
      table_(static_cast<Table*>(file_.data())) {
  while (!file_.try_lock(mine_)) {
    if (++mine_ == max_members) {
      fail(EUSERS, max_members, " processes share this limit already. Set UMMAP_MEM_GROUP.");
    }
  }
  publish(0);
  table_->accounts[mine_].open = true;
  if (table_->accounts_used <= mine_) table_->accounts_used = mine_ + 1;
  reclaims_seen_ = table_->reclaims;
  drop_dead_members();
  file_.unlock(join_lock);
  notify();
}

void NodeBudget::leave() {
  if (!file_.is_open()) return;
  file_.lock(join_lock);
  publish(0);
  table_->accounts[mine_].open = false;
  drop_dead_members();
  if (table_->members() == 0) file_.remove();
  file_.close();
  notify();
}

void NodeBudget::drop_dead_members() {
  for (std::size_t n = 0; n < table_->accounts_used; ++n) {
    if (n == mine_ || !table_->accounts[n].open || !file_.try_lock(n)) continue;
    table_->accounts[n].resident_bytes = 0;
    table_->accounts[n].open = false;
    file_.unlock(n);
  }
}

void NodeBudget::publish(std::size_t resident_bytes) {
  if (file_.is_open()) table_->accounts[mine_].resident_bytes = resident_bytes;
}

std::size_t NodeBudget::share_bytes() const {
  return limit_bytes_ / std::max<std::size_t>(table_->members(), 1);
}

std::size_t NodeBudget::ceiling_bytes() const { return dynamic_ ? limit_bytes_ : share_bytes(); }

std::size_t NodeBudget::allowance_bytes() const {
  std::size_t others = 0;
  for (const auto& account : table_->used()) others += account.resident_bytes;
  others -= table_->accounts[mine_].resident_bytes;
  return std::min(ceiling_bytes(), limit_bytes_ - std::min(others, limit_bytes_));
}

bool NodeBudget::admits(std::size_t resident_bytes) {
  if (resident_bytes <= allowance_bytes()) return true;
  const auto now = Clock::now();
  if (now >= next_liveness_check_) {
    next_liveness_check_ = now + 200ms;
    drop_dead_members();
    if (resident_bytes <= allowance_bytes()) return true;
  }
  if (resident_bytes <= share_bytes() && now >= next_reclaim_) {
    next_reclaim_ = now + 10ms;
    ++table_->reclaims;
    notify();
  }
  return false;
}

std::size_t NodeBudget::goal_bytes(std::size_t resident_bytes) {
  const std::uint32_t reclaims = table_->reclaims;
  const bool is_asked = std::exchange(reclaims_seen_, reclaims) != reclaims;
  const auto share = share_bytes();
  if (!dynamic_ || resident_bytes <= share) return share;
  return is_asked ? share + (resident_bytes - share) / 2 : limit_bytes_;
}

std::uint32_t NodeBudget::generation() const { return table_->generation; }

void NodeBudget::wait_for_change(std::uint32_t seen, bool briefly) const {
  const timespec second{.tv_sec = 1};
  sleep_while(table_->generation, seen, briefly ? &second : nullptr);
}

void NodeBudget::notify() {
  ++table_->generation;
  wake_all(&table_->generation);
}

}  // namespace hetstage::paging
