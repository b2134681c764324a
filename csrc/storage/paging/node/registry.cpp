#include "storage/paging/node/registry.hpp"

#include <vector>

#include "storage/paging/futex.hpp"

namespace hetstage::paging {
namespace {

constexpr int table_version = 1;
constexpr std::size_t max_entries = 1 << 18;
/// The file's record locks: a byte for each entry, which shows that its process is alive, then this
/// one for the table, and then those of `with_lock`.
constexpr std::size_t table_lock_byte = max_entries;
/// For a process to acknowledge a request. Writing its changes may then take any time.
constexpr std::chrono::seconds answer_timeout(30);

[[noreturn]] void refuse_second_writer(const FilePlace& place, pid_t other, bool own_fault,
                                       Obstacle obstacle) {
  fail(EBUSY, "process ", other, " has a writable map of the same bytes of ", place.name,
       ", and each would undo the other's changes: ", own_fault ? "this" : "that",
       " map cannot be shared, as it ", describe(obstacle),
       ". Change that, map parts that do not overlap, or make one map read-only.");
}

}  // namespace

enum class ShareState : std::uint8_t { unused, alone, asked, answering, shared };

const char* describe(Obstacle obstacle) {
  constexpr const char* words[] = {"is shared",
                                   "was made not to be shared",
                                   "is of a staged variable",
                                   "uses direct I/O",
                                   "has been remapped",
                                   "skips the first read of a file that has other bytes than zeros",
                                   "is pinned for writing",
                                   "has failed to write or map its file"};
  return words[static_cast<int>(obstacle)];
}

struct Registry::Entry {
  std::atomic<std::uint64_t> serial;  ///< Tells it from earlier users of the slot.
  std::uint64_t device, inode;
  std::int64_t start, end;
  pid_t process;
  bool writes;
  std::atomic<ShareState> share_state;
  std::atomic<Obstacle> obstacle;  ///< Its last answer.

  bool clashes_with(const Use& use) const {
    return share_state != ShareState::unused && (writes || use.writes) &&
           device == use.place.device && inode == use.place.inode && use.place.offset < end &&
           start - use.place.offset < static_cast<std::int64_t>(use.size_bytes);
  }
};

/// All zeros is an empty table.
struct Registry::Table {
  Futex generation;
  std::uint32_t entries_used;
  std::uint64_t last_serial;
  Entry entries[max_entries];

  static std::size_t bytes_for(std::size_t count) {
    return offsetof(Table, entries) + count * sizeof(Entry);
  }

  void notify() {
    ++generation;
    wake_all(&generation);
  }
};

/// Opens the table if need be, and keeps all other threads of the host from adding or removing
/// entries.
class Registry::TableLock {
 public:
  explicit TableLock(Registry& registry) : registry_(registry), lock_(registry.mutex_) {
    if (registry.file_) {
      registry.file_->lock(table_lock_byte);
    } else {
      registry.file_ = std::make_shared<SharedFile>(
          text("/dev/shm/ummap-files-", table_version, '-', ::geteuid()), sizeof(Table),
          Table::bytes_for(0), table_lock_byte);
    }
  }

  ~TableLock() {
    SharedFile& file = *registry_.file_;
    if (!registry_.mine_.empty()) {
      file.unlock(table_lock_byte);
      return;
    }
    if (!file.is_locked(0, max_entries)) file.remove();
    file.close();
    if (std::exchange(registry_.listening_, false)) registry_.table().notify();
    registry_.file_.reset();
  }

