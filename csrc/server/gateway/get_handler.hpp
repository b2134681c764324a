#pragma once

#include "server/transfer/importer.hpp"
#include "server/store/block_writer.hpp"
#include "server/convert/plugin_policy.hpp"

namespace hetstage::server {

/// The gateway's side of a get: brings its elements to this server, tells the reader where they
/// are, and leases them. A plugin that runs ahead is a get of the server's own.
class Outlet {
 public:
  Outlet(const Context& context, Shelf& shelf, Leases& leases, Intake& intake, Importer& importer,
         Reorganizer& reorganizer, PluginPolicy& plugins)
      : context_(context),
        mail_(context.mail),
        shelf_(shelf),
        leases_(leases),
        intake_(intake),
        importer_(importer),
        reorganizer_(reorganizer),
        plugins_(plugins) {}

  void handle(From<wire::Get>& request);
  void handle(const StepBegun& step);
  void handle(Found& found);
  void handle(const From<wire::Expire>& request);
  void handle(const FreeStep& order);
  void handle(const Cancel& cancel);

  /// Goes on with the gets that wait for a transfer, a lent block or a conversion.
  void settle();

 private:
  struct Serving {
    enum class Phase { locating, collecting, converting };

    Locate request;
    std::set<std::string> askers;  ///< The tasks that it runs a plugin ahead for, if it does.
    Phase phase = Phase::locating;
    bool expired = false;
    Found found;
    Arrangement wanted;
    std::vector<Part> parts;
    std::size_t collected = 0;  ///< So many of the parts are known to be here.
    PluginPolicy::Choice plugin;

    Demand demand() const {
      return {found.query.header.name, request.who.task, found.query.step_id, found.query.policy};
    }
    bool reader_can_run_plugin() const { return !request.get.form.plugin_digest.empty(); }
  };

  void advance(Serving& get);
  bool collect(Serving& get);
  void convert(Serving& get);
  void locate_again(Serving& get);
  void deliver(Serving& get);
  void answer(const Serving& get, wire::Delivery delivery, std::vector<SpacePtr> spaces);

  const Context& context_;
  Mailbox& mail_;
  Shelf& shelf_;
  Leases& leases_;
  Intake& intake_;
  Importer& importer_;
  Reorganizer& reorganizer_;
  PluginPolicy& plugins_;
  ByTicket<Serving> gets_;
  TicketSet under_way_;
  wire::RequestId last_errand_ = 0;
};

}  // namespace hetstage::server
