#pragma once

#include <cstddef>
#include <span>

#include "geometry/dims.hpp"

namespace hetstage::kernels {

/// The first element of an array and its strides in bytes, which may be negative, and zero in a
/// source. Nothing need be aligned.
struct Source {
  const std::byte* data = nullptr;
  Dims strides;
};
struct Target {
  std::byte* data = nullptr;
  Dims strides;
};

/// One field of a record, and the array that holds that field alone.
template <class Array>
struct Field {
  std::size_t offset_bytes = 0;
  std::size_t size_bytes = 0;
  Array array;
};

struct Options {
  unsigned threads = 1;
  /// How much is written before this target is written again, if that is more than this copy. It
  /// decides whether stores bypass the cache.
  std::size_t reuse_distance_bytes = 0;
  /// Whether the target is a buffer that another process reads, again and again.
  bool is_shared = false;
};

// In all of these, sources and targets must not overlap, no byte outside the elements is written,
// and the stores are visible to other processes on return. Any thread may call them. Gaps between
// a source's elements may be read, so each source must lie within one allocation.

/// Copies every element of `shape`, in whatever order is fastest.
void copy(const Target& to, const Source& from, const Dims& shape, std::size_t element_bytes,
          const Options& options = {});

/// Array of structs to struct of arrays, in one pass over the records.
void split_fields(std::span<const Field<Target>> to, const Source& records, const Dims& shape,
                  std::size_t record_bytes, const Options& options = {});

/// Struct of arrays to array of structs. Bytes of a record that no field covers become zero.
void join_fields(const Target& records, std::span<const Field<Source>> from, const Dims& shape,
                 std::size_t record_bytes, const Options& options = {});

/// A set of kernels that a server can be given.
struct Backend {
  decltype(&kernels::copy) copy = &kernels::copy;
  decltype(&kernels::split_fields) split_fields = &kernels::split_fields;
  decltype(&kernels::join_fields) join_fields = &kernels::join_fields;

  /// The name of the Python capsules that point to one.
  static constexpr const char* capsule_name = "hetstage.kernels.Backend";
};

}  // namespace hetstage::kernels
