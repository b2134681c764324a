#pragma once

// The trace's format, which docs/reports.md describes.

#include "server/core/ids.hpp"

namespace hetstage::server {

/// One line. Times are in seconds.
///
/// A line may sum up several calls of one rank, op and variable. Then `bytes`, `fetched`, `wait`,
/// `copy` and `convert` are sums, `start` is the first call's and `step` the last's. Its `wait` is
/// only that for data, or for a put that for a queue, which then has no line "hold".
struct TraceRow {
  std::string task;
  int rank = -1;
  std::string_view op;
  std::string variable;
  Step step = -1;
  std::int64_t bytes = 0;
  std::string layout;
  double start = 0;
  double wait = 0;
  double copy = 0;
  double convert = 0;        ///< The end of `wait`, in which a server converted.
  std::int64_t fetched = 0;  ///< Of `bytes`, those that other servers hold.
  std::string box;
  std::string detail;
  std::string_view error;
  std::int64_t count = 1;             ///< Of calls.
  std::optional<std::int64_t> steps;  ///< The calls that went on to a new step, if not all did.
  double span = 0;                    ///< Of several calls, from `start` until the last had ended.

  void append_to(std::string& lines, NodeId server) const;
};

/// The two lines at the top.
std::string trace_heading(double epoch);

/// "[0:8, 0:16:2]": which elements, in whatever direction they are taken.
std::string elements_text(const Hyperslab& hyperslab);
std::string names_text(const std::vector<std::string>& names);
std::string layout_text(const Arrangement& as);
std::string layout_text(const wire::Form& form);
std::string_view error_text(ErrorCode code);

}  // namespace hetstage::server
