#include "model.hpp"
#include "printing.hpp"

namespace hetstage::simulation {
namespace {

class ContentsCheck {
 public:
  explicit ContentsCheck(const Evidence& evidence)
      : evidence_(evidence), writes_(evidence.writes) {}

  void check(const Record& record, const Get& get) {
    const Variable& variable = evidence_.scenario.variables[get.variable];
    Box box = get.box;
    for (const int axis : {0, 1}) box.hi[axis] = box.lo[axis] + record.shape[axis];
    if (box != get.box) check_cut(record, get, box);
    if (record.values.empty()) return;
    auto value = record.values.begin();
    for_each_position(box, [&](std::int64_t row, std::int64_t column) {
      const auto index = row * variable.shape[1] + column;
      check_element(record, get, row, column, index, *value);
      check_agreement(record, get, index, *value++);
    });
  }

  void check(const Record& record, const Info& info) const {
    const auto& writes = writes_.of(info.variable, info.step);
    for (const Write& write : writes) {
      const std::string& attrs = write.put.attrs;
      if (!attrs.empty() && write.binds_by(deadline(record)) &&
          std::ranges::count(record.attrs, attrs) == 0)
        evidence_.blame(record, "acknowledged attrs are lost: " + describe(write));
    }
    for (const std::string& attrs : record.attrs) {
      const auto has_them = [&](const Write& write) {
        return write.put.attrs == attrs && write.shown < record.end;
      };
      if (std::ranges::none_of(writes, has_them))
        evidence_.blame(record, "it gives attrs of no put that has taken effect: " + attrs);
    }
  }

 private:
  /// The puts that are acknowledged by then must show. For most readers that is all of them, even
  /// those that come later: these must be refused.
  Tick deadline(const Record& record) const {
    return evidence_.is_protected(record) ? never : record.begin;
  }

  void check_element(const Record& record, const Get& get, std::int64_t row, std::int64_t column,
                     std::int64_t index, Value value) const {
    const auto& writes = writes_.of(get.variable, get.step);
    const Write* lost = nullptr;
    for (const Write& source : writes) {
      if (source.shown > record.end || !source.has(row, column) ||
          value_of(source.put, source.version, index) != value) {
        continue;
      }
      const auto later = std::ranges::find_if(writes, [&](const Write& write) {
        return write.binds_by(deadline(record)) && write.has(row, column) &&
               writes_.replaces(write, source);
      });
      if (later == writes.end()) return;
      lost = &*later;
    }
    const auto element = text("[", row, ", ", column, "] is ", std::hex, value);
    evidence_.blame(
        record, lost ? text("an acknowledged put is lost: ", element, " after ", describe(*lost))
                     : text("a get gives what no put has shown: ", element));
  }

  /// What one protected reader has been given, all others get.
  void check_agreement(const Record& record, const Get& get, std::int64_t index, Value value) {
    if (!evidence_.is_protected(record)) return;
    const Value given = given_.try_emplace({get.variable, get.step, index}, value).first->second;
    if (given != value)
      evidence_.blame(record,
                      text("what was given has changed from ", std::hex, given, " to ", value));
  }

  /// A box is cut only to a step that has no shape, and as far as its blocks reach.
  void check_cut(const Record& record, const Get& get, const Box& box) const {
    if (evidence_.scenario.variables[get.variable].gives_shape)
      evidence_.blame(record, "a get gives another shape");
    for (const Write& write : writes_.of(get.variable, get.step)) {
      const Box part = intersection(write.put.box, get.box);
      if (write.binds_by(deadline(record)) && !part.empty() && !box.contains(part))
        evidence_.blame(record, "a get is cut short of " + describe(write));
    }
  }

  std::string describe(const Write& write) const { return show(evidence_.scenario, write.record); }

  const Evidence& evidence_;
  const Writes& writes_;
  std::map<std::tuple<int, Step, std::int64_t>, Value> given_;
};

}  // namespace

void check_contents(const Evidence& evidence) {
  ContentsCheck contents(evidence);
  for (const Record& record : evidence.history.records) {
    if (!record.succeeded()) continue;
    if (const auto* get = record.as<Get>()) contents.check(record, *get);
    if (const auto* info = record.as<Info>()) contents.check(record, *info);
  }
}

}  // namespace hetstage::simulation
