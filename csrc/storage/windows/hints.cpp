#include "storage/windows/hints.hpp"

#include <sys/mman.h>

#include <charconv>

namespace hetstage::windows {
namespace {

Pairs pairs_of(Handle info) {
  Pairs pairs;
  int count = 0;
  if (info != abi().info_null) check(PMPI(Info_get_nkeys, info, &count));
  for (int n = 0; n < count; ++n) {
    char key[512] = "";
    int length = 0, is_set = 0;
    check(PMPI(Info_get_nthkey, info, n, key));
    check(PMPI(Info_get_valuelen, info, key, &length, &is_set));
    std::string value(length + 1, '\0');
    if (length) check(PMPI(Info_get, info, key, length, value.data(), &is_set));
    value.resize(length);
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    value.erase(0, value.find_first_not_of(" \t"));
    pairs.emplace_back(key, value);
  }
  return pairs;
}

struct Hint {
  const std::string& key;
  const std::string& value;

  [[noreturn]] void refuse(const char* wanted) const {
    fail(EINVAL, "the hint ", key, " is ", in_quotes(value), ". It must be ", wanted, ".");
  }

  bool is(const char* yes, const char* no) const {
    std::string lower = value;
    for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
    if (lower != yes && lower != no) refuse(text(yes, " or ", no).c_str());
    return lower == yes;
  }

  template <class Number, class... Base>
  Number number(Number least, Number most, const char* wanted, Base... base) const {
    Number parsed{};
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, parsed, base...);
    if (error != std::errc() || stop != end || !(parsed >= least && parsed <= most)) refuse(wanted);
    return parsed;
  }
};

void read_own(const Hint& hint, Hints& hints) {
  const std::string name = hint.key.substr(hint.key.find("alloc_") + 6);
  if (name == "filename") {
    if (hint.value.empty()) hint.refuse("the path of a file or block device");
    hints.filename = hint.value;
  } else if (name == "offset") {
    hints.offset = hint.number<Aint>(0, INTPTR_MAX, "a whole number of bytes, 0 or more");
  } else if (name == "factor") {
    hints.factor = hint.number(0.0, 1.0, "the share on storage, from 0 to 1");
  } else if (name == "order") {
    hints.storage_first = hint.is("storage_first", "memory_first");
  } else if (name == "unlink") {
    hints.unlink = hint.is("true", "false");
  } else if (name == "discard") {
    hints.discard = hint.is("true", "false");
  } else if (name == "reshape") {
    hints.reshape = hint.is("true", "false");
  } else if (name != "restored") {  // A window's own info may be given to the next.
    fail(EINVAL, "there is no hint ", hint.key, ". After storage_alloc_ comes filename, offset, ",
         "factor, order, unlink, discard or reshape.");
  }
}

void read_for_files(const Hint& hint, Hints& hints) {
  if (hint.key == "striping_factor" || hint.key == "striping_unit") {
    hint.number<Aint>(hint.key == "striping_factor" ? -1 : 0, INTPTR_MAX, "a whole number");
  } else if (hint.key == "file_perm") {
    hints.permissions = hint.number<mode_t>(0, 0777, "permissions in octal, such as 0640", 8);
  } else if (hint.key == "access_style") {
    if (hint.value.find("random") != std::string::npos) hints.advice = MADV_RANDOM;
    const std::size_t at = ("," + hint.value).find(",sequential");
    if (at != std::string::npos) hints.advice = MADV_SEQUENTIAL;
  } else {
    return;
  }
  hints.for_files.emplace_back(hint.key, hint.value);
}

}  // namespace

Hints read_hints(Handle info) {
  Hints hints;
  const Pairs pairs = pairs_of(info);
  for (const auto& [key, value] : pairs) {
    if (key == "alloc_type") hints.on_storage = Hint{key, value}.is("storage", "memory");
    if (key == "alloc_shared_noncontig") hints.noncontig = value == "true";
  }
  if (hints.on_storage == false) return hints;
  for (const auto& [key, value] : pairs) {
    if (key.starts_with("storage_alloc_")) read_own({key, value}, hints);
    if (hints.on_storage) read_for_files({key, value}, hints);
  }
  return hints;
}

Pairs describe(const Hints& hints) {
  const auto word = [](bool value) { return value ? "true" : "false"; };
  char factor[32] = "";
  std::to_chars(factor, factor + sizeof factor - 1, hints.factor);
  Pairs pairs = hints.for_files;
  pairs.insert(pairs.end(),
               {{"alloc_type", "storage"},
                {"storage_alloc_filename", hints.filename},
                {"storage_alloc_offset", std::to_string(hints.offset)},
                {"storage_alloc_factor", factor},
                {"storage_alloc_order", hints.storage_first ? "storage_first" : "memory_first"},
                {"storage_alloc_unlink", word(hints.unlink)},
                {"storage_alloc_discard", word(hints.discard)},
                {"storage_alloc_reshape", word(hints.reshape)}});
  return pairs;
}

void set_all(Handle info, const Pairs& pairs) {
  for (const auto& [key, value] : pairs) {
    if (!value.empty() && std::ssize(value) < abi().max_info_val) {
      check(PMPI(Info_set, info, key.c_str(), value.c_str()));
    }
  }
}

Info::Info(Handle original, const Pairs& added) {
  check(original == abi().info_null ? PMPI(Info_create, &stored_)
                                    : PMPI(Info_dup, original, &stored_));
  set_all(get(), added);
}

}  // namespace hetstage::windows
