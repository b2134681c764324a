#include "storage/coarrays/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <stdexcept>

#include "storage/environment.hpp"

namespace hetstage::coarrays {
namespace {

using namespace environment;

using Units = std::initializer_list<std::pair<const char*, std::uint64_t>>;

/// A whole number, with one of `units` or none; 0 if it is not set.
std::uint64_t quantity(const char* name, Units units, std::uint64_t most, const char* remedy) {
  const std::string text = plain(name);
  if (text.empty()) return 0;
  std::uint64_t number = 0;
  const auto [unit, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::uint64_t factor = *unit ? 0 : 1;
  for (const auto& [spelling, size] : units)
    if (std::string_view(unit) == spelling) factor = size;
  if (error != std::errc() || !factor || number > most / factor) refuse(name, remedy);
  return number * factor;
}

std::uint64_t size(const char* name) {
  const std::size_t bytes = size_bytes(name).value_or(0);
  if (bytes > 1 << 30) refuse(name, "Write a size of at most 1GiB");
  return bytes;
}

std::string chosen_folder() {
  if (!raw("PCAF_PATH").empty()) return std::filesystem::absolute(raw("PCAF_PATH"));
  if (raw("HETSTAGE_TASK").empty()) refuse("PCAF_PATH", "Set it to the folder for the coarrays");
  return std::filesystem::path(raw("HETSTAGE_RUN_DIR")) / "coarrays" / raw("HETSTAGE_TASK") /
         raw("HETSTAGE_ITERATION");
}

}  // namespace

bool Settings::are_wanted() {
  const std::string value = plain("PCAF_ENABLED");
  return !value.empty() && truth_of(value) != false;
}

Settings Settings::from_environment() {
  flag("PCAF_ENABLED");
  Settings settings;
  settings.folder = chosen_folder();
  if (const std::string prefix = raw("PCAF_PREFIX"); !prefix.empty()) settings.prefix = prefix;
  if (settings.prefix.find('/') != std::string::npos || settings.prefix.size() > 200)
    refuse("PCAF_PREFIX", "Write the start of a file's name, without / and of at most 200 bytes");
  if (choice("PCAF_MODE", {"checkpoint", "mapped"})) settings.mode = "mapped";
  settings.by_order = choice("PCAF_MATCH", {"variable", "order"});
  const auto sync_images = SyncImages(choice("PCAF_SYNCIMAGES", {"all", "paired", "none"}));
  if (!settings.is_mapped()) settings.sync_images = sync_images;
  settings.shared_file = flag("PCAF_SHAREDFILE");
  settings.unlink = flag("PCAF_UNLINK");
  settings.interval = std::chrono::milliseconds(
      quantity("PCAF_SYNCFREQ", {{"ms", 1}, {"s", 1000}, {"min", 60'000}, {"h", 3'600'000}},
               std::uint64_t{1} << 40, "Write whole milliseconds, or such as 30s, 15min or 2h"));
  settings.segment_bytes = size("PCAF_SEGSIZE");
  if (settings.segment_bytes % 4096) refuse("PCAF_SEGSIZE", "Write a multiple of 4096");
  if (!settings.segment_bytes) settings.segment_bytes = sysconf(_SC_PAGESIZE);
  if (const auto unit = size("PCAF_STRIPESIZE"))
    settings.striping.emplace_back("striping_unit", std::to_string(unit));
  if (const auto count = quantity("PCAF_STRIPECOUNT", {}, 65535, "Write a number up to 65535"))
    settings.striping.emplace_back("striping_factor", std::to_string(count));
  return settings;
}

}  // namespace hetstage::coarrays
