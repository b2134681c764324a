#include "storage/windows/registry.hpp"

#include <algorithm>
#include <map>
#include <mutex>

namespace hetstage::windows {
namespace {

struct Tables {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Region>> memory;
  std::map<Handle, std::map<const void*, std::shared_ptr<Region>>> attachments;
};

/// Never destroyed: programs free windows in their exit handlers.
Tables& tables() {
  static Tables& all = *new Tables;
  return all;
}

}  // namespace

void WindowTable::add(Window* window) {
  const std::lock_guard lock(tables().mutex);
  std::atomic<Entry*>& first = buckets_[bucket(window->handle())];
  Entry* entry = first;
  while (entry && entry->handle) entry = entry->next;
  if (!entry) first = entry = new Entry{first};
  entry->peers = window->peers().data();
  entry->shifted_count = window->is_shifted() ? window->peers().size() : 0;
  entry->window = window;
  entry->handle = window->handle();
}

void WindowTable::remove(Handle win) {
  const std::lock_guard lock(tables().mutex);
  for (Entry* entry = buckets_[bucket(win)]; entry; entry = entry->next) {
    if (entry->handle == win) entry->handle = 0;
  }
}

void add_memory(std::shared_ptr<Region> region) {
  const std::lock_guard lock(tables().mutex);
  tables().memory.emplace(region->base(), region);
}

std::shared_ptr<Region> remove_memory(const void* base) {
  const std::lock_guard lock(tables().mutex);
  auto node = tables().memory.extract(base);
  return node ? node.mapped() : nullptr;
}

std::shared_ptr<Region> memory_at(const void* address) {
  const std::lock_guard lock(tables().mutex);
  const auto after = tables().memory.upper_bound(address);
  if (after == tables().memory.begin()) return nullptr;
  const std::shared_ptr<Region>& region = std::prev(after)->second;
  return address < region->base() + std::max<Aint>(region->part().size, 1) ? region : nullptr;
}

Regions all_memory() {
  const std::lock_guard lock(tables().mutex);
  Regions regions;
  for (const auto& [base, region] : tables().memory) regions.push_back(region);
  return regions;
}

void attach(Handle win, const void* address, std::shared_ptr<Region> region) {
  const std::lock_guard lock(tables().mutex);
  region->is_exposed = true;
  tables().attachments[win][address] = std::move(region);
}

Regions detach(Handle win, const void* address) {
  const std::lock_guard lock(tables().mutex);
  Regions regions;
  const auto found = tables().attachments.find(win);
  if (found == tables().attachments.end()) return regions;
  auto& pieces = found->second;
  const auto [first, last] =
      address ? pieces.equal_range(address) : std::pair(pieces.begin(), pieces.end());
  for (auto piece = first; piece != last; ++piece) regions.push_back(piece->second);
  pieces.erase(first, last);
  if (pieces.empty()) tables().attachments.erase(found);
  return regions;
}

Regions attached(Handle win) {
  const std::lock_guard lock(tables().mutex);
  Regions regions;
  if (const auto found = tables().attachments.find(win); found != tables().attachments.end()) {
    for (const auto& [address, region] : found->second) {
      if (regions.empty() || regions.back() != region) regions.push_back(region);
    }
  }
  return regions;
}

void forget(const std::shared_ptr<Region>& region) {
  const std::lock_guard lock(tables().mutex);
  const auto is_it = [&](const auto& entry) { return entry.second == region; };
  std::erase_if(tables().memory, is_it);
  for (auto& [win, pieces] : tables().attachments) std::erase_if(pieces, is_it);
}

}  // namespace hetstage::windows
