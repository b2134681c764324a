#pragma once

#include "server/gateway/get_handler.hpp"
#include "server/gateway/put_handler.hpp"
#include "server/store/attr_store.hpp"
#include "server/store/backup_writer.hpp"
#include "server/store/digester.hpp"
#include "server/store/store_recovery.hpp"
#include "server/transfer/exporter.hpp"

namespace hetstage::server {

/// All parts of a server that handle array data: gateway/, store/, convert/ and transfer/.
struct DataPlane {
  DataPlane(const Config& config, Mailbox& mail)
      : memory(config),
        attrs(config, memory, workers),
        workers(config.threads, config.schedule_job),
        journal(config),
        context{config, mail, memory, workers, journal, block_metadata} {}

  /// A worker may be using any of the members.
  ~DataPlane() { workers.stop(); }

  /// Lets waiting requests go on.
  void resume_waiting() {
    // Readers first, or a put could evict a replica that a get has waited for.
    get_handler.resume_waiting();
    exporter.resume_waiting();
    digester.resume_waiting();
    store.evict_for(0);
    attrs.spill_excess();
    // Puts to other servers leave records here too.
    if (others_bytes_ > std::exchange(last_others_bytes_, others_bytes_) &&
        memory.has_too_much_metadata()) {
      store.spill_for(0);
    }
    writer.allocator.resume_waiting();
    for (const pool::Extent& extent : memory.take_discarded()) {
      workers.submit(
          WorkKind::io, [extent] { extent.segment->discard(extent.offset, extent.size_bytes); },
          [this, extent](const Workers::Outcome&) { memory.recycle(extent); });
    }
  }

  /// Sets how much metadata the server's other parts have.
  void count_metadata(std::int64_t others_bytes) {
    others_bytes_ = others_bytes;
    memory.set_metadata(others_bytes + attrs.metadata_bytes() + store.metadata_bytes() +
                        journal.metadata_bytes());
  }

  /// Recounts all that is counted by hand. Does nothing unless `checks_invariants`.
  void check_invariants() const {
    if (!checks_invariants) return;
    memory.check_invariants();
    attrs.check_invariants();
    journal.check_invariants();
    store.check_invariants();
    leases.check_invariants();
    writer.allocator.check_invariants();
  }

  /// Those that handle messages.
  auto parts() {
    return std::tie(put_handler, writer, writer.allocator, writer.gpus, writer.index_insert,
                    writer.announcer, get_handler, importer, prefetcher, exporter, layouts,
                    plugins.cache, store, leases, recovery, backup_writer, digester);
  }

  MemoryBudget memory;
  Interner<BlockMetadata> block_metadata;
  AttrStore attrs;
  Workers workers;
  BlockJournal journal;
  const StoreContext context;
  BlockStore store{context};
  StoreRecovery recovery{context, store};
  BackupWriter backup_writer{context, store};
  Leases leases{context};
  BulkTransfer transfer{context};
  LayoutPolicy layouts{context, store};
  PluginPolicy plugins{context, store};
  PutHandler put_handler{context, store, leases, transfer};
  BlockWriter writer{context, store, leases, transfer, layouts};
  Digester digester{context, store, writer};
  Importer importer{context, store, transfer};
  Prefetcher prefetcher{context, importer, writer.allocator};
  Exporter exporter{context, store, transfer, layouts, writer};
  GetHandler get_handler{context, store, leases, writer, importer, prefetcher, layouts, plugins};

 private:
  std::int64_t others_bytes_ = 0;
  std::int64_t last_others_bytes_ = 0;  ///< `others_bytes_` at the last `resume_waiting`.
};

}  // namespace hetstage::server
