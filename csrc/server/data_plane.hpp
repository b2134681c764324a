#pragma once

#include "server/store/attr_store.hpp"
#include "server/store/digester.hpp"
#include "server/transfer/exporter.hpp"
#include "server/gateway/put_handler.hpp"
#include "server/gateway/get_handler.hpp"
#include "server/store/backup_writer.hpp"
#include "server/store/store_recovery.hpp"

namespace hetstage::server {

/// The bytes on this server: their memory, their replicas, and the ways in and out.
struct Store {
  Store(const Config& config, Mailbox& mail)
      : memory(config),
        attrs(config, memory, workers),
        workers(config.threads, config.schedule_job),
        inventory(config),
        context{config, mail, memory, workers, inventory, forms} {}

  /// A worker may be in any of the members.
  ~Store() { workers.stop(); }

  /// Lets waiting requests go on.
  void settle() {
    // These two first, or a put could evict a replica that a get has waited for.
    outlet.settle();
    exporter.settle();
    digester.settle();
    shelf.evict_for(0);
    attrs.spill_overhang();
    // Puts to other servers leave records here too.
    if (others_bytes_ > std::exchange(settled_bytes_, others_bytes_) && memory.is_crowded()) {
      shelf.spill_for(0);
    }
    intake.rooms.settle();
    for (const pool::Extent& extent : memory.take_discarded()) {
      workers.submit(
          Lane::io, [extent] { extent.segment->discard(extent.offset, extent.size_bytes); },
          [this, extent](const Workers::Outcome&) { memory.recycle(extent); });
    }
  }

  /// Takes the server's other parts to have so much metadata now.
  void count_metadata(std::int64_t others_bytes) {
    others_bytes_ = others_bytes;
    memory.set_metadata(others_bytes + attrs.metadata_bytes() + shelf.metadata_bytes() +
                        inventory.metadata_bytes());
  }

  /// Recounts all that is counted by hand. Does nothing unless `checks_invariants`.
  void check_invariants() const {
    if (!checks_invariants) return;
    memory.check_invariants();
    attrs.check_invariants();
    inventory.check_invariants();
    shelf.check_invariants();
    leases.check_invariants();
    intake.rooms.check_invariants();
  }

  /// Those that handle messages.
  auto parts() {
    return std::tie(gate, intake, intake.rooms, intake.registrar, outlet, importer, exporter,
                    reorganizer, plugins.cache, shelf, leases, restocker, packer, digester);
  }

  Memory memory;
  Interner<BlockForm> forms;
  AttrStore attrs;
  Workers workers;
  Inventory inventory;
  const Context context;
  Shelf shelf{context};
  Restocker restocker{context, shelf};
  Packer packer{context, shelf};
  Leases leases{context};
  Freight freight{context};
  Reorganizer reorganizer{context, shelf};
  PluginPolicy plugins{context, shelf};
  Gate gate{context, shelf, leases, freight};
  Intake intake{context, shelf, leases, freight, reorganizer};
  Digester digester{context, shelf, intake};
  Importer importer{context, shelf, freight};
  Exporter exporter{context, shelf, freight, reorganizer, intake};
  Outlet outlet{context, shelf, leases, intake, importer, reorganizer, plugins};

 private:
  std::int64_t others_bytes_ = 0;
  std::int64_t settled_bytes_ = 0;  ///< What `others_bytes_` was at the last `settle`.
};

}  // namespace hetstage::server
