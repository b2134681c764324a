#pragma once

// A message goes to every part that has a `handle` overload for it. An overload that fits no
// message would never be called, and nothing would say so; `check_handlers` makes that an error.

#include <concepts>
#include <tuple>
#include <type_traits>
#include <utility>

namespace hetstage::server {

template <class T, class... Others>
constexpr bool is_one_of = (std::is_same_v<T, Others> || ...);

template <class Part, class Message>
constexpr bool handles = requires(Part& part, Message& message) { part.handle(message); };

/// `Parts` is a tuple of references.
template <class Parts, class Message>
constexpr bool any_handles = false;
template <class... Part, class Message>
constexpr bool any_handles<std::tuple<Part&...>, Message> = (handles<Part, Message> || ...);

template <class Part, class Message>
  requires handles<Part, Message>
void offer_to(Part* part, Message* message) {
  part->handle(*message);
}
/// No template, which would be compiled for each of thousands of pairs.
inline void offer_to(const void*, const void*) {}

template <class... Part, class Message>
void offer(const std::tuple<Part&...>& parts, Message& message) {
  (offer_to(&std::get<Part&>(parts), &message), ...);
}

/// The types with which parts are called: without `const` if they may take the contents.
template <class... Message>
struct MessageList {};

namespace probing {

/// Converts to every type but these.
template <class... Excluded>
struct AnyBut {
  template <class T>
    requires(!is_one_of<const T, const Excluded...>)
  operator T&() const;
  template <class T>
    requires(!is_one_of<const T, const Excluded...>)
  operator T&&() const volatile;
};

struct NoHandler {};

/// The fallback is chosen only if no other overload is viable, which tells none from several.
/// A private overload fails the `using`.
template <class Part>
struct WithFallback : Part {
  using Part::handle;
  template <class = void>
  NoHandler handle(...);
};

template <class Part, class... Argument>
constexpr bool takes = !requires(WithFallback<Part>& part) {
  { part.handle(std::declval<Argument>()...) } -> std::same_as<NoHandler>;
};

template <class Part, class Message>
consteval void check_reference() {
  using Plain = std::remove_const_t<Message>;
  static_assert(
      handles<Part, Message> || !(takes<Part, Plain&> || takes<Part, Plain&&>),
      "this part's handler cannot take its message. Make the parameter `const Message&`.");
}

template <class Part, class... Message>
consteval void check_part(MessageList<Message...>) {
  using Any = AnyBut<>;
  static_assert(
      !takes<Part, AnyBut<Message...>>,
      "this part has a handler for a type that is no message. Add that to `Message` or to "
      "`wire::Request`; a request comes as `From<Body>`.");
  static_assert(!takes<Part> && !takes<Part, Any, Any> && !takes<Part, Any, Any, Any>,
                "this part has a handler that does not take just one message.");
  (check_reference<Part, Message>(), ...);
}

template <class Parts, class Message>
consteval void check_message() {
  static_assert(any_handles<Parts, Message>, "no part handles this message.");
}

}  // namespace probing

/// Does not compile unless each handler of these parts can be called with one of these messages.
template <class... Part, class Messages>
consteval bool check_handlers(std::type_identity<std::tuple<Part&...>>, Messages messages) {
  (probing::check_part<Part>(messages), ...);
  return true;
}

/// Does not compile unless each message has a handler in one of these parts.
template <class Parts, class... Message>
consteval bool check_messages(std::type_identity<Parts>, MessageList<Message...>) {
  (probing::check_message<Parts, Message>(), ...);
  return true;
}

}  // namespace hetstage::server
