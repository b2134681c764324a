#include "server/durable/journal.hpp"

#include <fcntl.h>

#include <atomic>

#include "base/checksum.hpp"
#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"
#include "pool/free_list.hpp"
#include "server/core/heap_bytes.hpp"

namespace hetstage::server {
namespace {

constexpr char journal_title[24] = "hetstage-journal 2\n";
constexpr char first_journal_title[24] = "hetstage-journal 1\n";
constexpr std::uint32_t live_mark = 0x4556494c;  // "LIVE"
constexpr std::uint32_t dead_mark = 0x44414544;  // "DEAD"

/// A single store, ordered after all earlier ones.
template <class T>
void publish(T& target, T value) {
  std::atomic_ref(target).store(value, std::memory_order_release);
}

Descriptor open_or_create(const std::string& name) {
  return Descriptor(
      checked(::open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), name.c_str()));
}

int set_aside(const Descriptor& file, std::int64_t bytes) {
  return reserve_blocks(file.get(), 0, bytes);
}

}  // namespace

struct Journal::Header {
  char title[sizeof journal_title];
  std::int64_t end;
};

/// Followed by its key and its value.
struct Journal::Slot {
  std::uint32_t mark;
  std::uint32_t sum;
  std::uint32_t key_bytes;
  std::uint32_t value_bytes;

  static std::int64_t size_for(std::int64_t bytes) {
    return pool::round_up(sizeof(Slot) + bytes, 8);
  }
  std::int64_t size_bytes() const { return size_for(std::int64_t{key_bytes} + value_bytes); }
  char* text() { return reinterpret_cast<char*>(this + 1); }
  std::string_view key() { return {text(), key_bytes}; }
  std::string_view value() { return {text() + key_bytes, value_bytes}; }
  std::uint32_t true_sum() {
    return checksum({text() - 8, std::size_t{8} + key_bytes + value_bytes});
  }
};

Journal::Journal(std::filesystem::path file) : file_(std::move(file)) {
  std::filesystem::exists(file_) ? load() : rewrite(0);
}

void Journal::write(const std::vector<Entry>& entries) {
  std::int64_t bytes = 0;
  for (const auto& [key, value] : entries) {
    if (!value.empty()) bytes += Slot::size_for(key.size() + value.size());
  }
  make_room(bytes);
  // A journal of version 1 stays one until something is entered. The titles differ in one byte.
  if (bytes > 0) std::ranges::copy(journal_title, header().title);
  const auto start = header().end;
  auto end = start;
  for (const auto& [key, value] : entries) {
    if (value.empty() || value == find(key)) continue;
    Slot& new_elements =
        slot(end) = {live_mark, 0, std::uint32_t(key.size()), std::uint32_t(value.size())};
    std::ranges::copy(value, std::ranges::copy(key, new_elements.text()).out);
    new_elements.sum = new_elements.true_sum();
    end += new_elements.size_bytes();
  }
  publish(header().end, end);
  for (auto at = start; at < end; at += slot(at).size_bytes())
    keep(std::string(slot(at).key()), at);
  for (const auto& [key, value] : entries) {
    if (value.empty()) erase(key);
  }
}

void Journal::erase(const std::string& key) {
  if (const auto entry = offsets_.extract(key)) kill(entry.mapped());
}

void Journal::kill(std::int64_t offset) {
  publish(slot(offset).mark, dead_mark);
  live_bytes_ -= slot(offset).size_bytes();
  HETSTAGE_INVARIANT(live_bytes_ >= 0);
}

void Journal::make_room(std::int64_t bytes) {
  if (header().end + bytes <= capacity_bytes_) return;
  rewrite(live_bytes_ + bytes);
}

std::int64_t Journal::memory_bytes() const {
  return 4 * live_bytes_ + offsets_.size() * hash_node_bytes<decltype(offsets_)::value_type>;
}

void Journal::shrink() {
  if (capacity_bytes_ <= 2 * (live_bytes_ + pool::chunk_bytes)) return;
  try {
    rewrite(live_bytes_);
  } catch (const Error&) {  // It stays as it is.
  }
}

void Journal::check_invariants() const {
  std::int64_t bytes = 0;
  for (const auto& [key, offset] : offsets_) {
    HETSTAGE_INVARIANT(slot(offset).mark == live_mark && slot(offset).key() == key);
    bytes += slot(offset).size_bytes();
  }
  HETSTAGE_INVARIANT(bytes == live_bytes_ && bytes < header().end);
}

