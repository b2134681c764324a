#include "client/blocks/block_cache.hpp"

namespace hetstage::client {
namespace {

constexpr std::size_t max_kept_lists = 64;
constexpr std::size_t max_kept_batches = 64;
constexpr std::int64_t max_kept_bytes = 32 << 20;

}  // namespace

BlockCache::List BlockCache::list(const std::string& name, Step step) {
  const std::lock_guard lock(mutex_);
  for (const KeptList& kept : lists_) {
    if (kept.step == step && kept.name == name) return kept.list;
  }
  return {};
}

BlockCache::Batch BlockCache::batch(const BlockList& list, std::size_t put) {
  const std::lock_guard lock(mutex_);
  for (const KeptBatch& kept : batches_) {
    if (kept.revision == list.listed.revision && kept.put == put) return kept.batch;
  }
  return nullptr;
}

void BlockCache::keep(const std::string& name, Step step, List list) {
  const std::lock_guard lock(mutex_);
  is_empty_ = false;
  std::erase_if(lists_, [&](const auto& kept) { return kept.step == step && kept.name == name; });
  lists_.push_front({name, step, std::move(list)});
  if (lists_.size() > max_kept_lists) lists_.pop_back();
}

void BlockCache::keep(const BlockList& list, std::size_t put, Batch batch) {
  const std::lock_guard lock(mutex_);
  is_empty_ = false;
  const auto size_bytes = list.listed.puts[put].box.volume() * list.type.size_bytes;
  auto total_bytes = size_bytes;
  const auto first_dropped = std::ranges::find_if(batches_, [&](const KeptBatch& kept) {
    return (total_bytes += kept.size_bytes) > max_kept_bytes;
  });
  batches_.erase(first_dropped, batches_.end());
  batches_.push_front({list.listed.revision, put, std::move(batch), size_bytes});
  if (batches_.size() > max_kept_batches) batches_.pop_back();
}

void BlockCache::forget(const Batch& batch) {
  const std::lock_guard lock(mutex_);
  std::erase_if(batches_, [&](const KeptBatch& kept) { return kept.batch == batch; });
}

void BlockCache::clear() {
  if (is_empty_) return;
  const std::lock_guard lock(mutex_);
  is_empty_ = true;
  lists_.clear();
  batches_.clear();
}

}  // namespace hetstage::client
