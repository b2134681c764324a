#pragma once

#include "server/digest.hpp"

namespace hetstage::server {

/// The attrs that a step's puts have given, each a JSON object. Later ones add and replace keys.
struct StepAttrs : std::vector<std::string> {
  void add(const std::string& object) {
    if (object.empty()) return;
    std::erase(*this, object);
    push_back(object);
  }

  /// Oldest first.
  std::vector<std::string> objects() const { return *this; }
  std::vector<Digest> digests() const { return digest_attrs(*this); }
};

}  // namespace hetstage::server
