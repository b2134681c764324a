#include "hdf5/files/flush_log.hpp"

#include "hdf5/files/file.hpp"
#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {
namespace {

constexpr std::string_view log_start = "hetstage-flushes 1\n";
constexpr std::int64_t least_log_bytes = 1 << 20;
/// What the service needs to keep track of one more block.
constexpr std::int64_t block_bytes = 512;

/// Member by member, as the length of a stored record has 32 bits.
void encode_record(std::string& bytes, const FlushRecord& record) {
  std::apply([&](auto&... member) { (wire::encode<wire::Style::stored>(bytes, member), ...); },
             record.tied());
}

}  // namespace

wire::FileChanges append_to_log(File& file, const FlushRecord& record,
                                const std::function<FlushRecord()>& whole) {
  wire::FileChanges changes;
  wire::FileLog log = file.log;
  std::int64_t& room_bytes = file.flushes.log_room_bytes;
  std::string bytes;
  encode_record(bytes, record);
  room_bytes -= std::ssize(bytes) + block_bytes;
  if (room_bytes < 0) {
    if (log.size_bytes > 0) changes.retired.push_back(log.variable.name);
    log = {{text(file.name.key, "/./log", std::to_string(file.flushes.logs++)), file.version}};
    encode_record(bytes = log_start, whole());
    room_bytes = 2 * std::ssize(bytes) + least_log_bytes;
  }
  const Box box{{log.size_bytes}, {log.size_bytes + std::ssize(bytes)}};
  put({log.variable.name, log.variable.step}, "u1", box, dense(bytes.data(), box.shape(), 1));
  log.size_bytes = box.hi[0];
  changes.log = file.log = log;
  return changes;
}

std::vector<FlushRecord> read_log(const wire::FileLog& from, const wire::FileLog& to) {
  const Box box{{from.variable == to.variable ? from.size_bytes : 0}, {to.size_bytes}};
  if (box.empty()) return {};
  std::string bytes(box.volume(), 0);
  get({to.variable.name, to.variable.step}, "u1", hyperslab_of(box),
      dense(bytes.data(), box.shape(), 1));
  std::string_view rest = bytes;
  if (box.lo[0] == 0 && wire::take(rest, log_start.size()) != log_start) {
    refuse("it was flushed by a later release of hetstage. Open it with that.");
  }
  std::vector<FlushRecord> records;
  while (!rest.empty()) {
    const auto next = [&](auto&... member) {
      (wire::decode<wire::Style::stored>(rest, member), ...);
    };
    std::apply(next, records.emplace_back().tied());
  }
  return records;
}

}  // namespace hetstage::hdf5
