#include "server/store/digester.hpp"

#include "server/store/part_digests.hpp"

namespace hetstage::server {

void Digester::handle(const DigestStep& request) {
  const RequestKey key{digest_session(mail_.group.self), ++last_job_};
  Job& job = jobs_[key];
  job.query = {key, request.purpose.step_id, request.header, {}, {.windows = request.parts}};
  job.result.purpose = request.purpose;
  look_up(job);
}

void Digester::look_up(const Job& job) {
  mail_.post(job.query);
  mail_.post(FailQuery{job.query.key, {ErrorCode::missing, "a restart has discarded its block."}});
}

void Digester::handle(const QueryResult& found) {
  const auto entry = jobs_.find(found.key);
  if (entry == jobs_.end()) return;
  Job& job = entry->second;
  job.result.tiles.clear();
  job.is_stale = false;
  job.fragments_left = found.fragments.size();
  for (const auto& [block, part] : found.fragments) {
    mail_.send(block.home, DigestFragment{found.key, block.id, part});
  }
  if (found.fragments.empty()) finish(found.key);
}

void Digester::handle(const DigestFragment& request) {
  const BlockPtr block = store_.find(request.block);
  if (!block) return mail_.to_gateway(FragmentDigested{request.key});
  BlockPart part{request.part, block};
  if (!start(request, part)) waiting_.emplace_back(request, std::move(part));
}

void Digester::resume_waiting() {
  waiting_.remove_if([&](auto& entry) { return start(entry.first, entry.second); });
}

bool Digester::start(const DigestFragment& request, BlockPart& part) {
  bool is_here = false;
  if (!mail_.attempt(request.key, [&] { is_here = writer_.ensure_readable(part); })) return true;
  if (!is_here) return false;
  digest_parts(context_, {part}, [this, request](Digest digest) {
    mail_.to_gateway(FragmentDigested{request.key, DigestedTile{request.part, digest}});
  });
  return true;
}

void Digester::handle(const FragmentDigested& answer) {
  const auto entry = jobs_.find(answer.key);
  if (entry == jobs_.end()) return;
  Job& job = entry->second;
  if (answer.tile) job.result.tiles.push_back(*answer.tile);
  job.is_stale = job.is_stale || !answer.tile;
  if (--job.fragments_left == 0) job.is_stale ? look_up(job) : finish(answer.key);
}

void Digester::handle(const FreeStep& message) {
  for (const auto& [key, job] : jobs_) {
    if (job.query.step_id != message.step_id) continue;
    mail_.fail(key, ErrorCode::missing, "the step has been deleted meanwhile.");
  }
}

void Digester::finish(RequestKey key, std::optional<wire::Failure> failure) {
  const auto entry = jobs_.extract(key);
  if (!entry) return;
  entry.mapped().result.failure = std::move(failure);
  mail_.to_flow(std::move(entry.mapped().result));
}

}  // namespace hetstage::server
