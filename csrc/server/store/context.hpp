#pragma once

#include "server/mailbox.hpp"
#include "server/store/inventory.hpp"
#include "server/workers.hpp"

namespace hetstage::server {

/// What all parts of the store work with.
struct Context {
  const Config& config;
  Mailbox& mail;
  Memory& memory;
  Workers& workers;
  Inventory& inventory;

  /// Gives the space its memory or disk, on a worker if that is slow, and then calls `done`.
  void back(const SpacePtr& space, std::function<void(const Workers::Outcome&)> done) const {
    if (Memory::is_quick_to_back(*space)) {
      try {
        space->back();
        return done({});
      } catch (const std::system_error& error) {
        return done(error.what());
      }
    }
    workers.submit(Lane::io, [space] { space->back(); }, std::move(done));
  }
};

}  // namespace hetstage::server
