#include "server/durable/backup.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <fstream>
#include <set>

#include "base/checksum.hpp"
#include "base/files.hpp"
#include "base/random.hpp"

namespace hetstage::server {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view backup_title = "hetstage-backup 2\n";

bool has_known_title(std::string_view bytes) {
  return bytes.starts_with(backup_title) || bytes.starts_with("hetstage-backup 1\n");
}

/// Small enough to stay in cache between its checksum and its copy.
constexpr std::int64_t stride_bytes = 512 << 10;

fs::path pack_path(const fs::path& folder, std::uint64_t pack) {
  return folder / "packs" / text(std::hex, std::setfill('0'), std::setw(16), pack);
}

}  // namespace

std::string describe(const BlockRecord& block) {
  return text("step ", block.header.step, " of ", in_quotes(block.header.name), ", box ",
              to_string(block.box));
}

Descriptor claim_backup(const fs::path& folder) {
  fs::create_directories(folder / "packs");
  Descriptor lock = open_file(folder / "lock", O_RDWR | O_CREAT);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
    throw Error(ErrorCode::invalid, "another backup is being written there");
  }
  std::string title;
  std::getline(std::ifstream(folder / "manifest"), title);
  if (title.starts_with("hetstage-backup ") && !has_known_title(title + '\n')) {
    throw Error(ErrorCode::invalid, "it has a backup by a later version of hetstage");
  }
  return lock;
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / "manifest";
  const auto refuse = [&](const char* how) {
    throw Error(ErrorCode::unavailable, text(path.string(), " ", how, "."));
  };
  std::string bytes(fs::file_size(path), '\0');
  if (!std::ifstream(path).read(bytes.data(), bytes.size())) refuse("cannot be read");
  if (!has_known_title(bytes)) {
    refuse("is damaged, or was written by a later version of hetstage");
  }
  auto body = std::string_view(bytes).substr(backup_title.size());
  if (body.size() < 4 || wire::decode<std::uint32_t>(body) != checksum(body)) {
    refuse("is damaged: it does not match its checksum");
  }
  return loaded<Manifest>(body);
}

void write_manifest(const fs::path& folder, const Manifest& manifest) {
  const std::string body = stored(manifest);
  if (body.size() >> 32) throw Error(ErrorCode::full, "the manifest would be over 4 GiB");
  std::string head(backup_title);
  wire::encode(head, checksum(body));
  replace_file(folder / "manifest", {head, body}, {.mode = 0600});
  sync_folder(folder.parent_path());
}

void sweep_packs(const fs::path& folder, const Manifest& manifest) {
  std::map<std::uint64_t, std::map<std::int64_t, std::int64_t>> used;
  for (const PackedBlock& one : manifest.blocks)
    used[one.pack][one.offset] = one.block.size_bytes();
  std::set<fs::path> kept;
  for (auto& [pack, sizes] : used) {
    const fs::path path = *kept.insert(pack_path(folder, pack)).first;
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    sizes.try_emplace(::lseek(file.get(), 0, SEEK_END));
    std::int64_t end = 0;
    for (const auto& [offset, size] : sizes) {
      // A file system that cannot do this keeps the space until the whole pack goes.
      if (offset > end) {
        ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, end, offset - end);
      }
      end = offset + size;
    }
  }
  for (const fs::path& path : fs::directory_iterator(folder / "packs")) {
    if (!kept.contains(path)) fs::remove(path);
  }
  fs::remove(folder / "manifest.new");
}

std::string Packs::read(const PackedBlock& packed, std::byte* into) {
  const auto fault = [&](const std::string& how) {
    return text(pack_path(folder_, packed.pack).string(), " ", how);
  };
  if (std::exchange(open_pack_, packed.pack) != packed.pack || !reading_) {
    reading_ = Descriptor(::open(pack_path(folder_, packed.pack).c_str(), O_RDONLY | O_CLOEXEC));
    if (!reading_) return fault(text("cannot be opened (", std::strerror(errno), ")"));
  }
  buffer_.resize(stride_bytes);
  std::uint32_t sum = 0;
  for (std::int64_t done = 0, size = packed.block.size_bytes(); done < size;) {
    char* target = into ? reinterpret_cast<char*>(into) + done : buffer_.data();
    const auto got =
        ::pread(reading_.get(), target, std::min(stride_bytes, size - done), packed.offset + done);
    if (got < 0) return fault(text("cannot be read (", std::strerror(errno), ")"));
    if (got == 0) return fault("has been cut short");
    sum = checksum({target, std::size_t(got)}, sum);
    done += got;
  }
  return sum == packed.sum ? "" : fault("does not match its checksum");
}

void Packs::append(PackedBlock& packed, const Source& source) {
  if (!writing_) {
    new_pack_ = random_bits() | 1;
    writing_ = open_file(pack_path(folder_, new_pack_), O_WRONLY | O_CREAT | O_EXCL);
  }
  packed.pack = new_pack_;
  packed.offset = written_bytes_;
  packed.sum = 0;
  for (std::int64_t done = 0; done < packed.block.size_bytes();) {
    const auto stride = source(done).substr(0, stride_bytes);
    packed.sum = checksum(stride, packed.sum);
    write_all(writing_, stride, folder_);
    done += stride.size();
    written_bytes_ += stride.size();
  }
}

void Packs::sync() {
  if (!writing_) return;
  checked(::fsync(writing_.get()), "fsync");
  sync_folder(folder_ / "packs");
}

}  // namespace hetstage::server
