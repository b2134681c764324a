#include "capi/dtypes.hpp"

#include <bit>
#include <map>
#include <mutex>

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

using Kind = Json::Kind;

constexpr std::int64_t max_element_bytes = 0x7FFFFFFF;  // NumPy's.

[[noreturn]] void refuse_dtype(std::string_view dtype) {
  refuse(HETSTAGE_ERR_TYPE, in_quotes(excerpt(dtype)), " is no dtype. Use a NumPy type string ",
         "with a size, such as \"f8\", \"<i4\" or \"S12\", or what hetstage_dtype_record makes.");
}

/// All dtypes, by each text that has named them.
class Registry {
 public:
  const Dtype* find(std::string_view spelling) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(spelling);
    return found == known_.end() ? nullptr : found->second;
  }
  const Dtype& add(std::string_view spelling, const Dtype& dtype) {
    const std::lock_guard lock(mutex_);
    return *known_.emplace(spelling, &dtype).first->second;
  }
  const Dtype& intern(std::unique_ptr<Dtype> made) {
    const Json& json = made->json;
    made->type.text = json.kind == Kind::string ? json.text : json.dump();
    if (made->type.size_bytes > max_element_bytes) refuse_dtype(made->type.text);
    const Dtype& kept = add(made->type.text, *made);
    return &kept == made.get() ? *made.release() : kept;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, const Dtype*, std::less<>> known_;
};

Registry& registry() {
  static auto* const never_destroyed = new Registry;  // Exit handlers may still put.
  return *never_destroyed;
}

bool is_time_unit(std::string_view unit) {
  if (!unit.starts_with('[') || unit.starts_with("[0")) return false;
  unit.remove_prefix(1);
  if (take_count(unit) == 1) return false;
  constexpr std::string_view units[] = {"Y]",  "M]",  "W]",  "D]",  "h]",  "m]", "s]",
                                        "ms]", "us]", "ns]", "ps]", "fs]", "as]"};
  return std::ranges::count(units, unit) > 0;
}

bool has_size(char kind, std::int64_t count) {
  const bool power_of_two = std::has_single_bit<std::uint64_t>(count);
  const std::int64_t widest = sizeof(long double);
  if (kind == 'b') return count == 1;
  if (kind == 'i' || kind == 'u') return power_of_two && count <= 8;
  if (kind == 'f') return power_of_two && count >= 2 && count <= widest;
  if (kind == 'c') return power_of_two && count >= 8 && count <= 2 * widest;
  if (kind == 'M' || kind == 'm') return count == 8;
  return (kind == 'S' || kind == 'U' || kind == 'V') && count <= max_element_bytes;
}

/// Such as "float64" for "f8".
const Dtype* by_name(std::string_view name) {
  if (name == "bool") return &dtype_of("b1");
  for (const std::string_view kind : {"int", "uint", "float", "complex"}) {
    if (!name.starts_with(kind)) continue;
    name.remove_prefix(kind.size());
    const auto bits = take_count(name).value_or(1);
    if (!name.empty() || bits % 8 != 0 || !has_size(kind[0], bits / 8)) break;
    return &dtype_of(text(kind[0], bits / 8));
  }
  return nullptr;
}

const Dtype& scalar(const std::string_view spelling) {
  if (const Dtype* named = by_name(spelling)) return *named;
  std::string_view rest = spelling;
  char order = std::endian::native == std::endian::little ? '<' : '>';
  if (rest.starts_with('<') || rest.starts_with('>')) order = rest.front();
  if (rest.find_first_of("<>=|") == 0) rest.remove_prefix(1);
  if (rest.empty()) refuse_dtype(spelling);
  const char kind = rest.front();
  rest.remove_prefix(1);
  const auto count = take_count(rest);
  const bool is_time = kind == 'M' || kind == 'm';
  if (!count || !has_size(kind, *count) || !(rest.empty() || (is_time && is_time_unit(rest)))) {
    refuse_dtype(spelling);
  }
  auto made = std::make_unique<Dtype>();
  made->type.size_bytes = kind == 'U' ? 4 * *count : *count;
  if (kind == 'S' || kind == 'V' || made->type.size_bytes == 1) order = '|';
  // In the program's locale, a stream might group the digits.
  made->json = Json::of(text(order, kind, std::to_string(*count), rest));
  return registry().intern(std::move(made));
}

const Dtype& sub_array(const Dtype& base, const Dims& shape) {
  if (shape.empty()) return base;
  if (!fits(shape, std::max<std::int64_t>(base.type.size_bytes, 1))) refuse_dtype(to_string(shape));
  auto made = std::make_unique<Dtype>();
  made->json = {Kind::list, "", {base.json, {Kind::list}}};
  for (const auto extent : shape) made->json.items[1].items.push_back(Json::of(extent));
  made->type.size_bytes = product(shape) * base.type.size_bytes;
  made->base = &base;
  made->shape = shape;
  return registry().intern(std::move(made));
}

