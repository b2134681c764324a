#include <gtest/gtest.h>

#include <fstream>

#include "base/files.hpp"
#include "base/random.hpp"
#include "base/sizes.hpp"

namespace hetstage {
namespace {

TEST(ParseSize, ReadsWhatPeopleWrite) {
  const std::pair<const char*, std::int64_t> sizes[] = {{"0", 0},
                                                        {"65536", 65536},
                                                        {"7B", 7},
                                                        {"4MB", 4'000'000},
                                                        {"4M", 4 << 20},
                                                        {" 4 mib\n", 4 << 20},
                                                        {"4Mi", 4 << 20},
                                                        {".5k", 512},
                                                        {"2.KiB", 2048},
                                                        {"0.3GB", 300'000'000},
                                                        {"1.0009765625k", 1025},
                                                        {"1.9", 1},
                                                        {"1024PiB", 1LL << 60}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text), bytes) << text;
  for (const char* text : {"", ".", "MB", "-1", "1e3", "4iB", "4KM", "4 M B", "1,5G", "4MBs",
                           "1024.1PiB", "99999999999999999999999999"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(ReplaceFile, LeavesOnlyAWholeFile) {
  namespace fs = std::filesystem;
  const auto folder = fs::temp_directory_path() / ("replace-" + std::to_string(random_bits()));
  fs::create_directories(folder / "taken");
  std::ofstream(folder / "file.new") << "what a crash has left";
  replace_file(folder / "file", {"one", "two"}, {.mode = 0600});
  std::string contents;
  std::ifstream(folder / "file") >> contents;
  EXPECT_EQ(contents, "onetwo");
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms(0600));
  EXPECT_THROW(replace_file(folder / "taken", {"text"}), std::system_error);
  EXPECT_EQ(fs::remove_all(folder), 3);
}

}  // namespace
}  // namespace hetstage
