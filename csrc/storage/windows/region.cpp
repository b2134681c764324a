#include "storage/windows/region.hpp"

#include <sys/mman.h>

#include <filesystem>

#include "storage/striping.hpp"

namespace hetstage::windows {
namespace {

void create_striped(const std::string& path, const Hints& hints) {
  Pairs striping = hints.for_files;
  std::erase_if(striping, [](const auto& pair) { return !pair.first.starts_with("striping_"); });
  if (path.starts_with("/dev/") || !mpi::create_striped(path, striping)) return;
  std::error_code ignored;
  std::filesystem::permissions(path, std::filesystem::perms(0777 & ~hints.permissions),
                               std::filesystem::perm_options::remove, ignored);
}

}  // namespace

AnonymousMapping::AnonymousMapping(std::size_t size) : size_(std::max<std::size_t>(size, 1)) {
  void* start = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ENOMEM, "no addresses are left for ", size_text(size),
         ". Check the size and `ulimit -v`.");
  }
  start_ = static_cast<std::byte*>(start);
}

AnonymousMapping::~AnonymousMapping() { ::munmap(start_, size_); }

Region::Region(const Request& request, const Part& part, const std::vector<Part>& all_parts)
    : request_(request), part_(part) {
  request_.offset = part.offset;
  if (!part.stored_size) return;
  path_ = std::filesystem::absolute(request.filename);
  if (part.stored_size < part.size && part.page_offset()) {
    fail(EINVAL, "the hint storage_alloc_offset is ", part.offset, ". With a storage_alloc_factor ",
         "below 1, it must be a multiple of ", page_bytes(), ".");
  }
  const LayoutStamp& stamp = stamp_.emplace(part, all_parts);

  const std::string remedy =
      request.is_automatic
          ? "Use the sizes of that run, or another folder."
          : "Use those sizes, another file, or the hint storage_alloc_reshape=true.";
  create_striped(path_, request);
  extent_.emplace(storage::ExtentSpec{.path = path_,
                                      .offset = part.offset,
                                      .size = part.stored_size,
                                      .exact = request.is_automatic && !request.reshape &&
                                               part.offset + part.stored_size == stamp.end(),
                                      .may_grow = request.reshape,
                                      .is_new = request.is_new,
                                      .permissions = request.permissions,
                                      .remedy = remedy});
  if (extent_->is_device() && request.unlink) {
    fail(EINVAL, "the hint storage_alloc_unlink would remove the device ", in_quotes(path_),
         ". Leave it out.");
  }
  was_committed_ =
      extent_->length_before() > stamp.start() && !request.reshape && stamp.matches(*extent_);
  is_restored_ = extent_->existed();
  if (was_committed_ && !extent_->existed()) {
    fail(ERANGE, in_quotes(path_), " has ", extent_->length_before(), " bytes, not the ",
         stamp.end(), " that it had: it is cut short. Restore it, or remove it to start afresh.");
  }
}

bool Region::was_used() const { return is_restored_ && (was_committed_ || !extent_->is_blank()); }

void Region::reserve() {
  if (extent_) extent_->reserve();
}

void Region::commit() {
  if (extent_) stamp_->write_to(*extent_);
}

void Region::abandon() {
  if (extent_) extent_->abandon();
}

void Region::map(std::byte* base) {
  base_ = base;
  if (!extent_) return;
  const storage::PageRange pages(extent_->map(base + part_.stored_start), part_.stored_size);
  if (request_.advice) ::madvise(pages.start, pages.size, request_.advice);
}

void Region::map_alone() {
  anonymous_.emplace(part_.page_offset() + part_.size);
  map(anonymous_->start() + part_.page_offset());
}

void Region::sync() {
  if (extent_) extent_->sync();
}

void Region::flush() {
  if (!request_.discard && is_kept()) sync();
}

void Region::close() {
  if (extent_ && !is_kept()) extent_->unlink();
  flush();
}

bool Region::is_kept() const {
  // Memory that never was in a window is a mere buffer, which nobody asked to keep.
  const bool is_scratch = request_.is_automatic && !is_exposed && !is_restored();
  return !request_.unlink && !is_scratch;
}

Pairs Region::description() const {
  if (!*request_.on_storage) return {{"alloc_type", "memory"}};
  Pairs pairs = describe(request_);
  pairs.emplace_back("storage_alloc_restored", is_restored() ? "true" : "false");
  return pairs;
}

std::unique_ptr<Region> allocate_alone(const Request& request, Aint size) {
  if (size < 0) fail(EINVAL, "the size is ", size, ". It must be 0 or more.");
  const Part part(request, size);
  auto region = std::make_unique<Region>(request, part, std::vector{part});
  try {
    if (!region->was_used()) region->mark_fresh();
    region->reserve();
    region->map_alone();
  } catch (...) {
    region->abandon();
    throw;
  }
  region->commit();
  return region;
}

}  // namespace hetstage::windows
