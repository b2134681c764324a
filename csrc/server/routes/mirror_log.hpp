#pragma once

#include "server/routes/local_route.hpp"

namespace hetstage::server {

/// The room that a cut has in each slot of a mirror.
std::int64_t mirrored_bytes(const routing::Cut& cut, const wire::ElementType& type);

/// Appends one step of a feed to a message. Returns how many bytes of elements that is, or nothing
/// if a log has been damaged.
std::optional<std::int64_t> export_step(const LocalRoute& route, std::uint32_t variable,
                                        const routing::Feed& feed, std::int64_t index,
                                        std::string& bytes);

/// The log in which a server puts what other servers send its readers of one variable. Each step
/// has an entry for each cut, and an empty one at the end. A step is published only when it is
/// complete everywhere, so the readers need no other server's watermarks.
///
/// No slot can still be in use when its next step comes, as the writers have no more slots.
class MirrorLog {
 public:
  MirrorLog(const LocalRoute& route, std::uint32_t variable);

  /// Takes the next step of that server's feed off the front of `bytes`.
  void import_step(NodeId from, std::string_view& bytes);
  void set_complete(Step step);
  bool has_published(Step step) const { return published_ >= pattern_.count_through(step); }

 private:
  struct Import {
    const routing::Feed& feed;
    std::int64_t first_entry = 0;  ///< These two are within a step.
    std::int64_t offset = 0;
    std::int64_t steps = 0;
  };

  route::Entry entry_of(std::int64_t index, std::int64_t number, std::int64_t offset) const;
  void write(route::Entry entry, const Box& box, const Dims& order);
  void publish();

  const wire::VariableRoute& variable_;
  const wire::StepPattern& pattern_;
  const route::Log log_;
  const Box no_box_;
  const Dims c_order_;
  std::map<NodeId, Import> imports_;
  std::int64_t complete_ = 0;  ///< These two count steps.
  std::int64_t published_ = 0;
  std::vector<std::int64_t> geometry_;
};

}  // namespace hetstage::server
