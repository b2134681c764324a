#include "storage/coarrays/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <stdexcept>

#include "storage/environment.hpp"

namespace hetstage::coarrays {
namespace {

using environment::plain;
using environment::raw;

[[noreturn]] void refuse(const char* name, const std::string& remedy) {
  throw std::runtime_error(name + (" is '" + raw(name) + "'. ") + remedy + ".");
}

bool is_among(const std::string& text, std::initializer_list<const char*> words) {
  return std::ranges::find(words, text) != words.end();
}

bool is_off(const char* name) {
  return is_among(plain(name), {"", "false", ".false.", "0", "no", "off"});
}

bool is_on(const char* name) {
  if (is_off(name)) return false;
  if (!is_among(plain(name), {"true", ".true.", "1", "yes", "on"}))
    refuse(name, "Write true or false");
  return true;
}

/// Which of `words` it is. The first is the default.
int choice(const char* name, std::initializer_list<const char*> words) {
  if (plain(name).empty()) return 0;
  if (is_among(plain(name), words)) return std::ranges::find(words, plain(name)) - words.begin();
  std::string listed;
  for (const char* word : words) listed += (listed.empty() ? "" : " or ") + std::string(word);
  refuse(name, "Write " + listed);
}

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
  constexpr std::uint64_t k = 1 << 10, m = 1 << 20, g = 1 << 30;
  return quantity(name,
                  {{"b", 1}, {"k", k}, {"kib", k}, {"m", m}, {"mib", m}, {"g", g}, {"gib", g}}, g,
                  "Write a size of at most 1GiB, such as 65536, 64KiB or 4MiB");
}

std::string chosen_folder() {
  if (!raw("PCAF_PATH").empty()) return std::filesystem::absolute(raw("PCAF_PATH"));
  if (raw("HETSTAGE_TASK").empty()) refuse("PCAF_PATH", "Set it to the folder for the coarrays");
  return std::filesystem::path(raw("HETSTAGE_RUN_DIR")) / "coarrays" / raw("HETSTAGE_TASK") /
         raw("HETSTAGE_ITERATION");
}

}  // namespace

bool Settings::are_wanted() { return !is_off("PCAF_ENABLED"); }

Settings Settings::from_environment() {
  is_on("PCAF_ENABLED");
  Settings settings;
  settings.folder = chosen_folder();
  if (const std::string prefix = raw("PCAF_PREFIX"); !prefix.empty()) settings.prefix = prefix;
  if (settings.prefix.find('/') != std::string::npos || settings.prefix.size() > 200)
    refuse("PCAF_PREFIX", "Write the start of a file's name, without / and of at most 200 bytes");
  if (choice("PCAF_MODE", {"checkpoint", "mapped"})) settings.mode = "mapped";
  settings.by_order = choice("PCAF_MATCH", {"variable", "order"});
  const auto sync_images = SyncImages(choice("PCAF_SYNCIMAGES", {"all", "paired", "none"}));
  if (!settings.is_mapped()) settings.sync_images = sync_images;
  settings.shared_file = is_on("PCAF_SHAREDFILE");
  settings.unlink = is_on("PCAF_UNLINK");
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
