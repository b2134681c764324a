/* Mappers and reducers in C or C++, as a shared library that hetstage.mapreduce.Library loads. The
 * manual is docs/mapreduce.md. The library links nothing of hetstage.
 *
 * It exports one function, hetstage_mapreduce_job. In C++, HETSTAGE_MAPREDUCE(Class) writes it.
 *
 * Structs. Each starts with `version`, the HETSTAGE_MAPREDUCE_ABI of whoever made it. Members are
 * only ever added at the end, so a library works with every later hetstage.
 *
 * Ownership. What a call is given lasts until it returns. `emit` and `fail` copy.
 *
 * Threads. A rank makes one call at a time, without Python's lock. With `associative`, `reduce` may
 * be called from within `emit`.
 */
#ifndef HETSTAGE_MAPREDUCE_H
#define HETSTAGE_MAPREDUCE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HETSTAGE_MAPREDUCE_ABI 1

/** What keys, values or results are. Numbers are an int64_t or a double. No key is a double. */
enum { HETSTAGE_MR_BYTES = 0, HETSTAGE_MR_INT = 1, HETSTAGE_MR_FLOAT = 2 };

/** Not aligned for any number. */
typedef struct hetstage_mr_bytes {
  const char* data;
  size_t size;
} hetstage_mr_bytes;

/** One task: whole records of a file, or a box of a staged array in C order. */
typedef struct hetstage_mr_input {
  uint32_t version;
  uint32_t ndim; /**< Of a box; 0 for a file. */
  const char* data;
  size_t size;
  const char* source;     /**< The file's or the variable's name. */
  uint64_t offset;        /**< Of `data` in the file. */
  const int64_t* corner;  /**< Of the box in the array. */
  const int64_t* extents; /**< Of the box. */
  const char* dtype;      /**< As NumPy spells it, such as "<f8"; "" for text. */
} hetstage_mr_input;

typedef struct hetstage_mr_output {
  uint32_t version;
  /** `reduce` calls it once, and its key is ignored. Unless it returns 0, return at once. */
  int (*emit)(struct hetstage_mr_output* self, hetstage_mr_bytes key, hetstage_mr_bytes value);
  /** Ends the job once you return. `where` points at the record in the input, or is NULL. */
  void (*fail)(struct hetstage_mr_output* self, const char* message, const char* where);
} hetstage_mr_output;

typedef struct hetstage_mr_job {
  uint32_t version;
  uint32_t keys, values, results;
  /** If not 0, `reduce` may be given some of a key's values, and later its own results. */
  uint32_t associative;
  /** Each of the four may be NULL. `create` returns the `state` of the others, once on each rank.
   */
  void* (*create)(const char* argument, hetstage_mr_output* output);
  void (*destroy)(void* state);
  void (*map)(void* state, const hetstage_mr_input* input, hetstage_mr_output* output);
  /** The values are in ascending order. */
  void (*reduce)(void* state, hetstage_mr_bytes key, const hetstage_mr_bytes* values, size_t count,
                 hetstage_mr_output* output);
} hetstage_mr_job;

__attribute__((visibility("default"))) const hetstage_mr_job* hetstage_mapreduce_job(void);

#ifdef __cplusplus
}

#include <algorithm>
#include <cstring>
#include <exception>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hetstage::mr {

using Input = hetstage_mr_input;

