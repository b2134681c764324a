#include "server/store/digester.hpp"

#include "server/store/part_digests.hpp"

namespace hetstage::server {

void Digester::handle(const DigestStep& request) {
  const Ticket ticket{digest_session(mail_.group.self), ++last_job_};
  Job& job = jobs_[ticket];
  job.query = {ticket, request.purpose.step_id, request.header, {}, {.windows = request.parts}};
  job.result.purpose = request.purpose;
  look_up(job);
}

void Digester::look_up(const Job& job) {
  mail_.post(job.query);
  mail_.post(GiveUp{job.query.ticket, {ErrorCode::missing, "a restart has discarded its block."}});
}

void Digester::handle(const Found& found) {
  const auto entry = jobs_.find(found.ticket);
  if (entry == jobs_.end()) return;
  Job& job = entry->second;
  job.result.tiles.clear();
  job.is_stale = false;
  job.fragments_left = found.fragments.size();
  for (const auto& [block, part] : found.fragments) {
    mail_.send(block.home, DigestFragment{found.ticket, block.id, part});
  }
  if (found.fragments.empty()) finish(found.ticket);
}

void Digester::handle(const DigestFragment& request) {
  const BlockPtr block = shelf_.find(request.block);
  if (!block) return mail_.to_gateway(FragmentDigested{request.ticket});
  Part part{request.part, block};
  if (!start(request, part)) waiting_.emplace_back(request, std::move(part));
}

void Digester::settle() {
  waiting_.remove_if([&](auto& entry) { return start(entry.first, entry.second); });
}

bool Digester::start(const DigestFragment& request, Part& part) {
  bool is_here = false;
  if (!mail_.attempt(request.ticket, [&] { is_here = intake_.summon(part); })) return true;
  if (!is_here) return false;
  digest_parts(context_, {part}, [this, request](Digest digest) {
    mail_.to_gateway(FragmentDigested{request.ticket, DigestedTile{request.part, digest}});
  });
  return true;
}

void Digester::handle(const FragmentDigested& answer) {
  const auto entry = jobs_.find(answer.ticket);
  if (entry == jobs_.end()) return;
  Job& job = entry->second;
  if (answer.tile) job.result.tiles.push_back(*answer.tile);
  job.is_stale = job.is_stale || !answer.tile;
  if (--job.fragments_left == 0) job.is_stale ? look_up(job) : finish(answer.ticket);
}

void Digester::handle(const FreeStep& order) {
  for (const auto& [ticket, job] : jobs_) {
    if (job.query.step_id != order.step_id) continue;
    mail_.fail(ticket, ErrorCode::missing, "the step has been deleted meanwhile.");
  }
}

void Digester::finish(Ticket ticket, std::optional<wire::Failure> failure) {
  const auto entry = jobs_.extract(ticket);
  if (!entry) return;
  entry.mapped().result.failure = std::move(failure);
  mail_.to_flow(std::move(entry.mapped().result));
}

}  // namespace hetstage::server
