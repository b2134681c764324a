#include "rig.hpp"

namespace hetstage::fuzz {
namespace {

using namespace wire;

enum : unsigned { launcher, left, right, reader, outsider, connector };
using Verb = FileCall::Verb;

const ElementType number{"<i2", 2};
const ElementType record{"{}", 4, {{"x", 0, 2}, {"y", 2, 2}}};

Put half(Step step, std::int64_t column) {
  return {.header = {"u", step, record, Dims{2, 2}},
          .box = {{0, column}, {2, column + 1}},
          .order = {1, 0},
          .attrs = "{}",
          .data = "abcdefgh"};
}

Hello task(std::string name, int rank, int ranks, const std::string& run) {
  return {.task = std::move(name), .rank = rank, .ranks = ranks, .run = run};
}

}  // namespace

const std::size_t at_its_height = 23;

std::vector<Line> conversation(const std::string& run) {
  const Declare workflow{
      .tasks = {{"sim", 2}, {.name = "ana", .restarts = true}},
      .variables = {{.name = "u", .writers = {{"sim"}}, .readers = {{.task = "ana", .window = 2}}}},
      .files = {{"*.h5", "*.h5", "/run/", {"sim"}, {{{"ana"}}}}}};
  const Selection backwards{.items = {{.step = -1}, {IndexItem::Kind::new_axis}, {.stop = 1}}};
  const Selection wrapped{.halo = {1}, .periodic = {0}};
  const Put shapeless{.header = {"v", 1, number}, .box = {{0}, {2}}, .order = {0}, .data = "abcd"};
  const Put large{
      .header = {"w", 0, number, Dims{128, 128}}, .box = {{0, 0}, {128, 128}}, .order = {0, 1}};
  Put lent = large;
  lent.header.step = 1;
  lent.loan = 40;
  const PathState placeholder{PathState::Kind::placeholder, 9};
  FileCall flush{
      .verb = Verb::flush, .task = "sim", .found = placeholder, .live = true, .write = 9};
  FileCall arrange = flush, rename = flush;
  flush.changes = {
      .serial = 1, .log = {{"b.h5/./log0"}, 1}, .datasets = {{"b.h5/u", {"b.h5/./0"}, {1}}}};
  arrange.verb = Verb::apply;
  arrange.changes = {.serial = 2, .retired = {"b.h5/./log0"}, .renamed = {{"b.h5/./0", "b.h5/u"}}};
  rename.verb = Verb::rename;
  rename.renamed_from = "/run/b.h5";
  rename.path = "/run/c.h5";
  return {
      {launcher, 1, Hello{.run = run, .self = 1}},
      {launcher, 2, workflow},
      {launcher, 3, TaskStarted{"sim"}},
      {launcher, 4, TaskStarted{"ana"}},
      {left, 5, task("sim", 0, 2, run)},
      {right, 6, task("sim", 1, 2, run)},
      {reader, 7, task("ana", 0, 1, run)},
      {outsider, 8, Hello{.group = "g", .self = 2}},
      {left, 9, half(0, 0)},
      {right, 10, half(0, 1)},
      {left, 11, half(1, 0)},
      {reader, 12, NextStep{{"u"}}},
      {reader, 13, Get{"u", 0, backwards, {.field = "y"}}},
      {outsider, 14, shapeless},
      {outsider, 15, large},
      {outsider, 15, Commit{}},
      {outsider, 16, PinStep{"w", 0}},
      {outsider, 17, Finish{"v"}},
      {connector, 50, Hello{.run = run, .self = 3}},
      {connector, 51,
       FileCall{.verb = Verb::create, .task = "sim", .path = "/run/a.h5", .write = 7}},
      {connector, 52, Put{{"a.h5", 0, number, Dims{1}}, {{0}, {1}}, {0}, "", "ab"}},
      {connector, 53,
       FileCall{.verb = Verb::publish, .task = "sim", .write = 7, .parts = {{"a.h5"}}}},
      {connector, 54, FileCall{Verb::open, "ana", 0, "/run/a.h5"}},

      {reader, 18, Get{"u", 0, wrapped, {.layout = {true}, .soa = true}}},
      {outsider, 19, Get{.name = "w", .form = {.layout = {true}}, .view = true}},
      {outsider, 19, EndRequest{}},
      {outsider, 40, Lend{}},
      {outsider, 41, lent},
      {outsider, 40, Reclaim{}},
      {outsider, 40, Commit{}},
      {launcher, 55, WatchFiles{}},
      {connector, 56, FileCall{.verb = Verb::close, .task = "ana", .write = 7}},
      {connector, 57,
       FileCall{.verb = Verb::create, .task = "sim", .path = "/run/b.h5", .write = 9}},
      {connector, 58, Put{{"b.h5/./0", 0, number}, {{0}, {1}}, {0}, "", "ab"}},
      {connector, 59, flush},
      {reader, 60, NextStep{{"b.h5/u"}}},
      {reader, 61, Get{"b.h5/u", 0}},
      {connector, 62, FileCall{.verb = Verb::join, .task = "ana", .live = true, .write = 9}},
      {connector, 63, arrange},
      {connector, 64, rename},
      {connector, 65, FileCall{.verb = Verb::fail, .task = "sim", .write = 9}},
      {reader, 21, Describe{"u", 2}},
      {reader, 21, ExpireRequest{}},
      {reader, 22, Release{"u", 0}},
      {outsider, 23, LatestStep{{"v"}}},
      {outsider, 24, List{}},
      {launcher, 25, GetStatus{.details = true}},
      {outsider, 26, Delete{"w", 0}},
      {launcher, 27, TaskPaused{"ana", true}},
      {left, 28, Goodbye{}},
      {launcher, 29, RankEnded{"sim", 0}},
      {launcher, 30, RankEnded{"sim", 1, "was killed"}},
      {launcher, 31, ForgetRun{run}},
  };
}

}  // namespace hetstage::fuzz
