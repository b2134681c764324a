#include "storage/coarrays/runtime.hpp"

#include <algorithm>
#include <numeric>

#include "storage/coarrays/checkpoint_mode.hpp"
#include "storage/coarrays/introspection.hpp"
#include "storage/coarrays/mapped_mode.hpp"

namespace hetstage::coarrays {
namespace {

/// Why an image is at a barrier. The images combine these bits.
enum : unsigned {
  at_sync_all = 1,
  at_allocate = 2,
  at_deallocate = 4,
  at_end = 8,
  at_sync_images = 16,
  due = 32
};

/// OpenCoarrays sends 0 in `sync images`, and ignores every value but STAT_STOPPED_IMAGE. So an
/// image sends `in_step` instead if this `sync images`, and each since the last `sync all`, names
/// all images. One that sends it and receives it from all knows that all are in the same statement.
constexpr int stopped = 6000;
constexpr int in_step = 0x68657473;

Settings agreed_settings(Images& images) {
  Settings settings;
  images.run_or_exit([&] {
    settings = Settings::from_environment();
    const char* started = std::getenv("PMI_SIZE");
    if (images.size() == 1 && started && std::atoi(started) > 1)
      fail(EINVAL, started, " processes were started, but each is alone: the launcher ",
           "is not that of the program's MPI. Use cafrun, or mpiexec.openmpi.");
  });
  const unsigned mine =
      1u << (int(settings.sync_images) * 4 + settings.is_mapped() * 2 + settings.unlink);
  const bool are_alike = images.any(mine) == mine;
  images.run_or_exit([&] {
    if (!are_alike)
      fail(EINVAL, "PCAF_MODE, PCAF_SYNCIMAGES or PCAF_UNLINK differs. Give all the same.");
  });
  return settings;
}

}  // namespace

Runtime::Runtime(mpi::Handle comm, mpi::Handle dynamic, mpi::Handle status, bool has_main_started)
    : images_(comm),
      folder_(agreed_settings(images_), images_),
      schedule_(folder_.settings().interval, images_),
      components_(dynamic),
      status_window_(status),
      has_main_started_(has_main_started) {
  if (folder_.settings().is_mapped())
    mode_ = std::make_unique<MappedMode>(folder_, images_);
  else
    mode_ = std::make_unique<CheckpointMode>(folder_, images_, coarrays_, components_);
}

void Runtime::start_main() {
  has_main_started_ = true;
  mode_->restore(coarrays_.finish_allocations());
}

int Runtime::allocate(mpi::Aint size_bytes, void** base, void* window, const void* caller) {
  if (std::exchange(is_deallocating_, false)) coarrays_.note_unfreed_deallocation();
  if (wants(SyncImages::paired)) await_all(at_allocate);
  Coarray& coarray =
      coarrays_.add({.window_field = static_cast<std::byte*>(window),
                     .site = has_main_started_ ? next_return_address(caller) : nullptr});
  const mpi::Handle no_hints = mpi::abi().info_null;
  *base = mode_->memory_for(coarray, size_bytes);
  const int code = *base ? PMPI(Win_create, *base, size_bytes, 1, no_hints, comm(), window)
                         : PMPI(Win_allocate, size_bytes, 1, no_hints, comm(), base, window);
  coarray.memory = {static_cast<std::byte*>(*base), std::size_t(size_bytes)};
  coarray.window = mpi::abi().load(window);
  return code;
}

/// OpenCoarrays zeroes a new lock or event under a lock, and sets its status so as an image ends.
void Runtime::locking(mpi::Handle window) {
  is_ending_ |= window == status_window_;
  if (Coarray* being_allocated = coarrays_.being_allocated();
      being_allocated && mpi::Handle(being_allocated->window) == window)
    being_allocated->is_data = false;
}

void Runtime::freed(mpi::Handle window) {
  const Coarray* coarray = is_ending_ ? nullptr : coarrays_.find(window);
  if (!coarray) return;
  is_deallocating_ = false;
  mode_->release(*coarray);
  coarrays_.remove(*coarray);
}

/// `deallocate` calls the function that `sync all` calls, from the one that lies next to it.
bool Runtime::is_deallocation(const void* caller) const {
  return coarrays_.has_allocatables() &&
         follows(function_of(next_return_address(caller)), function_of(caller));
}

void Runtime::barrier(const void* caller) {
  if (std::exchange(is_deallocating_, false)) coarrays_.note_unfreed_deallocation();
  const unsigned mine = is_ending_                    ? at_end
                        : coarrays_.being_allocated() ? at_allocate
                        : is_deallocation(caller)     ? at_deallocate
                                                      : at_sync_all;
  const unsigned all = await_all(mine | (schedule_.is_due() ? due : 0u));
  are_in_step_ = true;
  if (all & at_allocate) {
    mode_->restore(coarrays_.finish_allocations());
  } else if ((all & ~due) == at_deallocate) {
    coarrays_.follow_moves();
    is_deallocating_ = true;
  } else if ((all & ~due) == at_sync_all) {
    on_barrier(all & due);
  } else if ((all & ~due) == at_end) {
    mode_->on_end();
    if (folder_.settings().unlink) folder_.remove_all();
  }
}

/// Images that are in `sync_in_pairs` at this point give up, and reach this barrier later.
unsigned Runtime::await_all(unsigned mine) {
  const unsigned all = images_.any(mine);
  if (!(all & at_sync_images)) return all;
  warn_of_unpaired();
  return images_.any(mine);
}

/// If every image is named by all those that it names, none depends on another going further first.
/// Then all can wait here, as in a `sync all`.
void Runtime::sync_in_pairs() {
  const unsigned all = images_.any(at_sync_images | (schedule_.is_due() ? due : 0u));
  are_in_step_ = (all & ~due) == at_sync_images;
  if (are_in_step_) {
    const auto pairs = images_.gather(pairs_);
    are_in_step_ = !std::reduce(pairs.begin(), pairs.end(), std::uint64_t{0}, std::bit_xor());
  }
  if (are_in_step_)
    on_barrier(all & due);
  else
    warn_of_unpaired();
}

void Runtime::warn_of_unpaired() {
  if (!std::exchange(has_warned_, true))
    images_.announce(
        "a `sync images` does not pair up on all images, so none is a checkpoint until the next "
        "`sync all`. Let each image name all its neighbours in one statement.");
}

void Runtime::on_barrier(bool is_due) {
  if (!is_due) return mode_->on_barrier(false);
  schedule_.save([&] { mode_->on_barrier(true); });
}

void Runtime::awaiting(const int* word, int rank) {
  if (!awaited_++) {
    words_.clear();
    has_sent_ = false;
    partners_ = 0;
    pairs_ = 0;
  }
  words_.push_back(word);
  if (rank + 1 == images_.mine()) return;
  ++partners_;
  const int pair[] = {std::min(rank + 1, images_.mine()), std::max(rank + 1, images_.mine())};
  pairs_ ^= digest(std::as_bytes(std::span(pair)));
}

bool Runtime::names_all() const {
  return wants(SyncImages::all) && are_in_step_ && partners_ == images_.size() - 1;
}

const int* Runtime::sending(const int* word) {
  if (!is_awaiting()) return word;
  if (!std::exchange(has_sent_, true) && wants(SyncImages::paired) && are_in_step_) sync_in_pairs();
  return names_all() ? &in_step : word;
}

void Runtime::arrived(int index) {
  if (std::size_t(index) >= words_.size() || *words_[index] == stopped) {
    awaited_ = 0;
    are_in_step_ = false;
    return;
  }
  if (--awaited_ || (wants(SyncImages::paired) && are_in_step_)) return;
  are_in_step_ =
      names_all() && std::ranges::all_of(words_, [](const int* word) { return *word == in_step; });
  if (are_in_step_) return on_barrier(images_.any(schedule_.is_due()));
  if (!schedule_.is_due() || !folder_.settings().is_mapped()) return mode_->on_partial_sync(false);
  schedule_.save([&] { mode_->on_partial_sync(true); });
}

}  // namespace hetstage::coarrays
