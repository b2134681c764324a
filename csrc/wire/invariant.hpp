#pragma once

// What the code holds to be true. Bad input never fails an invariant: it gets an Error.

#include <cstdio>
#include <cstdlib>

namespace hetstage {

/// Set in the simulation and the sanitizers' builds. A check may then recount all that is held.
#ifdef HETSTAGE_CHECKED
inline constexpr bool checks_invariants = true;
#else
inline constexpr bool checks_invariants = false;
#endif

[[noreturn]] inline void fail_invariant(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: an invariant does not hold: %s\n", file, line, condition);
  std::abort();
}

}  // namespace hetstage

/// The condition is compiled in every build, and evaluated only if `checks_invariants`.
#define HETSTAGE_INVARIANT(...)                    \
  (!::hetstage::checks_invariants || (__VA_ARGS__) \
       ? void()                                    \
       : ::hetstage::fail_invariant(#__VA_ARGS__, __FILE__, __LINE__))
