#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <unordered_map>

#include "pool/mapping.hpp"
#include "wire/codec.hpp"

namespace hetstage::server {

/// A key-value store in a mapped file, consistent at whatever instant its process is killed. A
/// change costs no system call. docs/service.md has the format. For one thread.
class Journal {
 public:
  struct Entry {
    std::string key;
    std::string value;  ///< Empty to erase it.
    HETSTAGE_FIELDS(key, value)
  };

  /// Opens or creates it. Throws Error if it is damaged, or has a later version.
  explicit Journal(std::filesystem::path file);

  /// The new values appear all at once, and then the erased ones go. Throws Error, and changes
  /// nothing, if there is no room for them.
  void write(const std::vector<Entry>& entries);
  void erase(const std::string& key);
  /// Sets room aside for so much more, or throws Error.
  void make_room(std::int64_t bytes);

  /// Empty if there is none. Valid until the next change.
  std::string_view find(const std::string& key) const;
  /// In no order.
  void for_each(const std::function<void(const std::string&, std::string_view)>& visit) const;

  /// The most that its entries take of the two files, and of the heap.
  std::int64_t memory_bytes() const;
  /// Makes the files smaller, if they are mostly empty.
  void shrink();
  void check_invariants() const;

 private:
  struct Header;
  struct Slot;

  Header& header() const;
  Slot& slot(std::int64_t offset) const;
  void load();
  void keep(const std::string& key, std::int64_t offset);
  void kill(std::int64_t offset);
  /// Moves what is live to a spare file, whose room has been set aside, and swaps the two.
  void rewrite(std::int64_t needed_bytes);

  std::filesystem::path file_;
  std::unique_ptr<pool::Mapping> mapping_;
  std::int64_t capacity_bytes_ = 0;
  std::int64_t live_bytes_ = 0;
  std::unordered_map<std::string, std::int64_t> offsets_;
};

/// A key that is made of a letter and these values.
template <class... Part>
std::string key_of(char kind, const Part&... parts) {
  std::string key(1, kind);
  (wire::encode(key, parts), ...);
  return key;
}

template <class Record>
std::string stored(const Record& record) {
  std::string bytes;
  wire::encode<wire::Style::stored>(bytes, record);
  return bytes;
}

/// For a record that matches its checksum, but that no server can have written.
[[noreturn]] inline void throw_inconsistent() {
  throw Error(ErrorCode::unavailable,
              "a stored record makes no sense, though it matches its checksum. Restore a backup.");
}

/// Throws Error if the bytes are no such record.
template <class Record>
Record loaded(std::string_view bytes) {
  Record record{};
  wire::decode<wire::Style::stored>(bytes, record);
  return record;
}

}  // namespace hetstage::server
