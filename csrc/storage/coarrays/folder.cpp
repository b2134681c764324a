#include "storage/coarrays/folder.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/files.hpp"
#include "storage/files.hpp"
#include "storage/striping.hpp"

namespace hetstage::coarrays {
namespace {

namespace fs = std::filesystem;

constexpr off_t longest_record = 1 << 28;
/// A killed image keeps its lock until its last write is over and its memory is freed, and a
/// launcher does not wait for that.
constexpr std::chrono::seconds lock_timeout{5};

[[noreturn]] void fail_to(const char* verb, const std::string& path, int code = errno) {
  fail(code, "cannot ", verb, " ", path, ": ", reason(code), ". ",
       code == ENOSPC || code == EDQUOT ? "Free some space, or use another disk."
                                        : "Check the folder, its disk and your rights there.");
}

/// What the other images need to know of a record.
struct RecordSummary {
  struct Name {
    std::uint64_t number = 0, run = 0;
    bool operator==(const Name&) const = default;
  };
  Name newest, before;

  bool has(Name name) const { return newest == name || before == name; }
};

RecordSummary::Name name_of(const Checkpoint& checkpoint) {
  return {checkpoint.number, checkpoint.run};
}

}  // namespace

Folder::Folder(const Settings& settings, Images& images)
    : settings_(settings),
      images_(images),
      stem_(fs::path(settings.folder) / text(settings.prefix, images.mine(), ".")) {
  images.run_or_exit([&] { read(); });  // So that a run that does not fit leaves not even a lock.
  std::optional<Record> record;
  images.run_or_exit([&] {
    lock();
    record = read();
  });
  choose(record);
  images.run_or_exit([&] {
    if (!record) write({current_});
    // The last run may have ended between naming its record and making the name durable.
    storage::sync_folder_of(stem_);
  });
}

void Folder::lock() {
  std::error_code error;
  std::vector<fs::path> missing;
  for (fs::path path = settings_.folder; path.has_relative_path() && !fs::exists(path, error);
       path = path.parent_path())
    missing.push_back(path);
  fs::create_directories(settings_.folder, error);
  if (error) fail_to("create the folder", settings_.folder, error.value());
  for (const fs::path& made : missing) storage::sync_folder_of(made);
  const auto deadline = std::chrono::steady_clock::now() + lock_timeout;
  while (!lock_) try {
      lock_ = std::make_unique<storage::Extent>(
          storage::ExtentSpec{.path = stem_ + "lock", .size = 1, .may_grow = true});
    } catch (const OsError& failure) {
      if (failure.code() != EBUSY) throw;
      if (std::chrono::steady_clock::now() > deadline)
        fail(EBUSY, "another run is using ", settings_.folder,
             ". Wait for its end, or give each run its own folder or PCAF_PREFIX.");
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
}

void Folder::choose(const std::optional<Record>& record) {
  RecordSummary mine;
  if (record) mine = {name_of(record->checkpoints.front()), name_of(record->checkpoints.back())};
  const std::vector<RecordSummary> summaries = images_.gather(mine);
  const auto all_have = [&](RecordSummary::Name name) {
    return std::ranges::all_of(summaries,
                               [&](const RecordSummary& summary) { return summary.has(name); });
  };
  images_.run_or_exit([&] {
    if (record) return;
    if (std::ranges::any_of(summaries,
                            [](const RecordSummary& summary) { return summary.newest.number; }))
      fail(ENOENT, stem_, "record is missing, though other images have theirs. Put it back, run ",
           "each image on the host that has its files, ", start_anew);
    if (const auto files = data_files(); !files.empty())
      fail(EEXIST, files.front(), " is there, but not ", stem_, "record. Put that back, ",
           start_anew);
  });
  images_.run_or_exit([&] {
    if (!record) return;
    // The first image's order decides: after an interrupted removal, the others may list the same
    // checkpoints in reverse.
    for (const RecordSummary::Name name : {summaries.front().newest, summaries.front().before}) {
      if (!all_have(name)) continue;
      current_ = *std::ranges::find(record->checkpoints, name, name_of);
      return;
    }
    fail(EINVAL, "the records in ", settings_.folder, " have no checkpoint in common: they are ",
         "from different runs or times. Put a copy of the whole folder back, ", start_anew);
  });
}

std::optional<Record> Folder::read() const {
  const std::string path = stem_ + "record";
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) fail_to("write", path);
  std::string contents(std::clamp<off_t>(::lseek(file.get(), 0, SEEK_END), 0, longest_record), 0);
  read_at(file.get(), std::as_writable_bytes(std::span(contents)), 0, path);
  Record record = Record::parse(contents, path);
  if (record.images != images_.size())
    fail(EINVAL, path, " is from a run with ", record.images, " image",
         record.images > 1 ? "s" : "", ", and this one has ", images_.size(),
         ". Run as many as then, ", start_anew);
  if (record.image != images_.mine())
    fail(EINVAL, path, " belongs to image ", record.image, ". Give it its name back, ", start_anew);
  if (record.mode != settings_.mode)
    fail(EINVAL, path, " is from a run with PCAF_MODE=", record.mode, ". Set that, ", start_anew);
  return record;
}

void Folder::write(std::vector<Checkpoint> checkpoints) const {
  const std::string contents =
      Record{images_.mine(), images_.size(), settings_.mode, std::move(checkpoints)}.text();
  try {
    replace_file(stem_ + "record", {contents});
  } catch (const std::system_error& error) {
    fail_to("write", stem_ + "record", errno_of(error));
  }
}

void Folder::record(Checkpoint next) {
  write({next, current_});
  current_ = std::move(next);
}

void Folder::remove_all() {
  images_.run_or_exit([&] { record({}); });
  images_.run_or_exit([&] {
    write({current_});
    for (const std::string& path : data_files()) ::unlink(path.c_str());
    storage::sync_folder_of(stem_);
  });
  for (const char* name : {"record", "lock"}) ::unlink((stem_ + name).c_str());
}

std::string Folder::data_path(std::uint64_t file) const { return text(stem_, file, ".data"); }

std::vector<std::string> Folder::data_files() const {
  std::vector<std::string> found;
  for (const auto& entry : fs::directory_iterator(settings_.folder)) {
    const std::string path = entry.path();
    if (path.starts_with(stem_) && path == data_path(std::atoll(&path[stem_.size()])))
      found.push_back(path);
  }
  return found;
}

std::uint64_t Folder::stored_bytes(const Entry& entry) const {
  return settings_.is_mapped() ? entry.size_bytes : entry.stride() + entry.size_bytes;
}

std::unique_ptr<storage::Extent> Folder::create(Entry& entry, std::span<const Entry> taken) {
  entry.file = settings_.shared_file ? 0 : 1;
  entry.offset = 0;
  std::vector<Entry> others(taken.begin(), taken.end());
  std::ranges::sort(others, {}, [](const Entry& e) { return std::pair(e.file, e.offset); });
  for (const Entry& other : others) {
    if (other.file != entry.file) continue;
    if (entry.file)
      ++entry.file;
    else if (other.offset < entry.offset + stored_bytes(entry))
      entry.offset = storage::round_up(other.offset + stored_bytes(other), storage::page_bytes());
  }
  release(entry);  // What an unfinished checkpoint may have left.
  const std::string path = data_path(entry.file);
  mpi::create_striped(path, settings_.striping);
  auto extent = std::make_unique<storage::Extent>(storage::ExtentSpec{
      .path = path, .offset = entry.offset, .size = stored_bytes(entry), .may_grow = true});
  try {
    extent->reserve();
  } catch (const OsError&) {
    extent->abandon();
    throw;
  }
  return extent;
}

std::unique_ptr<storage::Extent> Folder::open(const Entry& entry) const {
  const std::string path = data_path(entry.file);
  const std::string remedy = text("Put a good copy of the folder back, ", start_anew);
  auto extent = std::make_unique<storage::Extent>(storage::ExtentSpec{
      .path = path, .offset = entry.offset, .size = stored_bytes(entry), .remedy = remedy});
  if (!extent->existed()) {
    extent->abandon();
    fail(ENOENT, path, " is missing or cut short. ", remedy);
  }
  return extent;
}

void Folder::release(const Entry& entry) const {
  if (entry.file) ::unlink(data_path(entry.file).c_str());
}

void check_fit(const Entry& entry, std::size_t size_bytes, const std::string& shape,
               const std::string& path) {
  if (entry.size_bytes == size_bytes && entry.shape == shape) return;
  const auto told = [](std::size_t bytes, const std::string& shape) {
    return text(bytes, " bytes", shape == "-" ? "" : " in the shape " + shape);
  };
  fail(ERANGE, path, " is from a run with other sizes: its coarray had ",
       told(entry.size_bytes, entry.shape), ", and now has ", told(size_bytes, shape),
       ". Run with the sizes of then, ", start_anew);
}

void read_at(int fd, std::span<std::byte> bytes, std::uint64_t offset, const std::string& path) {
  if (const int code = storage::transfer_all(::pread, fd, bytes, offset))
    fail_to("read", path, code);
}

void write_at(int fd, std::span<const std::byte> bytes, std::uint64_t offset,
              const std::string& path) {
  if (const int code = storage::transfer_all(::pwrite, fd, bytes, offset))
    fail_to("write", path, code);
}

}  // namespace hetstage::coarrays
