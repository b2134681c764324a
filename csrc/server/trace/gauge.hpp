#pragma once

#include "server/trace/file.hpp"

namespace hetstage::server {

/// Traces one count of bytes. Of the changes within 20 ms, it writes the highest and the last.
class Gauge {
 public:
  explicit Gauge(std::string_view name) : name_(name) {}

  std::int64_t bytes() const { return last_.bytes; }

  void set(std::int64_t bytes, double time, TraceFile& file) {
    if (since_ && time > *since_ + while_seconds) flush(file);
    last_ = {time, bytes};
    if (!since_ || bytes > peak_.bytes) peak_ = last_;
    if (!since_) since_ = time;
  }

  void flush(TraceFile& file) {
    if (!std::exchange(since_, std::nullopt)) return;
    write(peak_, file);
    if (last_.bytes != peak_.bytes) write(last_, file);
  }

 private:
  static constexpr double while_seconds = 0.02;

  struct Sample {
    double time = 0;
    std::int64_t bytes = 0;
  };

  void write(Sample sample, TraceFile& file) const {
    file.write({.op = "memory", .bytes = sample.bytes, .start = sample.time, .detail = name_});
  }

  std::string name_;
  std::optional<double> since_;  ///< The time of the first change that is not written.
  Sample peak_;
  Sample last_;
};

}  // namespace hetstage::server
