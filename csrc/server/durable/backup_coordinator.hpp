#pragma once

#include "server/durable/backup.hpp"
#include "server/flow/flow_control.hpp"
#include "server/core/workers.hpp"

namespace hetstage::server {

/// Beside flow control: has the stores write a backup, and then commits it with its manifest.
class Keeper {
 public:
  Keeper(const Config& config, Mailbox& mail, Workers& workers, Flow& flow)
      : config_(config), mail_(mail), workers_(workers), flow_(flow) {}

  void handle(const From<wire::Save>& request);
  void handle(const Pinned&);
  void handle(Packed& packed);

  /// Whether flow control must stand still, as the service is to stop with this backup.
  bool is_last() const { return job_ && !job_->save.marker.empty(); }

 private:
  struct Job {
    Ticket ticket;
    wire::Save save;
    Descriptor lock;
    std::size_t stores_left = 0;
    Manifest manifest;
    std::vector<std::string> packed;
    wire::Saved saved;
    std::string failure;
    std::vector<Damaged> damaged;

    /// Whether damage keeps the backup from being made.
    bool is_refused() const { return !damaged.empty() && !save.salvage; }
    void commit();
  };

  void begin();
  void end(const std::string& failure);

  const Config& config_;
  Mailbox& mail_;
  Workers& workers_;
  Flow& flow_;
  std::shared_ptr<Job> job_;
  std::deque<std::pair<Ticket, wire::Save>> queue_;
};

}  // namespace hetstage::server
