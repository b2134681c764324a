#pragma once

#include <list>

#include "server/core/containers.hpp"

namespace hetstage::server {

/// Open requests, grouped by what they wait for, so that an event tests each group once, however
/// many ranks wait. No queue is empty, and each is in order of arrival.
template <class Key>
class WaitQueues {
 public:
  using Waiters = std::list<RequestKey, RecyclingAllocator<RequestKey>>;
  using Map =
      std::map<Key, Waiters, std::less<>, RecyclingAllocator<std::pair<const Key, Waiters>>>;

  /// A request's place in a queue, if it has one. It must not outlive the queues.
  class Membership {
   public:
    Membership() = default;
    Membership(const Membership&) = delete;
    ~Membership() { leave(); }

    void take(WaitQueues& queues, const Key& key, RequestKey request) {
      if (map_ && waiters_->first == key) return;
      leave();
      map_ = &queues.map_;
      waiters_ = map_->try_emplace(key).first;
      member_ = waiters_->second.insert(waiters_->second.end(), request);
    }
    void leave() {
      if (!map_) return;
      waiters_->second.erase(member_);
      if (waiters_->second.empty()) map_->erase(waiters_);
      map_ = nullptr;
    }

   private:
    Map* map_ = nullptr;
    typename Map::iterator waiters_;
    typename Waiters::iterator member_;
  };

  auto begin() const { return map_.begin(); }
  auto end() const { return map_.end(); }
  auto lower_bound(const Key& key) const { return map_.lower_bound(key); }

 private:
  Map map_;
};

}  // namespace hetstage::server
