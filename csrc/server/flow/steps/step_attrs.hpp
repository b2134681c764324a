#pragma once

#include <forward_list>

#include "server/core/digest.hpp"
#include "server/store/attr_store.hpp"

namespace hetstage::server {

/// The attrs that a step's puts have given, each a JSON object. Later ones add and replace keys.
///
/// It is stored as the sequence that it is. An empty string stands for an object that the AttrStore
/// keeps, which it never does in a persistent service.
class StepAttrs : public std::vector<std::string> {
 public:
  void add(const std::string& object, AttrStore& store);

  /// Oldest first. Throws Error if one is damaged on disk.
  std::vector<std::string> objects() const;
  /// Empty if an object is damaged, so that any attr of a late put counts as a change.
  std::vector<Digest> digests() const;

  std::int64_t heap_bytes() const;

 private:
  std::forward_list<std::shared_ptr<const AttrStore::Text>> kept_;  ///< Newest first.
};

}  // namespace hetstage::server