std::string_view Journal::find(const std::string& key) const {
  const auto found = offsets_.find(key);
  return found == offsets_.end() ? std::string_view() : slot(found->second).value();
}

void Journal::for_each(
    const std::function<void(const std::string&, std::string_view)>& visit) const {
  for (const auto& [key, offset] : offsets_) visit(key, slot(offset).value());
}

Journal::Header& Journal::header() const { return *reinterpret_cast<Header*>(mapping_->data()); }

Journal::Slot& Journal::slot(std::int64_t offset) const {
  return *reinterpret_cast<Slot*>(mapping_->data() + offset);
}

void Journal::load() {
  const auto refuse = [this](const auto&... how) {
    throw Error(ErrorCode::unavailable, text("the journal ", file_.string(), " ", how..., "."));
  };
  const Descriptor file(checked(::open(file_.c_str(), O_RDWR | O_CLOEXEC), file_.c_str()));
  capacity_bytes_ = std::filesystem::file_size(file_);
  if (capacity_bytes_ == 0 || capacity_bytes_ % pool::chunk_bytes) refuse("has been cut short");
  mapping_ = std::make_unique<pool::Mapping>(file.get(), capacity_bytes_, true);
  if (!std::ranges::equal(header().title, journal_title) &&
      !std::ranges::equal(header().title, first_journal_title)) {
    refuse("is damaged, or was written by a later version of hetstage");
  }
  const auto end = header().end;
  if (end < std::int64_t{sizeof(Header)} || end > capacity_bytes_)
    refuse("is damaged at its start");
  for (std::int64_t at = sizeof(Header); at < end; at += slot(at).size_bytes()) {
    Slot& next = slot(at);
    if (end - at < std::int64_t{sizeof next} || end - at < next.size_bytes() ||
        (next.mark != live_mark && next.mark != dead_mark) || next.sum != next.true_sum()) {
      refuse("is damaged at byte ", at);
    }
    if (next.mark == live_mark) keep(std::string(next.key()), at);
  }
}

void Journal::keep(const std::string& key, std::int64_t offset) {
  const auto [entry, is_new] = offsets_.try_emplace(key, offset);
  live_bytes_ += slot(offset).size_bytes();
  if (!is_new) kill(std::exchange(entry->second, offset));
}

void Journal::rewrite(std::int64_t needed_bytes) {
  const std::string spare_name = file_.string() + ".spare";
  const std::string own_name = file_.string() + (mapping_ ? "" : ".new");
  const Descriptor file = open_or_create(spare_name);
  const Descriptor own = open_or_create(own_name);
  needed_bytes += sizeof(Header);
  auto capacity_bytes = pool::round_up(2 * needed_bytes, pool::chunk_bytes);
  const auto fit = [&](const Descriptor& each) {
    checked(::ftruncate(each.get(), capacity_bytes), "ftruncate");
  };
  if (set_aside(file, capacity_bytes) != 0 || set_aside(own, capacity_bytes) != 0) {
    capacity_bytes = capacity_bytes_;
    fit(own);
    fit(file);
    if (needed_bytes > capacity_bytes || set_aside(file, capacity_bytes) != 0) {
      throw Error(ErrorCode::full, text("there is no room for the journal ", file_.string(),
                                        ". Make some there, or delete steps, and lower `memory`."));
    }
  }
  fit(file);
  auto new_elements = std::make_unique<pool::Mapping>(file.get(), capacity_bytes, true);
  auto& [title, end] = *reinterpret_cast<Header*>(new_elements->data());
  std::ranges::copy(journal_title, title);
  end = sizeof(Header);
  for (auto& [key, offset] : offsets_) {
    const auto bytes = slot(offset).size_bytes();
    std::memcpy(new_elements->data() + end, &slot(offset), bytes);
    offset = std::exchange(end, end + bytes);
  }
  checked(::renameat2(AT_FDCWD, spare_name.c_str(), AT_FDCWD, own_name.c_str(), RENAME_EXCHANGE),
          "renameat2");
  std::filesystem::rename(own_name, file_);
  mapping_ = std::move(new_elements);
  capacity_bytes_ = capacity_bytes;
  fit(own);
}

}  // namespace hetstage::server
