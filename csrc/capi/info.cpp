// What the service holds.

#include <cstring>

#include "capi/attributes.hpp"
#include "capi/stage.hpp"
#include "client/frontend/attrs.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

/// Owns what its base points to.
struct StepInfo : hetstage_step_info {
  explicit StepInfo(wire::Description description)
      : found(std::move(description)), attributes(found.attrs), json(attributes.dump()) {
    for (const std::string& key : attributes.keys()) {
      const std::string& value = *attributes.find(key);
      if (value.starts_with('"')) strings[key] = Json::parse(value, "attrs").text;
    }
    const auto ndim = found.shape.size();
    boxes.reserve(2 * ndim * found.blocks.size());
    for (const Box& box : found.blocks) std::ranges::copy(box.lo, std::back_inserter(boxes));
    for (const Box& box : found.blocks) std::ranges::copy(box.shape(), std::back_inserter(boxes));
    for (const auto& host : found.hosts) hosts.push_back(host.c_str());
    hetstage_step_info::operator=({.version = HETSTAGE_ABI,
                                   .ndim = static_cast<std::int32_t>(ndim),
                                   .dtype = dtype_of(found.type.text).text().c_str(),
                                   .element_bytes = found.type.size_bytes,
                                   .shape = found.shape.begin(),
                                   .attrs = json.c_str(),
                                   .complete = found.complete,
                                   .blocks = std::ssize(found.blocks),
                                   .block_starts = boxes.data(),
                                   .block_counts = boxes.data() + boxes.size() / 2,
                                   .block_hosts = hosts.data()});
  }

  const wire::Description found;
  const MergedAttrs attributes;
  const std::string json;
  std::map<std::string, std::string> strings;  ///< The attributes that are strings, unescaped.
  std::vector<std::int64_t> boxes;             ///< The starts of all blocks, then their counts.
  std::vector<const char*> hosts;
};

const StepInfo& whole_info(const hetstage_step_info* info) {
  return *static_cast<const StepInfo*>(given(info, "info"));
}

/// As JSON.
const std::string& attribute(Subject& subject, const hetstage_step_info* info, const char* key) {
  subject.name = name_of(key, "an attribute");
  if (const std::string* value = whole_info(info).attributes.find(key)) return *value;
  throw Error(ErrorCode::missing,
              text("the step has no such attribute, only ", excerpt(info->attrs, 200), "."));
}

}  // namespace

hetstage_status hetstage_info(hetstage_stage* stage, const char* name, int64_t step, double timeout,
                              const hetstage_step_info** info) {
  return guarded("info on", [&](Subject& subject) {
    result(info, "info") = nullptr;
    StageState& state = *state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    const wire::Describe describe{name, step, state.wait_mode(wait)};
    *info = new StepInfo(state.client.describe(describe, wait));
  });
}

hetstage_status hetstage_info_numbers(const hetstage_step_info* info, const char* key,
                                      int64_t count, double* numbers) {
  return guarded("attribute", [&](Subject& subject) {
    const Json value = Json::parse(attribute(subject, info, key), "attrs");
    read_numbers(value, count, numbers, "Read it with hetstage_info_text.");
  });
}

hetstage_status hetstage_info_text(const hetstage_step_info* info, const char* key,
                                   const char** text) {
  return guarded("attribute", [&](Subject& subject) {
    result(text, "text") = nullptr;
    const std::string& value = attribute(subject, info, key);
    *text = (value.starts_with('"') ? whole_info(info).strings.at(key) : value).c_str();
  });
}

void hetstage_info_free(const hetstage_step_info* info) {
  delete static_cast<const StepInfo*>(info);
}

hetstage_status hetstage_variables(hetstage_stage* stage, const char* const** names) {
  return guarded("variables", [&](Subject&) {
    result(names, "names") = nullptr;
    const auto found = expect<wire::Names>(state_of(stage)->client.ask(wire::List{}, {}));
    // One allocation: the pointers, and then the characters.
    std::size_t size_bytes = sizeof(char*);
    for (const auto& name : found.names) size_bytes += sizeof(char*) + name.size() + 1;
    auto** next = static_cast<const char**>(::operator new(size_bytes));
    auto* characters = reinterpret_cast<char*>(next + found.names.size() + 1);
    *names = next;
    for (const auto& name : found.names) {
      *next++ = std::strcpy(characters, name.c_str());
      characters += name.size() + 1;
    }
    *next = nullptr;
  });
}

void hetstage_names_free(const char* const* names) {
  ::operator delete(const_cast<const char**>(names));
}

hetstage_status hetstage_stat(hetstage_stage* stage, const char* counter, int64_t* value) {
  return guarded("stat", [&](Subject& subject) {
    subject.name = name_of(counter, "a counter");
    const std::string names = text(", ", wire::Stats::field_names, ",");
    const auto at = names.find(text(" ", counter, ","));
    if (at == names.npos || subject.name.find(',') != names.npos) {
      refuse(BadArgument::value, "there is no such counter. Use one of: ", wire::Stats::field_names,
             ".");
    }
    auto reply = state_of(stage)->client.ask(wire::GetStatus{.stats_only = true}, {});
    const auto status = expect<wire::Status>(std::move(reply));
    const auto all = status.stats.with_fields([](auto... each) { return std::array{each...}; });
    result(value, "value") = all[std::count(names.begin(), names.begin() + at, ',') - 1];
  });
}
