#include "server/store/backup_writer.hpp"

namespace hetstage::server {
namespace {

constexpr std::int64_t batch_bytes = 256 << 20;

}  // namespace

struct BackupWriter::Job {
  // The loop's:
  std::deque<BlockPtr> blocks;

  // The worker's:
  std::filesystem::path folder;
  std::uint32_t store = 0;
  Packs packs{folder};
  std::optional<std::map<std::pair<std::uint64_t, BlockId>, PackedBlock>> known;
  std::vector<PackedBlock> packed;
  BackupWritten result;
  std::string buffer;

  void pack(const Block& block, const Space& space) {
    if (!known) read_known();
    PackedBlock one{loaded<BlockRecord>(*block.record)};
    const auto old = known->find({one.block.origin, one.block.id});
    if (old != known->end() && packs.read(old->second, nullptr).empty()) {
      one = old->second;
    } else {
      try {
        packs.append(one, [&](std::int64_t offset) { return read(space, offset); });
      } catch (const SpillDamage& damage) {
        result.damaged.push_back(
            {block.step_id, text(describe(one.block), " is damaged: ", damage.what())});
        return;
      }
      result.new_bytes += space.size_bytes();
    }
    packed.emplace_back(std::move(one)).store = store;
  }

  std::string_view read(const Space& space, std::int64_t offset) {
    if (space.on_disk()) return space.read(offset, buffer);
    return {reinterpret_cast<const char*>(space.extent.data()) + offset,
            std::size_t(space.size_bytes() - offset)};
  }

  void read_known() {
    known.emplace();
    try {
      for (auto& old : read_manifest(folder).blocks)
        (*known)[{old.block.origin, old.block.id}] = old;
    } catch (const std::runtime_error&) {  // There is no earlier backup, or it is unreadable.
    }
  }
};

void BackupWriter::handle(const PinBlocks&) {
  store_.begin_pinning();
  context_.mail.to_flow(BlocksPinned{});
}

void BackupWriter::handle(const WriteBackup& message) {
  const Group& group = context_.mail.group;
  auto blocks = store_.end_pinning();
  std::erase_if(blocks, [&](const BlockPtr& block) {
    return block->id > message.cut.last_block ||
           std::ranges::binary_search(message.cut.withheld, block->id) ||
           !std::ranges::binary_search(message.cut.steps, block->step_id);
  });
  const std::uint32_t store = std::ranges::find(group.stores, group.self) - group.stores.begin();
  write_next_batch(std::make_shared<Job>(std::move(blocks), message.folder, store));
}

void BackupWriter::write_next_batch(const std::shared_ptr<Job>& job) {
  std::vector<std::pair<BlockPtr, SpacePtr>> batch;
  for (std::int64_t bytes = 0; bytes < batch_bytes && !job->blocks.empty();
       job->blocks.pop_front()) {
    bytes +=
        batch.emplace_back(job->blocks.front(), job->blocks.front()->space).second->size_bytes();
  }
  const bool is_last = job->blocks.empty();
  const auto work = [job, batch = std::move(batch), is_last] {
    for (const auto& [block, space] : batch) job->pack(*block, *space);
    if (!is_last) return;
    job->packs.sync();
    job->result.blocks = stored(job->packed);
  };
  context_.workers.submit(WorkKind::backup, work,
                          [this, job, is_last](const Workers::Outcome& failure) {
                            if (failure.empty() && !is_last) return write_next_batch(job);
                            job->result.failure = failure;
                            context_.mail.to_flow(std::move(job->result));
                          });
}

}  // namespace hetstage::server
