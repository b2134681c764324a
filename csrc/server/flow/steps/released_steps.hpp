#pragma once

#include "server/core/mailbox.hpp"
#include "server/flow/journal_changes.hpp"
#include "server/flow/steps/step_state.hpp"
#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// Steps that readers have been given and have released, but that some writer rank may still put.
/// Such a late put must be compared with what the readers got.
///
/// Usually that is only the newest step, which keeps its blocks until its writers' next put. More
/// collect if a rank lags or never puts, and the older ones are then reduced to digests.
class ReleasedSteps {
 public:
  /// What replaces a step's blocks. Also a journal record.
  struct Digests {
    std::uint64_t variable = 0;
    wire::StepHeader header;
    std::optional<std::vector<Digest>> attrs;  ///< If readers have been given them.
    /// Of all elements that they were given. None if a lent block was lost with its writer.
    std::optional<std::vector<DigestedTile>> tiles;
    HETSTAGE_FIELDS(variable, header, attrs, tiles)
  };

  ReleasedSteps(std::uint64_t variable, Mailbox& mail, JournalChanges& changes)
      : variable_(variable), mail_(mail), changes_(changes) {}

  /// Digests of the steps up to this one may have been dropped.
  Step forgotten_to = before_all_steps;

  void add(const wire::StepHeader& header, StepState state);
  void restore(const Digests& digests) { digests_[digests.header.step] = stored(digests); }

  /// Null unless it still has its blocks.
  StepState* find(Step step);
  std::optional<Digests> digests(Step step) const;
  /// The ids of those that still have their blocks.
  std::vector<StepId> ids() const;

  /// Drops the steps before this one, as no put of them can come any more.
  void close_below(Step step);
  /// Starts digesting all steps, to free their blocks. Returns false if none has blocks.
  bool reduce_to_digests();
  void digested(StepDigested& result);
  /// A comparison with the step's blocks is over.
  void unpin(Step step, StepId id);

 private:
  struct Whole {
    wire::StepHeader header;
    StepState state;
    bool is_digesting = false;
    bool is_spent = false;  ///< It is freed when the comparisons under way end.
  };
  using Entry = std::map<Step, Whole>::iterator;

  void digest(Whole& whole);
  void spend(Entry entry);
  void erase_oldest_digests();

  std::uint64_t variable_;
  Mailbox& mail_;
  JournalChanges& changes_;
  std::map<Step, Whole> whole_;
  std::map<Step, std::string> digests_;  ///< Encoded, which is compact.
};

}  // namespace hetstage::server