namespace detail {

struct Stopped {};

template <class Type>
constexpr uint32_t kind() {
  static_assert(std::is_same_v<Type, std::string_view> || std::is_same_v<Type, int64_t> ||
                    std::is_same_v<Type, double>,
                "Keys, values and results are std::string_view, int64_t or double.");
  if (std::is_same_v<Type, int64_t>) return HETSTAGE_MR_INT;
  return std::is_same_v<Type, double> ? HETSTAGE_MR_FLOAT : HETSTAGE_MR_BYTES;
}

template <class Type>
hetstage_mr_bytes encode(const Type& item) {
  if constexpr (std::is_arithmetic_v<Type>) {
    return {reinterpret_cast<const char*>(&item), sizeof item};
  } else {
    return {item.data(), item.size()};
  }
}

template <class Type>
Type decode(hetstage_mr_bytes bytes) {
  if constexpr (std::is_arithmetic_v<Type>) {
    Type number;
    std::memcpy(&number, bytes.data, sizeof number);
    return number;
  } else {
    return {bytes.data, bytes.size};
  }
}

/// No exception may cross the ABI.
template <class Action>
void guard(hetstage_mr_output* output, const char* const& where, Action action) {
  try {
    action();
  } catch (const Stopped&) {
  } catch (const std::exception& error) {
    output->fail(output, error.what(), where);
  } catch (...) {
    output->fail(output, "an exception that is no std::exception", where);
  }
}

}  // namespace detail

/// Derive from it, and define `void map(const Input&, Emitter&)`, `reduce(Key, const Values&)` or
/// both. `reduce` returns a `Result`, or a std::string for bytes. A constructor may take the
/// library's argument, as a std::string_view.
template <class KeyType, class ValueType, class ResultType = ValueType>
struct Job {
  using Input = mr::Input;
  using Key = KeyType;
  using Value = ValueType;
  using Result = ResultType;
  using Values = std::vector<Value>;

  static constexpr bool associative = false;

  struct Emitter {
    hetstage_mr_output* output;
    const char* where = nullptr;  ///< Point it at each record, and an exception names that one.

    void operator()(Key key, Value value) {
      if (output->emit(output, detail::encode(key), detail::encode(value))) throw detail::Stopped{};
    }
  };
};

namespace detail {

template <class Class, class = void>
constexpr bool maps = false;
template <class Class>
constexpr bool maps<Class, std::void_t<decltype(&Class::map)>> = true;
template <class Class, class = void>
constexpr bool reduces = false;
template <class Class>
constexpr bool reduces<Class, std::void_t<decltype(&Class::reduce)>> = true;

template <class Class>
hetstage_mr_job describe() {
  using Key = typename Class::Key;
  using Value = typename Class::Value;
  using Result = typename Class::Result;
  hetstage_mr_job job{};
  job.version = HETSTAGE_MAPREDUCE_ABI;
  job.keys = kind<Key>();
  job.values = kind<Value>();
  job.results = kind<Result>();
  job.associative = Class::associative;
  job.create = [](const char* argument, hetstage_mr_output* output) {
    void* state = nullptr;
    guard(output, nullptr, [&] {
      if constexpr (std::is_constructible_v<Class, std::string_view>) {
        state = new Class(std::string_view(argument));
      } else {
        state = new Class;
      }
    });
    return state;
  };
  job.destroy = [](void* state) { delete static_cast<Class*>(state); };
  if constexpr (maps<Class>) {
    job.map = [](void* state, const Input* input, hetstage_mr_output* output) {
      typename Class::Emitter emit{output};
      guard(output, emit.where, [&] { static_cast<Class*>(state)->map(*input, emit); });
    };
  }
  if constexpr (reduces<Class>) {
    job.reduce = [](void* state, hetstage_mr_bytes key, const hetstage_mr_bytes* encoded,
                    size_t count, hetstage_mr_output* output) {
      guard(output, nullptr, [&] {
        typename Class::Values values(count);
        for (size_t i = 0; i < count; ++i) values[i] = decode<Value>(encoded[i]);
        const auto result = static_cast<Class*>(state)->reduce(decode<Key>(key), values);
        output->emit(output, key, encode<Result>(result));
      });
    };
  }
  return job;
}

}  // namespace detail
}  // namespace hetstage::mr

#define HETSTAGE_MAPREDUCE(Class)                                                 \
  extern "C" const hetstage_mr_job* hetstage_mapreduce_job(void) {                \
    static const hetstage_mr_job job = ::hetstage::mr::detail::describe<Class>(); \
    return &job;                                                                  \
  }

#endif
#endif
