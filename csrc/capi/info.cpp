// What the service holds.

#include <charconv>
#include <cstring>

#include "capi/session.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

/// Owns what its base points to.
struct StepInfo : hetstage_step_info {
  struct Attribute {
    Json value;
    std::string text;
  };

  explicit StepInfo(const wire::Description& found) : extents(found.shape), hosts(found.hosts) {
    Json merged{Json::Kind::object};
    for (const auto& source : found.attrs) {
      const Json some = Json::parse(source, "attrs");
      for (std::size_t index = 0; index < some.keys.size(); ++index) {
        const Json& value = some.items[index];
        const Attribute attribute{value,
                                  value.kind == Json::Kind::string ? value.text : value.dump()};
        if (attributes.insert_or_assign(some.keys[index], attribute).second) {
          merged.keys.push_back(some.keys[index]);
        }
      }
    }
    for (const auto& key : merged.keys) merged.items.push_back(attributes[key].value);
    json = merged.dump();
    for (const Box& box : found.blocks) {
      std::ranges::copy(box.lo, std::back_inserter(starts));
      std::ranges::copy(box.shape(), std::back_inserter(counts));
    }
    for (const auto& host : hosts) host_texts.push_back(host.c_str());
    hetstage_step_info::operator=({.version = HETSTAGE_ABI,
                                   .ndim = static_cast<std::int32_t>(extents.size()),
                                   .dtype = dtype_of(found.type.text).c_str(),
                                   .element_bytes = found.type.size_bytes,
                                   .shape = extents.begin(),
                                   .attrs = json.c_str(),
                                   .complete = found.complete,
                                   .blocks = std::ssize(found.blocks),
                                   .block_starts = starts.data(),
                                   .block_counts = counts.data(),
                                   .block_hosts = host_texts.data()});
  }

  Dims extents;
  std::vector<std::string> hosts;
  std::vector<const char*> host_texts;
  std::vector<std::int64_t> starts, counts;
  std::map<std::string, Attribute> attributes;
  std::string json;
};

const StepInfo::Attribute& attribute(Subject& subject, const hetstage_step_info* info,
                                     const char* key) {
  subject.name = check_name(key, "an attribute");
  const auto& all = static_cast<const StepInfo*>(given(info, "info"))->attributes;
  if (const auto found = all.find(key); found != all.end()) return found->second;
  refuse(HETSTAGE_ERR_MISSING, "the step has no such attribute, only ", excerpt(info->attrs, 200),
         ".");
}

}  // namespace

hetstage_status hetstage_info(hetstage_stage* stage, const char* name, int64_t step, double timeout,
                              const hetstage_step_info** info) {
  return guarded("info on", [&](Subject& subject) {
    result(info, "info") = nullptr;
    Session& session = *session_of(stage);
    check_step(subject, name, step);
    const auto wait = wait_for(timeout);
    const wire::Describe describe{subject.name, step, session.patience(wait)};
    *info = new StepInfo(session.client.describe(describe, wait));
  });
}

hetstage_status hetstage_info_numbers(const hetstage_step_info* info, const char* key,
                                      int64_t count, double* numbers) {
  return guarded("attribute", [&](Subject& subject) {
    const Json& value = attribute(subject, info, key).value;
    const auto items =
        value.kind == Json::Kind::list ? std::span(value.items) : std::span(&value, 1);
    std::vector<double> found(items.size());
    bool fits = std::ssize(items) == count;
    for (std::size_t index = 0; fits && index < items.size(); ++index) {
      const std::string& digits = items[index].text;
      fits = items[index].kind == Json::Kind::number &&
             std::from_chars(digits.data(), digits.data() + digits.size(), found[index]).ec ==
                 std::errc();
    }
    if (!fits) {
      refuse(HETSTAGE_ERR_TYPE, "it is ", excerpt(value.dump()), ", not ", count,
             count == 1 ? " number" : " numbers", ". Read it with hetstage_info_text.");
    }
    if (count > 0) std::ranges::copy(found, given(numbers, "numbers"));
  });
}

hetstage_status hetstage_info_text(const hetstage_step_info* info, const char* key,
                                   const char** text) {
  return guarded("attribute", [&](Subject& subject) {
    result(text, "text") = nullptr;
    *text = attribute(subject, info, key).text.c_str();
  });
}

void hetstage_info_free(const hetstage_step_info* info) {
  delete static_cast<const StepInfo*>(info);
}

hetstage_status hetstage_variables(hetstage_stage* stage, const char* const** names) {
  return guarded("variables", [&](Subject&) {
    result(names, "names") = nullptr;
    const auto found = client::expect<wire::Names>(session_of(stage)->client.ask(wire::List{}, {}));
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
    subject.name = check_name(counter, "a counter");
    const std::string names = text(", ", wire::Stats::field_names, ",");
    const auto at = names.find(" " + subject.name + ",");
    if (at == names.npos || subject.name.find(',') != names.npos) {
      refuse(HETSTAGE_ERR_ARGUMENT,
             "there is no such counter. Use one of: ", wire::Stats::field_names, ".");
    }
    auto reply = session_of(stage)->client.ask(wire::GetStatus{.stats_only = true}, {});
    const auto status = client::expect<wire::Status>(std::move(reply));
    const auto all =
        std::apply([](auto... each) { return std::array{each...}; }, status.stats.tied());
    result(value, "value") = all[std::count(names.begin(), names.begin() + at, ',') - 1];
  });
}
