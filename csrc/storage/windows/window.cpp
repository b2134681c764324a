#include "storage/windows/window.hpp"

#include <sys/statvfs.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "storage/files.hpp"

namespace hetstage::windows {
namespace {

constexpr char marker[] = "\x9d\x3b\xe1\x57\xc4\x6a\xf8\x2e";

struct RankRequest {
  Part part;
  Aint unit;
  bool on_storage, is_automatic, is_new, noncontig;
};

/// MPICH itself neither touches shared memory nor looks for room. What derives from it may.
bool takes_shared_memory_lazily() {
  std::string version(8192, '\0');
  int length = 0;
  PMPI(Get_library_version, version.data(), &length);
  return version.starts_with("MPICH Version:");
}

/// The memory under the files' mappings is never touched, but an MPI that finds no room for it may
/// hang.
bool has_shared_memory_for(const Layout& layout) {
  const bool is_lazy = takes_shared_memory_lazily();
  std::size_t total = 1 << 20;
  for (const Part& part : layout.parts) {
    total += 3 * page_bytes() + part.size - (is_lazy ? part.stored_size : 0);
  }
  struct statvfs space{};
  return !::statvfs("/dev/shm", &space) && (total + total / 8) / space.f_frsize < space.f_bavail;
}

/// If all ranks of a shared window name the same file and offset, they get consecutive ranges from
/// there.
void place_consecutively(std::vector<Part>& parts) {
  const auto is_elsewhere = [&](const Part& part) {
    return part.file != parts[0].file || part.offset != parts[0].offset;
  };
  if (std::ranges::any_of(parts, is_elsewhere)) return;
  for (std::size_t rank = 1; rank < parts.size(); ++rank) {
    parts[rank].offset = parts[rank - 1].offset + parts[rank - 1].stored_size;
  }
}

}  // namespace

std::unique_ptr<Window> Window::allocate(Aint size, Aint unit, Handle info, Handle comm,
                                         bool is_shared) {
  const mpi::Communicator ranks(comm);
  Request request;
  RankRequest mine{};
  ranks.run_on_all([&] {
    request = read_request(info, Kind::window);
    if (size < 0 || unit < 1 || unit > INT32_MAX) {
      fail(EINVAL, "a window cannot have ", size, " bytes in units of ", unit, ". Check both.");
    }
    mine = {Part(request, size),  unit,           *request.on_storage,
            request.is_automatic, request.is_new, request.noncontig};
  });
  const std::vector<RankRequest> requests = ranks.gather(mine);
  if (std::ranges::none_of(requests, &RankRequest::on_storage)) return nullptr;

  std::unique_ptr<Window> window(new Window(comm, unit, is_shared));
  Layout& layout = window->layout_;
  layout.is_consecutive = is_shared && !std::ranges::all_of(requests, &RankRequest::noncontig);
  for (const RankRequest& each : requests) {
    layout.parts.push_back(each.part);
    window->peers_.push_back({.size = static_cast<Aint>(each.part.size), .unit = each.unit});
  }
  if (layout.is_consecutive && std::ranges::all_of(requests, &RankRequest::is_automatic)) {
    request.filename = ranks.gather(request.filename).front();
    request.is_new = requests.front().is_new;
    for (Part& part : layout.parts) part.file = requests.front().part.file;
  }
  if (is_shared) place_consecutively(layout.parts);

  try {
    const std::vector<int> hosts = window->comm_.hosts();
    window->open(request, hosts);
    window->expose(info, hosts);
  } catch (const mpi::CollectiveError&) {
    window->overlay_.reset();
    if (window->region_) window->region_->abandon();
    window->comm_.barrier();
    throw;
  }
  window->region_->commit();
  window->region_->is_exposed = true;
  return window;
}

void Window::open(const Request& request, const std::vector<int>& hosts) {
  // No file grows until every rank has found its own to be right.
  comm_.run_on_all([&] {
    layout_.check_boundaries();
    region_ = std::make_shared<Region>(request, layout_.parts[comm_.rank()], layout_.parts);
    check_pages(hosts);
  });
  const bool is_first_run = comm_.all(!request.is_automatic || !region_->was_committed());
  comm_.run_on_all([&] {
    if (!is_first_run && request.is_automatic && region_->part().stored_size &&
        !region_->is_restored() && !request.unlink) {
      fail(ERANGE, in_quotes(region_->path()),
           " is missing or empty, but other ranks have theirs. ",
           "Restore it, or use another folder.");
    }
  });
  if (comm_.all(!region_->was_used())) region_->mark_fresh();
  comm_.run_on_all([&] { region_->reserve(); });
}

void Window::expose(Handle info, const std::vector<int>& hosts) {
  const bool is_on_one_host = std::ranges::max(hosts) == 0;
  if (is_on_one_host) {
    overlay_.emplace(comm_, layout_, *region_);
    if (comm_.all(has_shared_memory_for(layout_)) &&
        (try_overlay(info, false) || try_overlay(info, true))) {
      return;
    }
  }
  for (Peer& peer : peers_) peer = {.size = peer.size, .unit = peer.unit};
  comm_.run_on_all([&] {
    if (!is_shared_) {
      overlay_.reset();
      region_->map_alone();
      peers_[comm_.rank()].base = region_->base();
    } else if (is_on_one_host) {
      map_all();
    } else {
      fail(EINVAL, "a shared window's ranks are on several hosts. Use MPI_Comm_split_type.");
    }
  });
  comm_.run_on_all([&] { create(info); });
}

/// Refuses a page that two hosts would share. Extent checks this too, by locks, but on some network
/// file systems those are local to each host.
void Window::check_pages(const std::vector<int>& hosts) const {
  const Part& own = layout_.parts[comm_.rank()];
  if (!own.page_offset() || !storage::is_on_network(region_->fd())) return;
  for (int rank = 0; rank < comm_.size(); ++rank) {
    const Part& part = layout_.parts[rank];
    const bool is_in_my_page = part.file == own.file && part.stored_size &&
                               part.offset < own.offset &&
                               part.offset + part.stored_size > own.offset - own.page_offset();
    if (is_in_my_page && hosts[rank] != hosts[comm_.rank()]) {
      storage::refuse_shared_page(region_->path(), own.offset);
    }
  }
}

bool Window::try_overlay(Handle info, bool shifted) {
  const Info hints(info, {{"alloc_shared_noncontig", layout_.is_consecutive ? "false" : "true"},
                          {"mpi_minimum_memory_alignment", std::to_string(page_bytes())},
                          {"same_size", "false"}});
  const Aint size = layout_.allocation_sizes(shifted)[comm_.rank()];
  const int unit = shifted ? 1 : unit_;
  void* ignored = nullptr;
  if (!comm_.all(!PMPI(Win_allocate_shared, size, unit, hints.get(), comm_.handle(), &ignored,
                       &stored_))) {
    return false;
  }
  std::vector<std::byte*> starts(comm_.size());
  for (int rank = 0; rank < comm_.size(); ++rank) {
    Aint its_size = 0;
    int its_unit = 0;
    check(PMPI(Win_shared_query, handle(), rank, &its_size, &its_unit, &starts[rank]));
  }
  const std::vector<std::byte*> bases = layout_.bases(starts);
  bool is_mapped = true;
  for (int rank = 0; rank < comm_.size() && !shifted; ++rank) {
    is_mapped &= !layout_.parts[rank].size || bases[rank] == starts[rank];
  }
  for (int rank = 0; rank < comm_.size() && is_mapped; ++rank) {
    const Part& part = layout_.parts[rank];
    peers_[rank].base = bases[rank];
    peers_[rank].shift = bases[rank] - starts[rank];
    if (rank == (comm_.rank() + 1) % comm_.size() && part.stored_size) {
      std::memcpy(bases[rank] + part.stored_start, marker, std::min<Aint>(part.stored_size, 8));
    }
  }
  try {
    if (is_mapped) overlay_->map_files(bases);
  } catch (const OsError&) {
    is_mapped = false;
  }
  is_shifted_ = shifted;
  if (comm_.all(is_mapped) && comm_.all(is_seen_by_mpi())) return true;
  is_shifted_ = false;
  overlay_->unmap_files();
  check(PMPI(Win_free, &stored_));
  return false;
}

/// Whether MPI sees the files' mappings. If it has registered the memory with a network card, it
/// still reads the marker in the old pages.
bool Window::is_seen_by_mpi() {
  const int target = (comm_.rank() + 1) % comm_.size();
  const Part& part = layout_.parts[target];
  const Peer& peer = peers_[target];
  const Aint unit = is_shifted_ ? 1 : peer.unit;
  const Aint place = (peer.shift + part.stored_start + unit - 1) / unit;
  const std::size_t skipped = place * unit - peer.shift - part.stored_start;
  const int count = skipped < part.stored_size ? std::min<Aint>(part.stored_size - skipped, 8) : 0;
  char got[8];
  check(PMPI(Win_fence, 0, handle()));
  if (count) check(PMPI(Get, got, count, abi().byte, target, place, count, abi().byte, handle()));
  check(PMPI(Win_fence, abi().mode_nosucceed, handle()));
  return !count || !std::memcmp(got, peer.base + part.stored_start + skipped, count);
}

/// For a shared window that is larger than MPI's shared memory may be.
void Window::map_all() {
  for (const Part& part : layout_.parts) {
    if (part.stored_size < part.size) {
      fail(ENOMEM, "MPI has no shared memory for a window that is partly in memory. ",
           "Put all of it on storage, or enlarge /dev/shm.");
    }
  }
  const std::vector<std::size_t> allocation_sizes = layout_.allocation_sizes(true);
  anonymous_.emplace(
      std::accumulate(allocation_sizes.begin(), allocation_sizes.end(), std::size_t{0}));
  std::vector<std::byte*> starts{anonymous_->start()};
  for (const std::size_t size : allocation_sizes) starts.push_back(starts.back() + size);
  const std::vector<std::byte*> bases = layout_.bases(starts);
  overlay_->map_files(bases);
  for (int rank = 0; rank < comm_.size(); ++rank) peers_[rank].base = bases[rank];
}

void Window::create(Handle info) {
  if (const int code =
          PMPI(Win_create, own().base, own().size, unit_, info, comm_.handle(), &stored_)) {
    fail(ENOTSUP, "MPI_Win_create failed: ", mpi::program_library().error_text(code),
         ". With Open MPI 4, set OMPI_MCA_osc=sm,pt2pt and do without MPI_THREAD_MULTIPLE ",
         "(MPI4PY_RC_THREAD_LEVEL=serialized).");
  }
}

void Window::free() {
  comm_.barrier();  // Until then, others may still write here.
  std::exception_ptr failure;
  try {
    region_->close();
  } catch (const OsError&) {
    failure = std::current_exception();
  }
  overlay_.reset();
  check(PMPI(Win_free, &stored_));
  region_.reset();
  // Now every file is durable, or gone, and free for the next window.
  comm_.run_on_all([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace hetstage::windows
