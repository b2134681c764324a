#pragma once

#include "server/flow/steps/step_watermark.hpp"
#include "server/routes/mirror_log.hpp"

namespace hetstage::server {

/// Joins one server's arena to those of the route's other servers. To its writers it stands for all
/// readers, and to its readers for all writers elsewhere.
///
/// Elements go straight to the servers that need them. Marks go to the hub, which passes on their
/// minimum whenever that moves. So a server's work grows with its own ranks, and the hub's also
/// with the number of servers.
class RouteRelay {
 public:
  RouteRelay(const LocalRoute& route, Mailbox& mail, wire::Stats& stats);

  /// Whether the logs have all steps that were complete at the start.
  bool has_staged_steps() const;
  /// Whether the mirrors have them too, as they must before a reader comes.
  bool is_ready() const;

  /// Passes on what the ranks have done, and has them signal what they do next. Returns false if a
  /// log has been damaged.
  [[nodiscard]] bool follow();

  void receive(const routing::MarksReported& report);
  void receive(const routing::MarksAgreed& agreed);
  void receive(NodeId from, const routing::StepsSent& steps);

 private:
  struct MarkState {
    enum class Kind : std::uint8_t { put, released, taken };

    Kind kind = Kind::put;
    std::uint32_t variable = 0;
    std::uint32_t queue = 0;
    Step reported = before_all_steps;
    StepWatermark servers;  ///< On the hub.
  };

  /// How many steps all writers here have put. With `watches`, the slowest will signal its next.
  std::int64_t count_sealed(std::uint32_t variable, bool watches) const;
  bool has_step(std::uint32_t variable, std::int64_t index) const;
  bool follow_writers(std::uint32_t mark);
  void follow_readers(std::uint32_t mark);
  void report(std::uint32_t mark, Step step);
  void send_steps(NodeId peer, std::string& bytes);

  const LocalRoute& route_;
  Mailbox& mail_;
  wire::Stats& stats_;
  std::vector<MarkState> marks_;
  std::vector<std::optional<MirrorLog>> mirrors_;  ///< For each variable.

  // Of one `follow`.
  std::map<NodeId, std::string> unsent_;
  std::vector<routing::Mark> unreported_;
};

}  // namespace hetstage::server
