#include "client/blocks/block_cache.hpp"

namespace hetstage::client {
namespace {

constexpr std::size_t max_kept_lists = 64;
constexpr std::size_t max_kept_batches = 64;

}  // namespace

BlockCache::Found BlockCache::list(const std::string& name, Step step) {
  const std::lock_guard lock(mutex_);
  for (const KeptList& kept : lists_) {
    if (kept.step == step && kept.name == name) return kept.found;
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
  lists_.push_front({name, step, {std::move(list), true}});
  if (lists_.size() > max_kept_lists) lists_.pop_back();
}

void BlockCache::keep(const BlockList& list, std::size_t put, Batch batch) {
  const std::lock_guard lock(mutex_);
  is_empty_ = false;
  batches_.push_front({list.listed.revision, put, std::move(batch)});
  if (batches_.size() > max_kept_batches) batches_.pop_back();
}

void BlockCache::expire() {
  if (is_empty_) return;
  const std::lock_guard lock(mutex_);
  for (KeptList& kept : lists_) kept.found.is_fresh = false;
}

void BlockCache::clear() {
  if (is_empty_) return;
  const std::lock_guard lock(mutex_);
  is_empty_ = true;
  lists_.clear();
  batches_.clear();
}

}  // namespace hetstage::client
