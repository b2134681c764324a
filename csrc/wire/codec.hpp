#pragma once

// Messages as bytes. Numbers have their own width and the host's byte order; sequences start with
// their length; a record is its fields in order. Decoding trusts nothing that it reads.
//
// In the `stored` style a record starts with its length too. Members that a later version has added
// at its end then keep their defaults when older bytes are read.

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "geometry/order.hpp"
#include "geometry/selection.hpp"

/// Lists the members of a struct, for the codec and for conversion to and from Python. Tuples are
/// slow to compile, so `tied` is a template: only the files that call it pay for one.
#define HETSTAGE_FIELDS(...)                                           \
  static constexpr std::string_view field_names = #__VA_ARGS__;        \
  auto with_fields(const auto& use) { return use(__VA_ARGS__); }       \
  auto with_fields(const auto& use) const { return use(__VA_ARGS__); } \
  template <class Use = ::hetstage::wire::Tie>                         \
  auto tied() {                                                        \
    return with_fields(Use{});                                         \
  }                                                                    \
  template <class Use = ::hetstage::wire::Tie>                         \
  auto tied() const {                                                  \
    return with_fields(Use{});                                         \
  }

namespace hetstage::wire {

enum class Style { wire, stored };

struct Tie {
  auto operator()(auto&... field) const { return std::tie(field...); }
};

template <class T>
concept Record = requires { T::field_names; };

template <class T>
concept Sequence = requires(T sequence) { sequence.push_back({}); };

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <class... Arguments, template <class...> class Template>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// Calls `use` with all the members of a record, or of one of geometry's types.
template <class T>
auto with_members(T& value, const auto& use) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Box>) {
    return use(value.lo, value.hi);
  } else if constexpr (std::is_same_v<Plain, Layout>) {
    return use(value.fortran, value.axes);
  } else if constexpr (std::is_same_v<Plain, Hyperslab>) {
    return use(value.first, value.step, value.count, value.at);
  } else if constexpr (std::is_same_v<Plain, IndexItem>) {
    return use(value.kind, value.start, value.stop, value.step);
  } else if constexpr (std::is_same_v<Plain, Selection>) {
    return use(value.items, value.halo, value.periodic, value.all_periodic);
  } else if constexpr (std::is_same_v<Plain, Region>) {
    return use(value.windows, value.whole, value.axes);
  } else if constexpr (std::is_empty_v<Plain>) {
    return use();
  } else {
    return value.with_fields(use);
  }
}

/// Appends `value` to `bytes`.
template <Style style = Style::wire, class T>
void encode(std::string& bytes, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    encode(bytes, static_cast<std::uint32_t>(value.size()));
    bytes += value;
  } else if constexpr (std::is_same_v<T, Dims>) {
    bytes += static_cast<char>(value.size());
    bytes.append(reinterpret_cast<const char*>(value.begin()), value.size() * sizeof value[0]);
  } else if constexpr (Sequence<T>) {
    encode(bytes, static_cast<std::uint32_t>(value.size()));
    for (const auto& item : value) encode<style>(bytes, item);
  } else if constexpr (is_a<T, std::optional>) {
    encode(bytes, value.has_value());
    if (value) encode<style>(bytes, *value);
  } else if constexpr (is_a<T, std::variant>) {
    encode(bytes, static_cast<std::uint8_t>(value.index()));
    std::visit([&](const auto& alternative) { encode<style>(bytes, alternative); }, value);
  } else if constexpr (style == Style::stored && Record<T>) {
    std::string body;
    value.with_fields([&](const auto&... member) { (encode<style>(body, member), ...); });
    encode(bytes, body);
  } else {
    with_members(value, [&](const auto&... member) { (encode(bytes, member), ...); });
  }
}

[[noreturn]] inline void throw_malformed() {
  throw Error(ErrorCode::unavailable, "received a message that is not hetstage's");
}

inline std::string_view take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) throw_malformed();
  const auto taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

/// Takes a value off the front of `bytes`, into a default-constructed one. Throws Error if they do
/// not hold one.
template <Style style = Style::wire, class T>
void decode(std::string_view& bytes, T& value);

template <class T>
T decode(std::string_view& bytes) {
  T value{};
  decode(bytes, value);
  return value;
}

template <Style style, class Variant, std::size_t... indices>
void decode_alternative(std::string_view& bytes, Variant& value, std::index_sequence<indices...>) {
  const std::size_t wanted = decode<std::uint8_t>(bytes);
  const bool known =
      ((wanted == indices && (decode<style>(bytes, value.template emplace<indices>()), true)) ||
       ...);
  if (!known) throw_malformed();
}

template <Style style, class T>
void decode(std::string_view& bytes, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = decode<std::uint8_t>(bytes) != 0;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    std::memcpy(&value, take(bytes, sizeof value).data(), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto size = decode<std::uint32_t>(bytes);
    value = take(bytes, size);
  } else if constexpr (std::is_same_v<T, Dims>) {
    const auto size = decode<std::uint8_t>(bytes);
    if (size > max_dims) throw_malformed();
    while (value.size() < size) value.push_back(decode<std::int64_t>(bytes));
  } else if constexpr (Sequence<T>) {
    for (auto left = decode<std::uint32_t>(bytes); left > 0; --left) {
      decode<style>(bytes, value.emplace_back());
    }
  } else if constexpr (is_a<T, std::optional>) {
    if (decode<bool>(bytes)) decode<style>(bytes, *(value = typename T::value_type{}));
  } else if constexpr (is_a<T, std::variant>) {
    decode_alternative<style>(bytes, value, std::make_index_sequence<std::variant_size_v<T>>{});
  } else if constexpr (style == Style::stored && Record<T>) {
    auto body = take(bytes, decode<std::uint32_t>(bytes));
    const auto next = [&]<class Member>(Member& member) {
      if (!body.empty()) decode<style>(body, member = Member{});
    };
    value.with_fields([&](auto&... member) { (next(member), ...); });
    if (!body.empty()) throw_malformed();
  } else {
    with_members(value, [&](auto&... member) { (decode(bytes, member), ...); });
  }
}

}  // namespace hetstage::wire
