#pragma once

#include "server/convert/plugin_policy.hpp"
#include "server/store/block_writer.hpp"
#include "server/transfer/prefetcher.hpp"

namespace hetstage::server {

/// The gateway's side of a get: brings the elements to this server, leases them, and tells the
/// reader where they are. A plugin's prefetch is a get that the server itself makes.
class GetHandler {
 public:
  GetHandler(const StoreContext& context, BlockStore& store, Leases& leases, BlockWriter& writer,
             Importer& importer, Prefetcher& prefetcher, LayoutPolicy& layouts,
             PluginPolicy& plugins)
      : context_(context),
        mail_(context.mail),
        store_(store),
        leases_(leases),
        writer_(writer),
        importer_(importer),
        prefetcher_(prefetcher),
        layouts_(layouts),
        plugins_(plugins) {}

  void handle(From<wire::Get>& request);
  void handle(const StepBegun& step);
  void handle(QueryResult& found);
  void handle(const From<wire::ExpireRequest>& request);
  void handle(const FreeStep& message);
  void handle(const Cancel& cancel);

  /// Continues the gets that wait for a transfer, a lent block or a conversion.
  void resume_waiting();

 private:
  struct PendingGet {
    enum class Phase { locating, collecting, converting };

    LocateGet request;
    std::set<std::string>
        prefetched_for;  ///< Empty for a client's get; else the tasks that it serves.
    Phase phase = Phase::locating;
    bool expired = false;
    QueryResult found;
    Arrangement wanted;
    std::vector<BlockPart> parts;
    std::size_t collected = 0;  ///< The first so many parts are on this server.
    PluginPolicy::Choice plugin;

    Access access() const;
    bool reader_can_run_plugin() const { return !request.get.form.plugin_digest.empty(); }
  };

  void advance(PendingGet& get);
  /// Like BlockWriter's, but a part stays on its GPU if the reader reaches that.
  bool ensure_readable(const PendingGet& get, BlockPart& part);
  bool collect(PendingGet& get);
  void convert(PendingGet& get);
  void locate_again(PendingGet& get);
  void deliver(PendingGet& get);
  void answer(const PendingGet& get, wire::GetReply reply, std::vector<SpacePtr> spaces);

  const StoreContext& context_;
  Mailbox& mail_;
  BlockStore& store_;
  Leases& leases_;
  BlockWriter& writer_;
  Importer& importer_;
  Prefetcher& prefetcher_;
  LayoutPolicy& layouts_;
  PluginPolicy& plugins_;
  ByRequest<PendingGet> gets_;
  RequestSet under_way_;
  wire::RequestId last_prefetch_ = 0;
};

}  // namespace hetstage::server
