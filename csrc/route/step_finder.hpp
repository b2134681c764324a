#pragma once

#include <memory>

#include "route/tiling.hpp"

namespace hetstage::route {

/// A complete step, as the logs of all its writers have it.
struct LoggedStep {
  Step step = -1;
  std::shared_ptr<const Tiling> tiling;
  std::vector<std::int64_t> offsets;  ///< Of the tiling's blocks.
  std::string_view attrs;             ///< In the arena.
};

/// Merges the logs of a variable's writers into its complete steps, in order, for one reader.
///
/// A step is complete when no writer can add to it, and its blocks tile its array. The server
/// would offer some steps sooner, or with blocks that overlap; those calls are declined. Across
/// servers, the mirror has a step only once all servers know it to be complete.
class StepFinder {
 public:
  StepFinder(const Arena& arena, const wire::VariableRoute& variable, const wire::RoutePart& part);

  void prefetch() const;
  /// Fills in the next step that is due to the reader, and moves past it.
  Outcome find(LoggedStep& found);

  /// Whether the server might answer what `find` has left waiting: a get of this step, or else the
  /// request for the next.
  bool is_overdue(std::optional<Step> step, const Selection& selection);

 private:
  struct Source {
    Log log;
    std::int64_t next = 0;
    Watermark::Sample head;
    std::int64_t end = 0;  ///< Of the entries in the step that is being collected.

    /// Whether there is an entry with this index.
    bool has(std::int64_t index);
  };

  /// The step of the source's next entry that is due to the reader, if it has one.
  std::optional<Step> peek(Source& source);
  Outcome choose_closed(Step& step);
  Outcome choose_plain(Step& step);
  Outcome collect(LoggedStep& found);
  /// Across servers, a reader ignores the blocks that it has not been getting.
  bool is_needed(const Entry& entry, std::span<const std::int64_t> geometry) const;
  bool set_tiling(LoggedStep& found);

  const wire::VariableRoute& variable_;
  const std::uint32_t variable_index_;
  const wire::ReaderPlan& reader_;
  const std::optional<Box> bounds_;
  std::vector<Source> sources_;
  Step last_ = -1;

  // Of the step that is being collected.
  std::vector<std::int64_t> geometries_;
  std::vector<std::int64_t> sizes_;

  std::shared_ptr<Tiling> tiling_;  ///< The last step's.
  std::shared_ptr<Tiling> spare_;   ///< The one before, whose memory is used again.
};

}  // namespace hetstage::route
