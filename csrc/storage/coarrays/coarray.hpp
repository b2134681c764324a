/// The coarrays of the running program, and which of its variables each belongs to.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "storage/coarrays/digest.hpp"

namespace hetstage::coarrays {

/// The key of every coarray that exists before the main program starts.
inline constexpr const char* static_key = "static";

struct Coarray {
  /// Unique within the run.
  std::uint64_t id = 0;
  Bytes memory;
  std::uintptr_t window = 0;
  /// Where OpenCoarrays keeps the window: in a token, between the memory and the descriptor.
  const std::byte* window_field = nullptr;
  /// The program's call of OpenCoarrays that made it; null for a static one.
  const void* site = nullptr;
  /// gfortran's descriptor of the variable that last held it, if there is one.
  const std::byte* descriptor = nullptr;
  std::string key = static_key;
  std::string shape = "-";
  /// Until its initial values are in place.
  bool is_new = true;
  /// Locks, events and critical constructs have windows too.
  bool is_data = true;
};

class Coarrays {
 public:
  Coarray& add(Coarray coarray);
  Coarray* find(std::uintptr_t window);
  void remove(const Coarray& coarray);
  /// The newest, if the statement that makes it is not yet over.
  Coarray* being_allocated() {
    return !live_.empty() && live_.back().is_new ? &live_.back() : nullptr;
  }
  std::uint64_t last_id() const { return made_; }
  bool has_allocatables() const { return !live_.empty() && live_.back().site; }

  /// Gives the new ones their keys, once their statement is over. Returns those that hold data.
  std::vector<Coarray*> finish_allocations();

  /// OpenCoarrays 2.10 can lose track of a window, and then deallocates without freeing it.
  void note_unfreed_deallocation() { ++unfreed_; }

  /// Updates the keys after `move_alloc`. False while two coarrays seem to belong to the same
  /// variable.
  bool follow_moves();
  /// Those that hold data, in the order in which their variables were first allocated.
  std::vector<Coarray*> data();

 private:
  void name(Coarray& coarray);

  std::list<Coarray> live_;
  /// By descriptor.
  std::map<const std::byte*, std::string> keys_;
  std::map<std::string, std::size_t> positions_;
  std::uint64_t made_ = 0;
  int unfreed_ = 0;
};

}  // namespace hetstage::coarrays
