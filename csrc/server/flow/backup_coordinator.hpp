#pragma once

#include "server/core/workers.hpp"
#include "server/durable/backup.hpp"
#include "server/flow/flow_control.hpp"

namespace hetstage::server {

/// Runs on flow control's server: has the stores write a backup, and commits it with its manifest.
class BackupCoordinator {
 public:
  BackupCoordinator(const Config& config, Mailbox& mail, Workers& workers, FlowControl& flow)
      : config_(config), mail_(mail), workers_(workers), flow_(flow) {}

  void handle(const From<wire::Save>& request);
  void handle(const BlocksPinned&);
  void handle(BackupWritten& packed);

  /// Whether this is the final backup of a stop, during which flow control handles no messages.
  bool is_last() const { return job_ && !job_->save.marker.empty(); }

 private:
  struct Job {
    RequestKey key;
    wire::Save save;
    Descriptor lock;
    std::size_t stores_left = 0;
    Manifest manifest;
    std::vector<std::string> packed;
    wire::Saved saved;
    std::string failure;
    std::vector<DamagedBlock> damaged;

    /// Whether damage keeps the backup from being made.
    bool is_refused() const { return !damaged.empty() && !save.salvage; }
    void commit();
  };

  void begin();
  void end(const std::string& failure);

  const Config& config_;
  Mailbox& mail_;
  Workers& workers_;
  FlowControl& flow_;
  std::shared_ptr<Job> job_;
  std::deque<std::pair<RequestKey, wire::Save>> queue_;
};

}  // namespace hetstage::server
