#include <gtest/gtest.h>

#include <fstream>

#include "server/trace/file.hpp"

namespace hetstage::server {
namespace {

TEST(TraceFiles, GoOnAfterTheLastWholeLine) {
  const auto path = text(testing::TempDir(), "hetstage-trace-", ::getpid(), ".csv");
  const auto write = [&](Step step) {
    TraceFile file({.file = path, .epoch = 1.5, .server = 3, .append = true});
    file.write({.task = "a,b", .rank = 0, .op = "put", .step = step, .start = 2.000001});
    file.close().wait();
  };
  write(1);
  std::ofstream(path, std::ios::app) << "\"torn";
  write(2);
  EXPECT_EQ(text(std::ifstream(path).rdbuf()),
            trace_heading(1.5) +
                "\"a,b\",0,put,,1,0,,2.000001,0,0,0,0,,,,3,1,1,0\n"
                "\"a,b\",0,put,,2,0,,2.000001,0,0,0,0,,,,3,1,1,0\n");
  std::filesystem::remove(path);
}

TEST(TraceRows, SumUpCalls) {
  TraceRow row{.task = "a", .rank = 0, .op = "get", .step = 9, .wait = 0.5, .count = 8, .span = 2};
  std::string lines;
  row.append_to(lines, 3);
  row.steps = 4;
  row.append_to(lines, 3);
  EXPECT_EQ(lines,
            "a,0,get,,9,0,,0,0.500000,0,0,0,,,,3,8,8,2.000000\n"
            "a,0,get,,9,0,,0,0.500000,0,0,0,,,,3,8,4,2.000000\n");
}

}  // namespace
}  // namespace hetstage::server
