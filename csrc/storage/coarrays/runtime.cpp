#include "storage/coarrays/runtime.hpp"

#include <algorithm>
#include <numeric>

#include "storage/coarrays/checkpoints.hpp"
#include "storage/coarrays/mapped.hpp"
#include "storage/coarrays/program.hpp"

namespace hetstage::coarrays {
namespace {

/// What an image brings to a barrier.
enum : unsigned {
  at_sync_all = 1,
  at_allocate = 2,
  at_deallocate = 4,
  at_end = 8,
  at_sync_images = 16,
  due = 32
};

/// OpenCoarrays sends 0 in `sync images`, and heeds only STAT_STOPPED_IMAGE. An image sends
/// `in_step` if this statement, and each of its kind since the last `sync all`, names all images.
/// Whoever sends that and gets it from all knows that all do, in one and the same statement.
constexpr int stopped = 6000;
constexpr int in_step = 0x68657473;

Settings agreed_settings(Images& images) {
  Settings settings;
  images.all_do([&] {
    settings = Settings::from_environment();
    const char* started = std::getenv("PMI_SIZE");
    if (images.count() == 1 && started && std::atoi(started) > 1)
      mapping::fail(EINVAL, started, " processes were started, but each is alone: the launcher ",
                    "is not that of the program's MPI. Use cafrun, or mpiexec.openmpi.");
  });
  const unsigned mine =
      1u << (int(settings.sync_images) * 4 + settings.is_mapped() * 2 + settings.unlink);
  const bool are_alike = images.any(mine) == mine;
  images.all_do([&] {
    if (!are_alike)
      mapping::fail(EINVAL,
                    "PCAF_MODE, PCAF_SYNCIMAGES or PCAF_UNLINK differs. Give all the same.");
  });
  return settings;
}

}  // namespace

Runtime::Runtime(pmpi::Handle comm, pmpi::Handle dynamic, pmpi::Handle status,
                 bool has_main_started)
    : _images(comm),
      _folder(agreed_settings(_images), _images),
      _components(dynamic),
      _status_window(status),
      _has_main_started(has_main_started) {
  if (_folder.settings().is_mapped())
    _keeper = std::make_unique<Mapped>(_folder, _images);
  else
    _keeper = std::make_unique<Checkpoints>(_folder, _images, _coarrays, _components);
}

void Runtime::start_main() {
  _has_main_started = true;
  _keeper->restore(_coarrays.settle());
}

int Runtime::allocate(pmpi::Aint size_bytes, void** base, void* window, const void* caller) {
  if (std::exchange(_is_deallocating, false)) _coarrays.note_unfreed_deallocation();
  if (wants(SyncImages::paired)) await_all(at_allocate);
  Coarray& coarray =
      _coarrays.add({.window_field = static_cast<std::byte*>(window),
                     .site = _has_main_started ? next_return_address(caller) : nullptr});
  const pmpi::Handle no_hints = pmpi::abi().info_null;
  *base = _keeper->provide(coarray, size_bytes);
  const int code = *base ? PMPI(Win_create, *base, size_bytes, 1, no_hints, comm(), window)
                         : PMPI(Win_allocate, size_bytes, 1, no_hints, comm(), base, window);
  coarray.memory = {static_cast<std::byte*>(*base), std::size_t(size_bytes)};
  coarray.window = pmpi::abi().load(window);
  return code;
}

/// OpenCoarrays zeroes a new lock or event under a lock, and sets its status so as an image ends.
void Runtime::locking(pmpi::Handle window) {
  _is_ending |= window == _status_window;
  if (Coarray* newborn = _coarrays.newborn(); newborn && pmpi::Handle(newborn->window) == window)
    newborn->is_data = false;
}

void Runtime::freed(pmpi::Handle window) {
  const Coarray* coarray = _is_ending ? nullptr : _coarrays.find(window);
  if (!coarray) return;
  _is_deallocating = false;
  _keeper->release(*coarray);
  _coarrays.remove(*coarray);
}

/// `deallocate` calls the function that `sync all` calls, from the one that lies next to it.
bool Runtime::is_deallocation(const void* caller) const {
  return _coarrays.has_allocatables() &&
         follows(function_of(next_return_address(caller)), function_of(caller));
}

void Runtime::barrier(const void* caller) {
  if (std::exchange(_is_deallocating, false)) _coarrays.note_unfreed_deallocation();
  const unsigned mine = _is_ending                ? at_end
                        : _coarrays.newborn()     ? at_allocate
                        : is_deallocation(caller) ? at_deallocate
                                                  : at_sync_all;
  const unsigned all = await_all(mine | (is_due() ? due : 0u));
  _are_in_step = true;
  if (all & at_allocate) {
    _keeper->restore(_coarrays.settle());
  } else if ((all & ~due) == at_deallocate) {
    _coarrays.trace();
    _is_deallocating = true;
  } else if ((all & ~due) == at_sync_all) {
    meet(all & due);
  } else if ((all & ~due) == at_end) {
    _keeper->end();
    if (_folder.settings().unlink) _folder.remove_all();
  }
}

/// Images that are in `meet_in_pairs` meanwhile give that up, and come here in their own time.
unsigned Runtime::await_all(unsigned mine) {
  const unsigned all = _images.any(mine);
  if (!(all & at_sync_images)) return all;
  warn_of_unpaired();
  return _images.any(mine);
}

/// If each image is named by all that it names, none needs another to go further first. So all
/// can wait here, as in a `sync all`.
void Runtime::meet_in_pairs() {
  const unsigned all = _images.any(at_sync_images | (is_due() ? due : 0u));
  _are_in_step = (all & ~due) == at_sync_images;
  if (_are_in_step) {
    const auto pairs = pmpi::gather(comm(), _pairs);
    _are_in_step = !std::reduce(pairs.begin(), pairs.end(), std::uint64_t{0}, std::bit_xor());
  }
  if (_are_in_step)
    meet(all & due);
  else
    warn_of_unpaired();
}

bool Runtime::is_due() const {
  return std::chrono::steady_clock::now() - _last_save >= _folder.settings().interval;
}

void Runtime::warn_of_unpaired() {
  if (!std::exchange(_has_warned, true))
    _images.announce(
        "a `sync images` does not pair up on all images, so none is a checkpoint until the next "
        "`sync all`. Let each image name all its neighbours in one statement.");
}

void Runtime::meet(bool is_due) {
  _keeper->meet(is_due);
  if (is_due) _last_save = std::chrono::steady_clock::now();
}

void Runtime::awaiting(const int* word, int rank) {
  if (!_awaited++) {
    _words.clear();
    _has_sent = false;
    _partners = 0;
    _pairs = 0;
  }
  _words.push_back(word);
  if (rank + 1 == _images.mine()) return;
  ++_partners;
  const int pair[] = {std::min(rank + 1, _images.mine()), std::max(rank + 1, _images.mine())};
  _pairs ^= digest(std::as_bytes(std::span(pair)));
}

bool Runtime::names_all() const {
  return wants(SyncImages::all) && _are_in_step && _partners == _images.count() - 1;
}

const int* Runtime::sending(const int* word) {
  if (!is_awaiting()) return word;
  if (!std::exchange(_has_sent, true) && wants(SyncImages::paired) && _are_in_step) meet_in_pairs();
  return names_all() ? &in_step : word;
}

void Runtime::arrived(int index) {
  if (std::size_t(index) >= _words.size() || *_words[index] == stopped) {
    _awaited = 0;
    _are_in_step = false;
    return;
  }
  if (--_awaited || (wants(SyncImages::paired) && _are_in_step)) return;
  _are_in_step =
      names_all() && std::ranges::all_of(_words, [](const int* word) { return *word == in_step; });
  if (_are_in_step) return meet(_images.any(is_due()));
  const bool due_here = is_due();
  _keeper->pass(due_here);
  if (due_here && _folder.settings().is_mapped()) _last_save = std::chrono::steady_clock::now();
}

}  // namespace hetstage::coarrays
