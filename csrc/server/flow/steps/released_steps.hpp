#pragma once

#include "server/core/mailbox.hpp"
#include "server/flow/journal_changes.hpp"
#include "server/flow/steps/step_state.hpp"
#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// The steps of a variable that readers have been given and have released, while a writer rank may
/// still put into them. Such a put has to be compared with what they were given.
///
/// Usually that is just the newest step, until its writers' next put, and it keeps its blocks. More
/// collect only if some rank lags or never puts, and then the older ones are reduced to digests.
class ReleasedSteps {
 public:
  /// What outlasts a step's blocks. It is stored too.
  struct Digests {
    std::uint64_t variable = 0;
    wire::StepHeader header;
    std::optional<std::vector<Digest>> attrs;  ///< If readers have been given them.
    /// Of all that they have been given. None if that was lost with a writer that had only lent it.
    std::optional<std::vector<DigestedTile>> tiles;
    HETSTAGE_FIELDS(variable, header, attrs, tiles)
  };

  ReleasedSteps(std::uint64_t variable, Mailbox& mail, JournalChanges& changes)
      : variable_(variable), mail_(mail), changes_(changes) {}

  /// Up to this one, steps may have been given and have left no digests.
  Step forgotten_to = before_all_steps;

  void add(const wire::StepHeader& header, StepState state);
  void restore(const Digests& digests) { digests_[digests.header.step] = stored(digests); }

  /// Null unless it still has its blocks.
  StepState* find(Step step);
  std::optional<Digests> digests(Step step) const;
  /// The ids of those that still have their blocks.
  std::vector<StepId> ids() const;

  /// No put of an earlier step can come any more.
  void close_below(Step step);
  /// Has all steps digested, to free their blocks. Returns false if none has any.
  bool reduce_to_digests();
  void digested(StepDigested& result);
  /// A comparison with the step's blocks is over.
  void unpin(Step step, StepId id);

 private:
  struct Whole {
    wire::StepHeader header;
    StepState state;
    bool is_digesting = false;
    bool is_spent = false;  ///< Only comparisons that are under way still need it.
  };
  using Entry = std::map<Step, Whole>::iterator;

  void digest(Whole& whole);
  void spend(Entry entry);
  void erase_oldest_digests();

  std::uint64_t variable_;
  Mailbox& mail_;
  JournalChanges& changes_;
  std::map<Step, Whole> whole_;
  std::map<Step, std::string> digests_;  ///< As they are stored, which is compact.
};

}  // namespace hetstage::server
