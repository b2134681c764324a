#pragma once

#include "storage/coarrays/components.hpp"
#include "storage/coarrays/folder.hpp"
#include "storage/coarrays/mode.hpp"
#include "storage/coarrays/schedule.hpp"

namespace hetstage::coarrays {

/// Infers from OpenCoarrays' MPI calls which statement the program is in, and tells the Mode.
///
/// OpenCoarrays is usually linked statically, so its own functions cannot be interposed.
class Runtime {
 public:
  /// Collective. `dynamic` and `status` are the windows that OpenCoarrays makes as it starts.
  Runtime(mpi::Handle comm, mpi::Handle dynamic, mpi::Handle status, bool has_main_started);

  mpi::Handle comm() const { return images_.handle(); }
  Components& components() { return components_; }

  /// Static coarrays have their initial values, and the main program is next.
  void start_main();

  /// These replace the MPI calls. `caller` is the return address in OpenCoarrays.
  int allocate(mpi::Aint size_bytes, void** base, void* window, const void* caller);
  void barrier(const void* caller);

  /// These only observe the MPI calls.
  void locking(mpi::Handle window);
  void freed(mpi::Handle window);

  /// `sync images` awaits a word from each partner, sends each one, and then takes those in.
  void awaiting(const int* word, int rank);
  const int* sending(const int* word);
  bool is_awaiting() const { return awaited_ > 0; }
  void arrived(int index);

 private:
  bool is_deallocation(const void* caller) const;
  bool wants(SyncImages which) const { return folder_.settings().sync_images == which; }
  bool names_all() const;
  unsigned await_all(unsigned mine);
  void sync_in_pairs();
  void warn_of_unpaired();
  void on_barrier(bool is_due);

  Images images_;
  Folder folder_;
  Schedule schedule_;
  Coarrays coarrays_;
  Components components_;
  std::unique_ptr<Mode> mode_;
  const mpi::Handle status_window_;
  bool has_main_started_;
  bool is_ending_ = false;
  /// Whether a `deallocate` has had its barrier, and not yet freed its window.
  bool is_deallocating_ = false;
  /// Of the `sync images` that is under way.
  std::vector<const int*> words_;
  int awaited_ = 0;
  bool has_sent_ = false;
  /// Without this image, which may name itself.
  int partners_ = 0;
  /// The exclusive or of a digest of each pair that it forms with them.
  std::uint64_t pairs_ = 0;
  /// Whether all images have met at each `sync images` since the last barrier.
  bool are_in_step_ = true;
  bool has_warned_ = false;
};

}  // namespace hetstage::coarrays
