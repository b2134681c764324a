#pragma once

#include <utility>

namespace hetstage::client {

template <class Signature>
class FunctionRef;

/// A callable that is only borrowed for one call. Unlike std::function, it never allocates.
template <class Result, class... Argument>
class FunctionRef<Result(Argument...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* erased, Argument... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(std::forward<Argument>(arguments)...);
        }) {}

  Result operator()(Argument... arguments) const {
    return call_(callable_, std::forward<Argument>(arguments)...);
  }

 private:
  const void* callable_;
  Result (*call_)(const void*, Argument...);
};

}  // namespace hetstage::client
