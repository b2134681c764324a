#include "server/routes/route_messages.hpp"

namespace hetstage::server::routing {

void tell_router(Mailbox& mail, std::uint64_t route, const RouterMessage& message) {
  ToRouter envelope{mail.group.self, route};
  wire::encode(envelope.body, message);
  mail.to_flow(std::move(envelope));
}

void tell_host(Mailbox& mail, NodeId node, std::uint64_t route, const HostMessage& message) {
  ToRouteHost envelope{mail.group.self, route};
  wire::encode(envelope.body, message);
  mail.send(node, std::move(envelope));
}

}  // namespace hetstage::server::routing