const Dtype& record(const std::vector<Member>& members, std::int64_t size_bytes,
                    const Json* titles) {
  auto made = std::make_unique<Dtype>();
  Json names{Kind::list}, formats{Kind::list}, offsets{Kind::list};
  for (const auto& [name, format, offset] : members) {
    if (made->type.member(name)) {
      refuse(HETSTAGE_ERR_TYPE, "two fields are named ", in_quotes(name), ". Rename one.");
    }
    if (offset < 0 || offset > size_bytes - format->type.size_bytes) {
      refuse(HETSTAGE_ERR_TYPE, "field ", in_quotes(name), " at offset ", offset, " is not inside ",
             "a record of ", size_bytes, " bytes. Use offsetof and sizeof.");
    }
    made->type.members.push_back({name, offset, format->type.size_bytes});
    made->formats.push_back(format);
    names.items.push_back(Json::of(name));
    formats.items.push_back(format->json);
    offsets.items.push_back(Json::of(offset));
  }
  for (const auto& member : made->type.members) {
    const Dtype& format = made->format(member.name);
    made->fields.push_back({HETSTAGE_ABI, static_cast<std::int32_t>(format.shape.size()),
                            member.name.c_str(), format.base->c_str(), member.offset_bytes,
                            format.shape.begin()});
  }
  made->type.size_bytes = size_bytes;
  made->json = {Kind::object,
                "",
                {names, formats, offsets, Json::of(size_bytes)},
                {"names", "formats", "offsets", "itemsize"}};
  if (titles) made->json.keys.push_back("titles"), made->json.items.push_back(*titles);
  return registry().intern(std::move(made));
}

const Dtype& from_json(const Json& json) {
  const auto expect = [&](const Json* part, Kind kind) -> const Json& {
    if (!part || part->kind != kind) refuse_dtype(json.dump());
    return *part;
  };
  const auto count = [&](const Json* part) {
    std::string_view digits = expect(part, Kind::number).text;
    const auto value = take_count(digits);
    if (!value || !digits.empty()) refuse_dtype(json.dump());
    return *value;
  };
  if (json.kind == Kind::string) return scalar(json.text);
  if (json.kind == Kind::list && json.items.size() == 2) {
    Dims shape;
    for (const Json& extent : expect(&json.items[1], Kind::list).items) {
      shape.push_back(count(&extent));
    }
    return sub_array(from_json(json.items[0]), shape);
  }
  const auto& names = expect(json.find("names"), Kind::list).items;
  const auto& formats = expect(json.find("formats"), Kind::list).items;
  const auto& offsets = expect(json.find("offsets"), Kind::list).items;
  if (formats.size() != names.size() || offsets.size() != names.size()) refuse_dtype(json.dump());
  std::vector<Member> members;
  for (std::size_t index = 0; index < names.size(); ++index) {
    members.push_back({expect(&names[index], Kind::string).text, &from_json(formats[index]),
                       count(&offsets[index])});
  }
  return record(members, count(json.find("itemsize")), json.find("titles"));
}

const Dtype& parse_dtype(const std::string_view spelling) {
  if (spelling.find_first_of("[{") == 0) return from_json(Json::parse(spelling, "the dtype"));
  if (!spelling.starts_with('(')) return scalar(spelling);
  const auto end = spelling.find(')');
  const auto shape =
      end == spelling.npos ? std::nullopt : parse_counts(spelling.substr(1, end - 1));
  if (!shape) refuse_dtype(spelling);
  return sub_array(scalar(spelling.substr(end + 1)), *shape);
}

}  // namespace

const Dtype& dtype_of(std::string_view text) {
  const Dtype* known = registry().find(text);
  return known ? *known : registry().add(text, parse_dtype(text));
}

const Dtype& record_of(const std::vector<Member>& members, std::int64_t size_bytes) {
  return record(members, size_bytes, nullptr);
}

}  // namespace hetstage::capi

using namespace hetstage::capi;

hetstage_status hetstage_dtype_record(const hetstage_field* fields, int32_t count,
                                      int64_t size_bytes, const char** dtype) {
  return guarded("dtype_record", [&](Subject&) {
    result(dtype, "dtype") = nullptr;
    if (count < 1) refuse(HETSTAGE_ERR_ARGUMENT, "a record needs at least one field.");
    std::vector<Member> members;
    for (int index = 0; index < count; ++index) {
      const auto& field = versioned(given(fields, "fields") + index, "a field");
      const auto shape = counts(field.shape, check_ndim(field.ndim), "a field's shape");
      members.push_back({check_name(field.name, "a field"),
                         &sub_array(dtype_of(given(field.dtype, "a field's dtype")), shape),
                         field.offset_bytes});
    }
    *dtype = record_of(members, check_count(size_bytes, "size_bytes")).c_str();
  });
}

hetstage_status hetstage_dtype_resolve(const char* dtype, const char** canonical,
                                       int64_t* size_bytes) {
  return guarded("dtype_resolve", [&](Subject&) {
    const Dtype& found = dtype_of(given(dtype, "dtype"));
    if (canonical) *canonical = found.c_str();
    if (size_bytes) *size_bytes = found.type.size_bytes;
  });
}

hetstage_status hetstage_dtype_field(const char* dtype, int32_t index,
                                     const hetstage_field** field) {
  return guarded("dtype_field", [&](Subject&) {
    result(field, "field") = nullptr;
    const auto& fields = dtype_of(given(dtype, "dtype")).fields;
    if (check_count(index, "index") >= std::ssize(fields)) return HETSTAGE_END;
    *field = &fields[index];
    return HETSTAGE_OK;
  });
}
