#include "server/store/store_recovery.hpp"

#include <queue>

namespace hetstage::server {
namespace {

/// Messages are large, so blocks are indexed in batches.
constexpr std::size_t max_receipts_awaited = 1024;

void check_record(const BlockRecord& block) {
  try {
    check_block(block.header, block.box, block.order);
  } catch (const Error&) {
    throw_inconsistent();
  }
}

}  // namespace

StoreRecovery::StoreRecovery(const StoreContext& context, BlockStore& store)
    : context_(context), store_(store), cells_(context.mail.group) {
  if (!context.config.is_persistent()) return;
  inherit();
  if (!context.config.restore_folder.empty()) restore();
  std::ranges::sort(items_, {}, &Item::id);
  if (std::ranges::adjacent_find(items_, {}, &Item::id) != items_.end()) throw_inconsistent();
}

void StoreRecovery::inherit() {
  for (auto& [record, place, on_disk, checksums] : context_.journal.entries()) {
    const auto block = loaded<BlockRecord>(record);
    check_record(block);
    const bool is_unchecked = on_disk && checksums.empty();  // As in version 1.
    if (on_disk && !is_unchecked && checksums.size() != checksum_count(block.size_bytes())) {
      throw_inconsistent();
    }
    SpacePtr space;
    try {
      space = context_.memory.inherit(place, on_disk, block.size_bytes());
      if (on_disk) space->set_checksums(is_unchecked ? space->compute_checksums() : checksums);
      // Otherwise damage is found when it is read, and a start does not wait for the whole disk.
      if (on_disk && context_.config.salvage) space->check(0, space->size_bytes());
    } catch (const std::runtime_error& error) {
      if (space) lost_spaces_.push_back(std::move(space));
      lose(block, error.what());
      continue;
    }
    if (is_unchecked) context_.journal.enter(block.id, record, *space);
    items_.push_back({block.id, std::move(record), std::move(space)});
  }
  context_.memory.drop_the_rest();
}

void StoreRecovery::restore() {
  const auto& folder = context_.config.restore_folder;
  const Group& group = context_.mail.group;
  const std::size_t own = std::ranges::find(group.stores, group.self) - group.stores.begin();
  const Manifest manifest = read_manifest(folder);
  // With another number of stores, each block goes to the one that has least so far.
  using Load = std::pair<std::int64_t, std::size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  while (loads.size() < group.stores.size()) loads.emplace(0, loads.size());
  Packs packs(folder);
  for (const PackedBlock& packed : manifest.blocks) {
    check_record(packed.block);
    const auto [bytes, emptiest] = loads.top();
    loads.pop();
    loads.emplace(bytes + packed.block.size_bytes(), emptiest);
    if (own != (manifest.stores == group.stores.size() ? packed.store : emptiest)) continue;
    Item item{packed.block.id, stored(packed.block), allocate(packed.block)};
    if (const auto fault = packs.read(packed, item.space->extent.data()); !fault.empty()) {
      lose(packed.block, fault);
      continue;
    }
    if (item.space->on_disk()) item.space->set_checksums(item.space->compute_checksums());
    context_.journal.enter(item.id, item.record, *item.space);
    items_.push_back(std::move(item));
  }
}

SpacePtr StoreRecovery::allocate(const BlockRecord& block) {
  MemoryBudget& memory = context_.memory;
  const auto bytes = block.size_bytes();
  const bool fits_in_memory = memory.shortfall(bytes) <= 0;
  const auto remedy = ". Raise --memory, give --spill room, or start more servers.";
  if (!fits_in_memory && memory.disk_room() < bytes) {
    throw Error(ErrorCode::full, text("there is no room for ", describe(block), remedy));
  }
  const SpacePtr space = memory.take(bytes, fits_in_memory ? Use::block : Use::spill);
  try {
    space->back();
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::full,
                text("there is no room for ", describe(block), " (", error.what(), ")", remedy));
  }
  return space;
}

void StoreRecovery::lose(const BlockRecord& block, const std::string& cause) {
  if (!context_.config.salvage) {
    throw Error(ErrorCode::unavailable,
                text(describe(block), " is damaged: ", cause, ". ", salvage_remedy));
  }
  totals_[block.step_id].add({.damage = cause});
  lost_.emplace(block.step_id, block.id);
  last_block_ = std::max(last_block_, block.id);
}

void StoreRecovery::handle(const RecoverBlocks& call) {
  steps_ = call.steps;
  withheld_ = call.withheld;
  for (const auto& [step_id, id] : std::multimap(lost_)) {
    if (!std::ranges::binary_search(steps_, step_id)) handle(FreeStep{step_id});
  }
  index_next_batch();
}

void StoreRecovery::handle(const BlockInserted& receipt) {
  if (receipt.key.session != own_session(context_.mail.group.self)) return;
  totals_[receipt.key.request].new_elements += receipt.new_elements;
  if (--receipts_left_ == 0) index_next_batch();
}

// Damaged blocks are erased only with their step, or another crash could hide the loss.
void StoreRecovery::handle(const FreeStep& message) {
  while (const auto entry = lost_.extract(message.step_id)) context_.journal.erase(entry.mapped());
  if (lost_.empty()) lost_spaces_.clear();
}

void StoreRecovery::index_next_batch() {
  Mailbox& mail = context_.mail;
  for (; !items_.empty() && receipts_left_ < max_receipts_awaited; items_.pop_front()) {
    auto& [id, bytes, space] = items_.front();
    last_block_ = std::max(last_block_, id);
    const auto record = loaded<BlockRecord>(bytes);
    if (!std::ranges::binary_search(steps_, record.step_id)) {
      context_.journal.erase(id);
      continue;
    }
    const auto& type = record.header.type;
    store_.add(store_.make_block(id, record.step_id, type, record.box, record.order,
                                 std::move(space), std::move(bytes)));
    if (std::ranges::binary_search(withheld_, id)) continue;
    BlockTotals totals{.type = type, .shape = record.header.shape, .reach = record.box.hi};
    if (!record.attrs.empty()) totals.attrs = {record.attrs};
    totals_[record.step_id].add(std::move(totals));
    const BlockRef ref{id, mail.group.self, record.box, record.order};
    for (const auto& [owner, cell] : cells_.meeting(record.header, record.box)) {
      mail.send(owner, InsertBlock{{own_session(mail.group.self), record.step_id},
                                   record.step_id,
                                   ref,
                                   intersection(record.box, cell),
                                   record.writer,
                                   record.rank});
      ++receipts_left_;
    }
  }
  if (receipts_left_ > 0) return;
  BlocksRecovered report{.last_block = last_block_};
  for (auto& [step_id, totals] : std::exchange(totals_, {})) {
    report.totals_by_step.emplace_back(std::move(totals)).step_id = step_id;
  }
  steps_ = {};
  mail.to_flow(std::move(report));
}

}  // namespace hetstage::server
