#include "server/transfer/prefetcher.hpp"

namespace hetstage::server {

void Prefetcher::note(const Query& query, const Access& access, const Arrangement& wanted) {
  if (readers_.size() > max_variables) readers_.clear();
  Reader& reader = readers_[access.variable][query.key.session];
  reader.task = access.task;
  ReadHistory::Read read{query.region.windows, wanted, access.policy, query.header.type};
  if (read.windows.size() == 1 && read.windows[0] == hyperslab_of(Box::whole(query.shape))) {
    read.windows.clear();
  }
  reader.history.note(query.step_id, std::move(read));
}

void Prefetcher::handle(const BlockAnnounced& notice) {
  const auto readers = readers_.find(notice.variable);
  if (readers == readers_.end()) {
    return context_.mail.send(notice.block.home,
                              StopAnnouncing{notice.variable, context_.mail.group.self});
  }
  for (auto& [session, reader] : readers->second) {
    if (std::ranges::count(notice.not_for, reader.task) > 0) continue;
    for (const ReadHistory::Read* read : reader.history.guesses(notice.step_id)) {
      if (prefetch(notice, reader.task, *read) && reader.history.note_prefetch(notice.step_id)) {
        variable_of_.try_emplace(notice.step_id, notice.variable);
      }
    }
  }
}

bool Prefetcher::prefetch(const BlockAnnounced& notice, const std::string& task,
                          const ReadHistory::Read& read) {
  const BlockRef& block = notice.block;
  if (read.type != notice.type || read.wanted.order.size() != block.box.ndim()) return false;
  const Access access{notice.variable, task, notice.step_id, read.policy};
  const auto fetch = [&](const Hyperslab& window) {
    const auto part = window.within(block.box);
    if (!part || !has_room(part->volume() * read.type.size_bytes)) return false;
    importer_.prefetch(access, {block, *part}, read.wanted, read.type.size_bytes);
    return true;
  };
  return read.windows.empty() ? fetch(hyperslab_of(block.box))
                              : std::ranges::count_if(read.windows, fetch) > 0;
}

bool Prefetcher::has_room(std::int64_t bytes) const {
  // A quarter stays free, or the next put or get would evict what has just come.
  const auto margin_bytes = context_.config.memory_bytes / 4;
  return !allocator_.has_waiting_puts() && context_.memory.shortfall(bytes + margin_bytes) <= 0;
}

void Prefetcher::handle(const AnnouncedStepFreed& notice) {
  const auto variable = variable_of_.extract(notice.step_id);
  const auto readers = variable ? readers_.find(variable.mapped()) : readers_.end();
  if (readers == readers_.end()) return;
  for (auto& [session, reader] : readers->second) reader.history.note_freed(notice.step_id);
}

void Prefetcher::handle(const Disconnected& notice) {
  for (auto next = readers_.begin(); next != readers_.end();) {
    next->second.erase(notice.session);
    next = next->second.empty() ? readers_.erase(next) : std::next(next);
  }
}

}  // namespace hetstage::server