 private:
  Registry& registry_;
  std::lock_guard<std::mutex> lock_;
};

Registry::Table& Registry::table() const { return *static_cast<Table*>(file_->data()); }

bool Registry::is_alive(std::size_t index) const {
  return mine_.contains(index) || file_->is_locked(index);
}

std::shared_ptr<Registration> Registry::add(const Use* use) {
  std::size_t index = 0;
  while (index < max_entries && (mine_.contains(index) || file_->is_locked(index))) ++index;
  if (index == max_entries) {
    fail(EMFILE, "a user can have ", max_entries, " maps on a host. Close some.");
  }
  if (index >= table().entries_used) {
    file_->reserve(Table::bytes_for(index + 1));
    table().entries_used = index + 1;
  }
  file_->lock(index);
  mine_.insert(index);
  Entry& entry = table().entries[index];
  entry.serial = ++table().last_serial;
  entry.share_state = use ? ShareState::alone : ShareState::unused;
  if (use) {
    entry.device = use->place.device;
    entry.inode = use->place.inode;
    entry.start = use->place.offset;
    entry.end = use->place.offset + use->size_bytes;
    entry.process = ::getpid();
    entry.writes = use->writes;
  }
  return std::make_shared<Registration>(*this, index, entry.serial);
}

std::shared_ptr<Registration> Registry::enter() {
  const TableLock join_lock(*this);
  return add(nullptr);
}

std::shared_ptr<Registration> Registry::enter_shared(const Use& use) {
  const TableLock join_lock(*this);
  auto own = add(&use);
  own->entry().share_state = ShareState::shared;
  return own;
}

std::shared_ptr<Registration> Registry::enter(const Use& use) {
  std::shared_ptr<Registration> own;
  std::vector<std::pair<std::size_t, std::uint64_t>> overlapping;
  {
    const TableLock join_lock(*this);
    for (std::size_t index = 0; index < table().entries_used; ++index) {
      const Entry& other = table().entries[index];
      const bool is_replaced = use.replaces && use.replaces->index_ == index;
      if (!other.clashes_with(use) || is_replaced || !is_alive(index)) continue;
      if (use.obstacle == Obstacle::none) {
        overlapping.emplace_back(index, other.serial);
      } else if (use.writes && other.writes) {
        refuse_second_writer(use.place, other.process, true, use.obstacle);
      }
    }
    own = add(&use);
    if (overlapping.empty()) return own;
    own->starts_shared_ = true;
    own->entry().share_state = ShareState::shared;
    for (const auto& [index, serial] : overlapping) {
      ShareState alone = ShareState::alone;
      table().entries[index].share_state.compare_exchange_strong(alone, ShareState::asked);
    }
    table().notify();
  }
  for (const auto& [index, serial] : overlapping) await_answer(index, serial, use);
  return own;
}

void Registry::await_answer(std::size_t index, std::uint64_t serial, const Use& use) {
  const auto deadline = Clock::now() + answer_timeout;
  const timespec poll_interval{.tv_nsec = 100'000'000};  // A death wakes nobody.
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    Table& shared = table();
    const std::uint32_t seen = shared.generation;
    const Entry& other = shared.entries[index];
    const ShareState share_state = other.share_state;
    if (other.serial != serial || share_state == ShareState::shared || !is_alive(index)) return;
    if (share_state == ShareState::alone) {
      if (!use.writes || !other.writes) return;
      refuse_second_writer(use.place, other.process, false, other.obstacle);
    }
    if (share_state == ShareState::asked && Clock::now() > deadline) {
      fail(EBUSY, "process ", other.process, " has a map of the same bytes of ", use.place.name,
           ", and does not answer when asked to share it. If it is stopped, continue or end it.");
    }
    lock.unlock();
    sleep_while(shared.generation, seen, &poll_interval);
  }
}

void Registry::leave(const Registration& registration) {
  const TableLock join_lock(*this);
  if (Entry& entry = registration.entry(); entry.serial == registration.serial_) {
    entry.share_state = ShareState::unused;
  }
  file_->unlock(registration.index_);
  mine_.erase(registration.index_);
}

void Registry::withdraw() {
  if (const std::lock_guard lock(mutex_); !file_) return;
  const TableLock join_lock(*this);
  file_->unlock(0, max_entries);
  if (!file_->is_locked(0, max_entries)) file_->remove();
}

void Registry::listen(std::function<void()> answer) {
  const std::lock_guard lock(mutex_);
  if (listening_) return table().notify();
  signal_free_thread([this, file = file_, answer] {
    const Futex& generation = static_cast<Table*>(file->data())->generation;
    for (;;) {
      const std::uint32_t seen = generation;
      if (const std::lock_guard lock(mutex_); file_ != file) return;
      answer();
      sleep_while(generation, seen);
    }
  }).detach();
  listening_ = true;
}

Registry::Entry& Registration::entry() const {
  return static_cast<Registry::Table*>(file_->data())->entries[index_];
}

bool Registration::take_request() {
  ShareState asked = ShareState::asked;
  return entry().serial == serial_ &&
         entry().share_state.compare_exchange_strong(asked, ShareState::answering);
}

void Registration::answer(Obstacle obstacle) {
  if (entry().serial != serial_) return;
  entry().obstacle = obstacle;
  const ShareState now = obstacle == Obstacle::none ? ShareState::shared : ShareState::alone;
  if (entry().share_state.exchange(now) != ShareState::alone) {
    static_cast<Registry::Table*>(file_->data())->notify();
  }
}

void Registration::with_lock(const std::string& key, const std::function<void()>& work) {
  const std::size_t hash = std::hash<std::string>()(key) >> 2;
  const std::lock_guard lock(registry_.key_mutexes_[hash % registry_.key_mutexes_.size()]);
  const std::size_t lock_byte = table_lock_byte + 1 + hash;
  file_->lock(lock_byte);
  const ScopeExit unlock([&] { file_->unlock(lock_byte); });
  work();
}

}  // namespace hetstage::paging
