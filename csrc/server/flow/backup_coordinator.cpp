#include "server/flow/backup_coordinator.hpp"

#include <set>

namespace hetstage::server {
namespace {

constexpr std::size_t most_blocks_named = 20;

std::string list_damage(const std::vector<DamagedBlock>& damaged) {
  std::string list;
  for (std::size_t next = 0; next < std::min(damaged.size(), most_blocks_named); ++next) {
    list += damaged[next].description + ".\n";
  }
  if (damaged.size() <= most_blocks_named) return list;
  return text(list, "So are ", damaged.size() - most_blocks_named, " more blocks.\n");
}

void leave_out(Manifest& manifest, const std::vector<DamagedBlock>& damaged) {
  std::set<std::string> keys;
  for (const DamagedBlock& block : damaged) keys.insert(key_of('s', block.step_id));
  std::erase_if(manifest.catalog, [&](const auto& entry) { return keys.contains(entry.key); });
  std::erase_if(manifest.blocks, [&](const PackedBlock& one) {
    return keys.contains(key_of('s', one.block.step_id));
  });
}

}  // namespace

void BackupCoordinator::handle(const From<wire::Save>& request) {
  if (!config_.is_persistent()) {
    throw Error(ErrorCode::invalid, "the service is a private one. Use `hetstage serve`.");
  }
  queue_.emplace_back(request.key, request.body);
  if (!job_) begin();
}

void BackupCoordinator::begin() {
  job_ = std::make_shared<Job>(queue_.front().first, queue_.front().second);
  queue_.pop_front();
  if (job_->save.folder.empty()) {
    return workers_.submit(
        WorkKind::backup, [job = job_] { std::filesystem::remove(job->save.marker); },
        [this](const Workers::Outcome& failure) { end(failure); });
  }
  workers_.submit(
      WorkKind::backup, [job = job_] { job->lock = claim_backup(job->save.folder); },
      [this](const Workers::Outcome& failure) {
        if (!failure.empty()) return end(failure);
        job_->stores_left = mail_.group.stores.size();
        for (const NodeId node : mail_.group.stores) mail_.send(node, PinBlocks{});
      });
}

void BackupCoordinator::handle(const BlocksPinned&) {
  if (--job_->stores_left > 0) return;
  WriteBackup message{job_->save.folder};
  std::tie(job_->manifest.catalog, message.cut) = flow_.snapshot();
  job_->stores_left = job_->manifest.stores = mail_.group.stores.size();
  for (const NodeId node : mail_.group.stores) mail_.send(node, message);
}

void BackupCoordinator::handle(BackupWritten& packed) {
  job_->packed.push_back(std::move(packed.blocks));
  job_->saved.new_bytes += packed.new_bytes;
  if (job_->failure.empty()) job_->failure = packed.failure;
  std::ranges::move(packed.damaged, std::back_inserter(job_->damaged));
  if (--job_->stores_left > 0) return;
  workers_.submit(
      WorkKind::backup, [job = job_] { job->commit(); },
      [this](const Workers::Outcome&) { end(job_->failure); });
}

void BackupCoordinator::Job::commit() {
  try {
    if (!failure.empty()) throw std::runtime_error(failure);
    if (is_refused()) throw std::runtime_error(list_damage(damaged));
    for (const auto& bytes : packed) {
      for (auto& one : loaded<std::vector<PackedBlock>>(bytes)) {
        saved.bytes += manifest.blocks.emplace_back(std::move(one)).block.size_bytes();
      }
    }
    saved.blocks = std::ssize(manifest.blocks);
    if (!damaged.empty()) leave_out(manifest, damaged);
    write_manifest(save.folder, manifest);
    if (!save.marker.empty()) std::filesystem::remove(save.marker);
  } catch (const std::exception& error) {
    failure = error.what();
  }
  // If this throws, it only leaves space for the next backup to free.
  if (!failure.empty()) {
    const bool has_one = std::filesystem::exists(std::filesystem::path(save.folder) / "manifest");
    manifest = has_one ? read_manifest(save.folder) : Manifest{};
  }
  sweep_packs(save.folder, manifest);
}

void BackupCoordinator::end(const std::string& failure) {
  job_->lock = {};
  if (failure.empty() && is_last()) return mail_.runtime.stop();
  if (failure.empty()) {
    mail_.answer(job_->key, job_->saved);
  } else if (job_->is_refused()) {
    mail_.fail(
        job_->key, ErrorCode::missing,
        text(list_damage(job_->damaged), "The service goes on, and what was saved before is ",
             "whole. Put those blocks again, delete their steps, or leave them out with ",
             "`hetstage stop --salvage`."));
  } else {
    mail_.fail(job_->key, ErrorCode::full,
               text("cannot write to ", job_->save.folder, " (", failure, "). The service goes on ",
                    "with all its data, and what was saved there before is whole. Make room or ",
                    "mend the cause, and try again."));
  }
  job_.reset();
  if (!queue_.empty()) begin();
}

}  // namespace hetstage::server
