#pragma once

#include <list>

#include "server/core/containers.hpp"

namespace hetstage::server {

/// Open requests, grouped by what they wait for. The ranks of a task mostly wait for the same, so
/// that one look does for thousands. No crowd is empty, and each is in the order of arrival.
template <class Key>
class Crowds {
 public:
  using Crowd = std::list<Ticket, Recycling<Ticket>>;
  using Map = std::map<Key, Crowd, std::less<>, Recycling<std::pair<const Key, Crowd>>>;

  /// A request's place in a crowd, if it has one. It must not outlive the crowds.
  class Seat {
   public:
    Seat() = default;
    Seat(const Seat&) = delete;
    ~Seat() { leave(); }

    void take(Crowds& crowds, const Key& key, Ticket ticket) {
      if (map_ && crowd_->first == key) return;
      leave();
      map_ = &crowds.map_;
      crowd_ = map_->try_emplace(key).first;
      member_ = crowd_->second.insert(crowd_->second.end(), ticket);
    }
    void leave() {
      if (!map_) return;
      crowd_->second.erase(member_);
      if (crowd_->second.empty()) map_->erase(crowd_);
      map_ = nullptr;
    }

   private:
    Map* map_ = nullptr;
    typename Map::iterator crowd_;
    typename Crowd::iterator member_;
  };

  auto begin() const { return map_.begin(); }
  auto end() const { return map_.end(); }
  auto lower_bound(const Key& key) const { return map_.lower_bound(key); }

 private:
  Map map_;
};

}  // namespace hetstage::server
