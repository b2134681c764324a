#pragma once

// Reduce and Combine: many sorted streams of pairs become one.

#include <span>

#include "mapreduce/reducer.hpp"

namespace hetstage::mapreduce {

enum class MergeMode {
  partial,  ///< More values of these keys will come, so only an associative reducer is applied.
  final,    ///< Every key's values are all here.
  ordering  ///< No key comes twice.
};

void merge(std::span<Reader> readers, const Reducer& reducer, MergeMode mode, Writer& writer);

/// Writes a line for each pair: its key, a tab and its value.
void format(Reader& reader, Kind keys, Kind values, Writer& writer);

}  // namespace hetstage::mapreduce
