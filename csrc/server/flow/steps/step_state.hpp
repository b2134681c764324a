#pragma once

#include <memory>

#include "geometry/box_overlay.hpp"
#include "server/core/ids.hpp"
#include "server/core/labels.hpp"
#include "server/flow/steps/put_table.hpp"
#include "server/flow/steps/step_attrs.hpp"

namespace hetstage::server {

/// The elements of an incomplete step that readers have been given.
class GivenParts {
 public:
  void add(const Hyperslab& part);
  const std::vector<Hyperslab>& all() const { return parts_; }
  std::vector<Hyperslab> within(const Box& box) const;

 private:
  std::vector<Hyperslab> parts_;
  BoxOverlay dense_;
  std::vector<Hyperslab> strided_;
};

/// Keeps a step's blocks after the step is freed, for snapshots of flushed files. Not journaled.
struct RetainedStep {
  StepId id = 0;
  wire::StepHeader header;
  bool is_freed = false;
};

/// What the steps of all variables share: their heap count, and the store for large attrs.
struct StepStorage {
  AttrStore& attrs;
  std::int64_t heap_bytes = 0;
  std::map<StepId, std::shared_ptr<RetainedStep>> retained;  ///< Of the steps that exist,
  std::vector<std::shared_ptr<RetainedStep>> lingering;      ///< and of those that have been freed.
};

/// What is known of one step, from the first put that asks to be admitted.
struct StepState {
  /// What readers have been given of the complete step, which no put may then change.
  enum class Given : std::uint8_t { nothing, attrs, all };

  StepId id = 0;
  wire::ElementType type;
  std::optional<Dims> shape;  ///< As its writers gave it.
  Dims reach;                 ///< The far corner of its blocks.
  StepAttrs attrs;
  bool has_blocks = false;
  bool has_elements = false;
  bool complete = false;
  std::vector<std::uint32_t> writers;  ///< The numbers of the tasks that have asked to put it.
  bool cut_short = false;              ///< Its writer failed before closing it.
  bool was_pinned = false;
  bool transactional = false;  ///< Put in a `stage.step`, so it is complete only when closed.
  Given given = Given::nothing;
  /// The numbers of the reader tasks that have got it or are counted as missing it. Sorted.
  std::vector<std::uint32_t> accounted;
  std::string put_as;     ///< After a rename: the name under which its blocks are indexed.
  bool is_local = false;  ///< It has local blocks, and so a `table`.
  HETSTAGE_FIELDS(id, type, shape, reach, attrs, has_blocks, has_elements, complete, writers,
                  cut_short, was_pinned, transactional, given, accounted, put_as, is_local)

  // Not stored:
  MemoryCharge charge;
  std::shared_ptr<GivenParts> given_parts;
  std::shared_ptr<PutTable> table;  ///< Its entries have records of their own.
  std::uint64_t revision = 0;       ///< Of its list of puts; 0 until a reader asks for that.
  Labels labels;
  std::int64_t covered = 0;  ///< Elements that its blocks cover.
  /// Includes the puts of open transactions, and `discards`.
  int open_puts = 0;
  int open_gets = 0;    ///< Pins by gets, clients and comparisons. Only a delete frees it then.
  int client_pins = 0;  ///< Those of `open_gets` that come from PinStep.
  int discards = 0;     ///< Outstanding answers to DiscardBlocks.
  int rewinds = 0;      ///< How often blocks have been discarded.
  int publishing = 0;   ///< Puts of committed transactions that are not indexed yet.
  bool admitted = false;
  bool is_awaited = false;  ///< A get waits for one of its open puts.

  /// Unknown for a step that was put with no shape, until that is complete.
  std::optional<Dims> final_shape() const { return shape || !complete ? shape : reach; }
  bool is_covered() const { return discards == 0 && (!shape || covered == product(*shape)); }
  /// Whether it is complete only once every writer rank has closed it.
  bool needs_closing() const { return !shape || transactional; }
  bool has_given_elements() const { return given == Given::all || given_parts; }
  /// Notes that a reader has been given these elements.
  void give(const Hyperslab& part);
  /// The elements in `box` that readers have been given.
  std::vector<Hyperslab> given_within(const Box& box) const;
  /// With its entry in a map.
  std::int64_t heap_bytes() const;
  /// Adds a task to `accounted`. Returns false if it was there already.
  bool account(std::uint32_t reader);
};

/// Throws Error if the put contradicts the step's other blocks.
void check_agreement(const StepState& state, const wire::StepHeader& header, const Box& box);

/// The larger of the two on each axis.
Dims farther(Dims a, const Dims& b);

}  // namespace hetstage::server
