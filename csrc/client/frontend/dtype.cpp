#include "client/frontend/dtype.hpp"

#include <bit>
#include <set>

#include "client/frontend/arguments.hpp"

namespace hetstage::client {
namespace {

constexpr std::int64_t max_element_bytes = 0x7FFFFFFF;  // NumPy's.
/// These and "bfloat16" have no type string. They are named as in PyTorch and ml_dtypes.
constexpr std::string_view float8_names[] = {"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
                                             "float8_e5m2fnuz", "float8_e8m0fnu"};

[[noreturn]] void refuse_dtype(std::string_view dtype) {
  refuse(BadArgument::type, in_quotes(excerpt(dtype)), " is no dtype. Use a NumPy type string ",
         "with a size, such as \"f8\", \"<i4\" or \"S12\", or what hetstage_dtype_record makes.");
}

/// "[25us]" as it is, and "[1s]" as "[s]". Nothing if it is no unit of time.
std::optional<std::string> canonical_time_unit(std::string_view unit) {
  if (!unit.starts_with('[') || !unit.ends_with(']')) return std::nullopt;
  unit = unit.substr(1, unit.size() - 2);
  const auto multiple = take_count(unit).value_or(1);
  constexpr std::string_view units[] = {"Y",  "M",  "W",  "D",  "h",  "m", "s",
                                        "ms", "us", "ns", "ps", "fs", "as"};
  if (multiple < 1 || multiple > INT32_MAX || std::ranges::count(units, unit) == 0) return {};
  return text('[', multiple == 1 ? "" : std::to_string(multiple), unit, ']');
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

/// "f8" for "float64". Any other text stays as it is.
std::string as_type_string(const std::string_view spelling) {
  if (spelling == "bool") return "b1";
  for (const std::string_view kind : {"int", "uint", "float", "complex"}) {
    if (!spelling.starts_with(kind)) continue;
    auto rest = spelling.substr(kind.size());
    const auto bits = take_count(rest).value_or(1);
    if (rest.empty() && bits % 8 == 0) return kind[0] + std::to_string(bits / 8);
  }
  return std::string(spelling);
}

void append_item(std::string& list, const std::string& item) {
  list.append(list.empty() ? "" : ", ").append(item);
}

}  // namespace

// Numbers become text by std::to_string: in the program's locale, a stream might group digits.

Dtype::Dtype(std::string text, std::int64_t size_bytes) : type_{std::move(text), size_bytes} {
  if (size_bytes > max_element_bytes) refuse_dtype(type_.text);
}

Dtype Dtype::parse(const std::string_view spelling) {
  if (spelling.find_first_of("[{") == 0) return from_json(Json::parse(spelling, "the dtype"));
  if (!spelling.starts_with('(')) return scalar(spelling);
  const auto end = spelling.find(')');
  const auto shape =
      end == spelling.npos ? std::nullopt : parse_counts(spelling.substr(1, end - 1));
  if (!shape) refuse_dtype(spelling);
  return sub_array(scalar(spelling.substr(end + 1)), *shape);
}

Dtype Dtype::scalar(const std::string_view spelling) {
  if (spelling == "bfloat16") return {std::string(spelling), 2};
  if (std::ranges::count(float8_names, spelling) > 0) return {std::string(spelling), 1};
  const std::string type_string = as_type_string(spelling);
  std::string_view rest = type_string;
  char order = std::endian::native == std::endian::little ? '<' : '>';
  if (rest.starts_with('<') || rest.starts_with('>')) order = rest.front();
  if (rest.find_first_of("<>=|") == 0) rest.remove_prefix(1);
  if (rest.empty()) refuse_dtype(spelling);
  const char kind = rest.front();
  rest.remove_prefix(1);
  const auto count = take_count(rest);
  std::optional<std::string> unit;
  if (rest.empty()) unit = "";
  if (!rest.empty() && (kind == 'M' || kind == 'm')) unit = canonical_time_unit(rest);
  if (!count || !has_size(kind, *count) || !unit) refuse_dtype(spelling);
  const auto size_bytes = kind == 'U' ? 4 * *count : *count;
  if (kind == 'S' || kind == 'V' || size_bytes == 1) order = '|';
  return {std::string{order, kind} + std::to_string(*count) + *unit, size_bytes};
}

Dtype Dtype::sub_array(const Dtype& base, const Dims& shape) {
  if (shape.empty()) return base;
  if (!fits(shape, base.size_bytes())) refuse_dtype(to_string(shape));
  std::string extents;
  for (const auto extent : shape) append_item(extents, std::to_string(extent));
  Dtype made(hetstage::text('[', base.as_json(), ", [", extents, "]]"),
             product(shape) * base.size_bytes());
  made.shape_ = shape;
  made.parts_.push_back(base);
  return made;
}

Dtype Dtype::record(const std::vector<Member>& members, std::int64_t size_bytes,
                    const Json* titles) {
  std::set<std::string_view> seen;
  std::string names, formats, offsets;
  for (const auto& [name, format, offset] : members) {
    if (!seen.insert(name).second) {
      refuse(BadArgument::type, "two fields are named ", in_quotes(name), ". Rename one.");
    }
    if (offset < 0 || offset > size_bytes - format.size_bytes()) {
      refuse(BadArgument::type, "field ", in_quotes(name), " at offset ", offset, " is not inside ",
             "a record of ", size_bytes, " bytes. Use offsetof and sizeof.");
    }
    append_item(names, Json::of(name).dump());
    append_item(formats, format.as_json());
    append_item(offsets, std::to_string(offset));
  }
  const auto is_title = [](const Json& title) { return title.dump() != "null"; };
  const bool has_titles = titles && std::ranges::any_of(titles->items, is_title);
  Dtype made(
      hetstage::text(R"({"names": [)", names, R"(], "formats": [)", formats, R"(], "offsets": [)",
                     offsets, R"(], "itemsize": )", std::to_string(size_bytes),
                     has_titles ? R"(, "titles": )" + titles->dump() : "", '}'),
      size_bytes);
  for (const auto& [name, format, offset] : members) {
    made.type_.members.push_back({name, offset, format.size_bytes()});
    made.parts_.push_back(format);
  }
  return made;
}

Dtype Dtype::from_json(const Json& json) {
  using Kind = Json::Kind;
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
  const auto& offsets = expect(json.find("offsets"), Kind::list).items;
  std::vector<Dtype> formats;
  for (const Json& format : expect(json.find("formats"), Kind::list).items) {
    formats.push_back(from_json(format));
  }
  if (formats.size() != names.size() || offsets.size() != names.size()) refuse_dtype(json.dump());
  std::vector<Member> members;
  for (std::size_t index = 0; index < names.size(); ++index) {
    members.push_back(
        {expect(&names[index], Kind::string).text, formats[index], count(&offsets[index])});
  }
  return record(members, count(json.find("itemsize")), json.find("titles"));
}

std::string Dtype::as_json() const {
  return text().find_first_of("[{") == 0 ? text() : '"' + text() + '"';
}

}  // namespace hetstage::client
