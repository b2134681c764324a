#include "storage/windows/region.hpp"

#include <sys/mman.h>

#include <cmath>
#include <filesystem>

#include "storage/pmpi/striping.hpp"

namespace hetstage::windows {
namespace {

/// FNV-1a. Its values are stored with files.
std::uint64_t digest(const std::string& bytes, std::uint64_t hash = 0xcbf29ce484222325) {
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

void create_striped(const std::string& path, const Hints& hints) {
  Pairs striping = hints.for_files;
  std::erase_if(striping, [](const auto& pair) { return !pair.first.starts_with("striping_"); });
  if (path.starts_with("/dev/") || !pmpi::create_striped(path, striping)) return;
  std::error_code ignored;
  std::filesystem::permissions(path, std::filesystem::perms(0777 & ~hints.permissions),
                               std::filesystem::perm_options::remove, ignored);
}

}  // namespace

Part::Part(const Request& request, std::size_t bytes) : size(bytes), offset(request.offset) {
  if (!*request.on_storage || request.factor == 0) return;
  const std::size_t page = page_bytes();
  const auto share = std::min<std::size_t>(size, std::ceil(size * request.factor));
  if (request.factor == 1) {
    stored_size = size;
  } else if (request.storage_first) {
    stored_size = std::min(size, round_up(share, page));
  } else {
    stored_start = (size - share) / page * page;
    stored_size = size - stored_start;
  }
  file = digest(std::filesystem::absolute(request.filename).lexically_normal());
}

Area::Area(std::size_t size) : size_(std::max<std::size_t>(size, 1)) {
  void* start = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ENOMEM, "no addresses are left for ", size_text(size),
         ". Check the size and `ulimit -v`.");
  }
  start_ = static_cast<std::byte*>(start);
}

Area::~Area() { ::munmap(start_, size_); }

Region::Region(const Request& request, const Part& part, const std::vector<Part>& team)
    : request_(request), part_(part), team_offset_(part.offset) {
  request_.offset = part.offset;
  if (!part.stored_size) return;
  path_ = std::filesystem::absolute(request.filename);
  if (part.stored_size < part.size && part.phase()) {
    fail(EINVAL, "the hint storage_alloc_offset is ", part.offset, ". With a storage_alloc_factor ",
         "below 1, it must be a multiple of ", page_bytes(), ".");
  }
  std::size_t total = 0, end = 0;
  std::uint64_t hash = digest("");
  for (const Part& other : team) {
    if (other.file != part.file || !other.stored_size) continue;
    team_offset_ = std::min(team_offset_, other.offset);
    end = std::max(end, other.offset + other.stored_size);
    total += other.stored_size;
    hash = digest(text(other.offset, ' ', other.size, ' ', other.stored_start, ';'), hash);
  }
  shape_ = text("1 ", total, " bytes of a job of ", team.size(), " ranks, layout ", std::hex, hash);

  const std::string remedy =
      request.is_automatic
          ? "Use the sizes of that run, or another folder."
          : "Use those sizes, another file, or the hint storage_alloc_reshape=true.";
  create_striped(path_, request);
  extent_.emplace(mapping::Target{
      .path = path_,
      .offset = part.offset,
      .size = part.stored_size,
      .exact = request.is_automatic && !request.reshape && part.offset + part.stored_size == end,
      .may_grow = request.reshape,
      .is_new = request.is_new,
      .permissions = request.permissions,
      .remedy = remedy});
  if (extent_->is_device() && request.unlink) {
    fail(EINVAL, "the hint storage_alloc_unlink would remove the device ", in_quotes(path_),
         ". Leave it out.");
  }
  const bool has_history = extent_->length_before() > team_offset_ && !request.reshape;
  const std::string noted = has_history ? extent_->note(note_name()) : "";
  was_committed_ = noted == shape_;
  is_restored_ = extent_->existed();
  if (was_committed_ && !extent_->existed()) {
    fail(ERANGE, in_quotes(path_), " has ", extent_->length_before(), " bytes, not the ", end,
         " that it had: it is cut short. Restore it, or remove it to start afresh.");
  }
  if (!noted.empty() && !was_committed_) {
    const auto words = [](const std::string& shape) {
      return shape.substr(2, shape.find(',') - 2);
    };
    fail(ERANGE, in_quotes(path_), " is from a run with other sizes: ", words(noted), ", not ",
         words(noted) == words(shape_) ? "divided as now" : words(shape_), ". ", remedy);
  }
}

std::string Region::note_name() const { return text("window.", team_offset_); }

bool Region::has_traces() const { return is_restored_ && (was_committed_ || !extent_->is_blank()); }

void Region::reserve() {
  if (extent_) extent_->reserve();
}

void Region::commit() {
  if (extent_ && extent_->note(note_name()) != shape_) extent_->set_note(note_name(), shape_);
}

void Region::abandon() {
  if (extent_) extent_->abandon();
}

void Region::map(std::byte* base) {
  base_ = base;
  if (!extent_) return;
  const mapping::Pages pages(extent_->map(base + part_.stored_start), part_.stored_size);
  if (request_.advice) ::madvise(pages.start, pages.size, request_.advice);
}

void Region::map_alone() {
  area_.emplace(part_.phase() + part_.size);
  map(area_->start() + part_.phase());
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
    if (!region->has_traces()) region->start_afresh();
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
