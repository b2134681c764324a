#include "random.hpp"
#include "wire/messages.hpp"

namespace hetstage::wire {
namespace {

/// Gives every member a random value, so that new messages are tested as they are added.
template <class T>
void scramble(Random& random, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = random.between(0, 1);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    value = static_cast<T>(random.between(-max_extent, max_extent));
  } else if constexpr (Sequence<T>) {
    for (auto count = random.between(0, 3); count > 0; --count) value.push_back({});
    for (auto& item : value) scramble(random, item);
  } else if constexpr (is_a<T, std::optional>) {
    if (random.between(0, 1)) scramble(random, *(value = typename T::value_type{}));
  } else if constexpr (is_a<T, std::variant>) {
    const std::size_t chosen = random.between(0, std::variant_size_v<T> - 1);
    [&]<std::size_t... index>(std::index_sequence<index...>) {
      ((index == chosen ? scramble(random, value.template emplace<index>()) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<T>>{});
  } else {
    with_members(value, [&](auto&... member) { (scramble(random, member), ...); });
  }
}

template <class T>
std::string encoded(const T& value) {
  std::string bytes;
  encode(bytes, value);
  return bytes;
}

template <class Message>
struct Codec : testing::Test {
  Random random;

  std::string any_message() {
    Message message;
    scramble(random, message);
    return encoded(message);
  }
};

using Messages = testing::Types<Request, Reply>;
TYPED_TEST_SUITE(Codec, Messages);

TYPED_TEST(Codec, DecodesWhatItEncodesAndNoMore) {
  for (int round = 0; round < 1000; ++round) {
    const std::string bytes = this->any_message();
    const std::string stream = bytes + "next";
    std::string_view rest = stream;
    ASSERT_EQ(encoded(decode<TypeParam>(rest)), bytes);
    ASSERT_EQ(rest, "next");
  }
}

TYPED_TEST(Codec, RefusesEveryTruncation) {
  for (int round = 0; round < 100; ++round) {
    const std::string bytes = this->any_message();
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      std::string_view cut(bytes.data(), size);
      ASSERT_THROW(decode<TypeParam>(cut), Error);
    }
  }
}

TYPED_TEST(Codec, TakesDamagedBytesForAMessageOrThrowsError) {
  int refused = 0;
  for (int round = 0; round < 10000; ++round) {
    std::string bytes = this->any_message();
    for (auto count = round % 5 ? 2 : bytes.size(); count > 0; --count) {
      bytes[this->random.between(0, bytes.size() - 1)] = this->random.between(-128, 127);
    }
    std::string_view rest = bytes;
    try {
      const auto size = encoded(decode<TypeParam>(rest)).size();
      ASSERT_EQ(size + rest.size(), bytes.size());
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Decoding, DoesNotTrustALength) {
  const std::string huge = encoded(~std::uint32_t{0}) + "abc";
  std::string_view bytes = huge;
  EXPECT_THROW(decode<std::string>(bytes), Error);
  EXPECT_THROW(decode<std::vector<Box>>(bytes = huge), Error);
  const std::string axes = encoded(std::vector<std::int64_t>(max_dims + 1));
  EXPECT_THROW(decode<Dims>(bytes = axes), Error);
}

TEST(Encoding, KeepsWhatClientsOfAnyVersionMustUnderstand) {
  EXPECT_TRUE(encoded(Request(Hello{.version = 7})).starts_with(std::string("\0\7\0\0\0", 5)));
  EXPECT_EQ(encoded(Reply(Failure{ErrorCode::unavailable, "no"})),
            std::string("\0\6\2\0\0\0no", 8));
}

}  // namespace
}  // namespace hetstage::wire
