#pragma once

// A user's compiled mapper and reducer: this side of hetstage_mapreduce.h.

#include <cstdint>
#include <stdexcept>
#include <string>

#include "hetstage_mapreduce.h"
#include "mapreduce/table.hpp"

namespace hetstage::mapreduce {

/// Stays loaded for as long as the process lives.
class Library {
 public:
  /// Throws std::invalid_argument if the file is no such library.
  Library(const std::string& path, const std::string& argument);
  Library(const Library&) = delete;
  ~Library();

  const hetstage_mr_job& job() const { return *job_; }

  /// If it throws, `record_at` is the record's offset in the input, unless the mapper named none.
  void map(const hetstage_mr_input& input, Table& table, std::int64_t& record_at);

  /// The library must outlive it.
  Function reducer();

 private:
  const hetstage_mr_job* job_;
  void* state_ = nullptr;
};

}  // namespace hetstage::mapreduce
