#pragma once

#include <map>

#include "server/core/memory_charge.hpp"
#include "server/core/workers.hpp"
#include "server/store/memory_budget.hpp"

namespace hetstage::server {

/// Keeps large attrs for flow control, which is on the same server: one copy of each, in memory
/// while there is room and otherwise on disk.
class AttrStore {
 public:
  /// One put's attrs. Only the event loop may destroy one.
  class Text {
   public:
    Text(AttrStore& store, std::string text, std::size_t hash);
    Text(const Text&) = delete;
    Text& operator=(const Text&) = delete;
    ~Text();

    /// Reads from disk if need be, in the event loop: attrs have at most 1 MiB. Throws SpillDamage.
    std::string read() const;

   private:
    friend class AttrStore;

    bool equals(const std::string& other) const;
    void update_charge();

    AttrStore& store_;
    const std::uint64_t serial_;
    const std::size_t hash_;
    std::string text_;  ///< Empty once it is on disk.
    SpacePtr space_;
    MemoryCharge charge_;
  };

  AttrStore(const Config& config, MemoryBudget& memory, Workers& workers)
      : spills_(!config.is_persistent()), memory_(memory), workers_(workers) {}

  /// Null if it is too small to be worth it, and in a persistent service, whose journals would keep
  /// it in memory anyway.
  std::shared_ptr<const Text> keep(const std::string& text);

  /// Starts spilling the oldest texts, while the server holds more than its `memory`.
  void spill_excess();

  std::int64_t metadata_bytes() const { return heap_bytes_; }
  void check_invariants() const;

 private:
  void spill(const std::shared_ptr<Text>& text);

  const bool spills_;
  MemoryBudget& memory_;
  Workers& workers_;
  std::map<std::pair<std::size_t, std::uint64_t>, std::weak_ptr<Text>> texts_;  ///< By hash.
  std::map<std::uint64_t, std::weak_ptr<Text>> spillable_;                      ///< By age.
  std::uint64_t last_serial_ = 0;
  std::int64_t heap_bytes_ = 0;
  std::int64_t spilling_bytes_ = 0;
  bool has_failed_ = false;  ///< A full disk is tried again only for new attrs.
};

}  // namespace hetstage::server
