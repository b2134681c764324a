#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "storage/paging/pages.hpp"

namespace hetstage::paging {

enum class State : std::uint8_t {
  absent,
  hidden,  ///< Clean, and made to trap its next touch, which is how `lru` learns of it.
  clean,   ///< Write-protected, and the same as its backing.
  dirty,
};

/// All zeros is its initial state.
struct Segment {
  std::int64_t stamp;     ///< When it was loaded; under `lru`, last seen to be touched.
  std::uint32_t backing;  ///< Which storage has its contents.
  std::uint32_t pins;
  std::uint32_t write_pins;  ///< Among `pins`.
  State state;
  bool busy;  ///< A thread is working on it without the lock. Nobody else may change it.
};

/// The segments of a map, and the order in which its policy gives them up. It does no I/O.
class Segments {
 public:
  /// Whether a segment is in a thread's working set.
  using InUse = std::function<bool(std::size_t index)>;

  Segments(std::size_t count, int policy);

  std::size_t size() const { return count_; }
  Segment& operator[](std::size_t index) const {
    return reinterpret_cast<Segment*>(table_.data())[index];
  }

  /// `touched` says that the program's own access caused the change.
  void set_state(std::size_t index, State state, bool touched = false);
  std::size_t dirty_count() const { return dirty_; }
  /// In the order of their addresses.
  std::vector<std::size_t> resident(std::size_t first, std::size_t end) const;

  /// The next to evict, of those that are not pinned, busy or in use.
  std::optional<std::size_t> victim(const InUse& held, bool only_clean) const;
  /// One that should be made ready for eviction: written under `fifo`, and hidden under `lru`.
  std::optional<std::size_t> next_to_prepare(const InUse& held) const;

 private:
  /// Whether the policy defers it, its rank otherwise, and its index. The lowest is evicted first.
  using Key = std::tuple<bool, std::int64_t, std::size_t>;

  Key key(std::size_t index) const;
  bool is_free(std::size_t index, const InUse& held) const;

  std::size_t count_;
  int policy_;
  Pages table_;
  std::set<Key> order_;
  std::int64_t now_ = 0;
  std::size_t dirty_ = 0;
  std::size_t hidden_ = 0;
};

}  // namespace hetstage::paging
