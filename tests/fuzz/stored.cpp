// A server starts from what an input says. Unless its first byte is odd, its checksums are set
// right first, or the fuzzer would never get past them. Its second bit asks for --salvage.

#include "base/checksum.hpp"
#include "pool/mapping.hpp"
#include "rig.hpp"
#include "server/durable/backup.hpp"
#include "targets.hpp"

namespace hetstage::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t journal_header_bytes = 32, slot_header_bytes = 16;
constexpr std::string_view backup_title = "hetstage-backup 2\n";

/// What a real service leaves behind in the middle of a run.
struct Remains {
  Remains() {
    const auto config = persistent_config();
    Rig rig(config);
    auto lines = conversation("run");
    lines.resize(at_its_height);
    lines.push_back({0, 100, wire::Save{backup}});
    for (const Line& line : lines) {
      const auto reply = rig.say(line, 60'000);
      require(reply && !std::holds_alternative<wire::Failure>(*reply), "a sound request succeeds");
    }
    const auto used = [&](const char* name) {
      const std::string bytes = read_file(config.keep_folder / name);
      auto end = std::string_view(bytes).substr(journal_header_bytes - 8);
      return bytes.substr(0, wire::decode<std::int64_t>(end));
    };
    wire::encode(journals, used("blocks.journal"));
    journals += used("flow.journal");
    manifest = read_file(backup / "manifest");
    segment_bytes = fs::file_size(config.keep_folder / "segment-0");
  }

  fs::path backup = scratch() / "backup";
  std::string journals, manifest;
  std::uintmax_t segment_bytes = 0;
};

const Remains& remains() {
  static const Remains made;
  return made;
}

void set_checksum(std::string& bytes, std::size_t at, std::size_t covered_bytes) {
  const std::uint32_t sum = checksum(std::string_view(bytes).substr(at + 4, covered_bytes));
  std::memcpy(&bytes[at], &sum, sizeof sum);
}

void write_journal(const fs::path& path, std::string bytes, bool mend) {
  for (auto at = journal_header_bytes; mend && at + slot_header_bytes <= bytes.size();) {
    auto sizes = std::string_view(bytes).substr(at + 8);
    std::size_t text_bytes = wire::decode<std::uint32_t>(sizes);
    text_bytes += wire::decode<std::uint32_t>(sizes);
    set_checksum(bytes, at + 4, 8 + text_bytes);
    at += (slot_header_bytes + text_bytes + 7) / 8 * 8;
  }
  write_file(path, bytes);
  fs::resize_file(path, pool::chunk_bytes);
}

void start(server::Config config, char options) {
  config.salvage = options & 2;
  try {
    Rig rig(config);
    rig.look_around();
    for (const Line& line : conversation("run")) rig.say(line, 0);
    rig.ring_alarms();
  } catch (const std::runtime_error&) {  // The service says why it does not start.
  }
}

void run_journals(std::string_view input) {
  if (input.size() < 5) return;
  const auto segment_bytes = remains().segment_bytes;
  const char options = wire::decode<char>(input);
  const std::size_t stated = wire::decode<std::uint32_t>(input);
  const auto first = std::min(stated, input.size());
  const auto config = persistent_config();
  write_journal(config.keep_folder / "blocks.journal", std::string(input.substr(0, first)),
                options % 2 == 0);
  write_journal(config.keep_folder / "flow.journal", std::string(input.substr(first)),
                options % 2 == 0);
  write_file(config.keep_folder / "segment-0", "");
  fs::resize_file(config.keep_folder / "segment-0", segment_bytes);
  start(config, options);
}

void run_backup(std::string_view input) {
  if (input.size() < backup_title.size() + 5) return;
  std::string manifest(input.substr(1));
  if (input[0] % 2 == 0) set_checksum(manifest, backup_title.size(), manifest.size());
  write_file(remains().backup / "manifest", manifest);
  auto config = persistent_config();
  config.restore_folder = remains().backup;
  start(config, input[0]);
}

std::vector<std::string> with_options(const std::string& bytes) {
  return {'\0' + bytes, '\1' + bytes, '\2' + bytes};
}

}  // namespace

const Target journal_target{"journal", run_journals,
                            [] { return with_options(remains().journals); }};
const Target backup_target{"backup", run_backup, [] { return with_options(remains().manifest); }};

}  // namespace hetstage::fuzz
