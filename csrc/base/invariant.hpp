#pragma once

// What the code holds to be true. Bad input never fails an invariant: it gets an Error.

#include <cstdio>
#include <cstdlib>

namespace hetstage {

/// Set by the simulation, and in the sanitizers' builds. A check may then recount all that is held.
/// It is no constant, so that the simulation runs the very code that is shipped.
#ifdef HETSTAGE_CHECKED
inline bool checks_invariants = true;
#else
inline bool checks_invariants = false;
#endif

[[noreturn]] inline void fail_invariant(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: an invariant does not hold: %s\n", file, line, condition);
  std::abort();
}

}  // namespace hetstage

/// The condition is compiled in every build, and evaluated only if `checks_invariants`.
#define HETSTAGE_INVARIANT(...)                                         \
  (__builtin_expect(!::hetstage::checks_invariants, 1) || (__VA_ARGS__) \
       ? void()                                                         \
       : ::hetstage::fail_invariant(#__VA_ARGS__, __FILE__, __LINE__))
