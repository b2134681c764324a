#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "storage/paging/drivers/driver.hpp"
#include "storage/paging/node/shared_file.hpp"

namespace hetstage::paging {

/// Why a map cannot become the kernel's mapping of its file.
enum class Obstacle : std::uint8_t {
  none,
  unwanted,
  staged,
  direct,
  remapped,
  masks_file_data,
  pinned,
  failed,
};

/// Completes the sentence "it ...".
const char* describe(Obstacle obstacle);

class Registration;

/// Which bytes of which files a user's processes on this host have mapped. Whoever maps bytes that
/// another has asks that one to share them through the kernel, and waits until it does.
///
/// Thread-safe. It takes no lock of the pager's.
class Registry {
 public:
  struct Use {
    const FilePlace& place;
    std::size_t size_bytes;
    bool writes;
    Obstacle obstacle;
    /// The same map's old entry, which is no conflict.
    const Registration* replaces = nullptr;
  };

  /// Adds an entry. If it overlaps others and either side writes, waits until those are shared,
  /// unless this map cannot be. Throws if both write and one cannot be shared.
  std::shared_ptr<Registration> enter(const Use& use);
  /// For a map that is shared already, and so asks nobody.
  std::shared_ptr<Registration> enter_shared(const Use& use);
  /// An entry without bytes, only for `Registration::with_lock`.
  std::shared_ptr<Registration> enter();

  /// Starts a thread that calls `answer` now, and whenever an entry may have been asked to share.
  void listen(std::function<void()> answer);
  /// For a process that is about to end: its entries no longer count.
  void withdraw();

 private:
  friend Registration;
  struct Entry;
  struct Table;
  class TableLock;

  Table& table() const;
  std::shared_ptr<Registration> add(const Use* use);
  void leave(const Registration& registration);
  bool is_alive(std::size_t index) const;
  void await_answer(std::size_t index, std::uint64_t serial, const Use& use);

  std::mutex mutex_;
  std::shared_ptr<SharedFile> file_;  ///< While there is an entry.
  std::set<std::size_t> mine_;
  bool listening_ = false;
  std::array<std::mutex, 64> key_mutexes_;
};

/// One map's entry.
class Registration {
 public:
  Registration(Registry& registry, std::size_t index, std::uint64_t serial)
      : registry_(registry), file_(registry.file_), index_(index), serial_(serial) {}
  Registration(const Registration&) = delete;
  ~Registration() { registry_.leave(*this); }

  /// Whether it overlaps another map, and so must be shared from the start.
  bool starts_shared() const { return starts_shared_; }
  /// Whether another map waits for it to be shared. If so, `answer` must follow.
  bool take_request();
  void answer(Obstacle obstacle);

  /// No two threads of the host run `work` for the same key at once.
  void with_lock(const std::string& key, const std::function<void()>& work);

 private:
  friend Registry;

  Registry::Entry& entry() const;

  Registry& registry_;
  std::shared_ptr<SharedFile> file_;
  std::size_t index_;
  std::uint64_t serial_;
  bool starts_shared_ = false;
};

}  // namespace hetstage::paging
