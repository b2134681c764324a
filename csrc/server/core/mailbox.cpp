#include "server/core/mailbox.hpp"

namespace hetstage::server {

void Mailbox::answer(Ticket ticket, wire::Reply reply) {
  to_gateway(Answer{ticket, std::move(reply)});
}

void Mailbox::fail(Ticket ticket, ErrorCode code, std::string message) {
  to_gateway(Fail{ticket, {code, std::move(message)}});
}

void Mailbox::receive(std::string_view bytes) {
  if (spare_.empty()) spare_.emplace_back();
  wire::decode(bytes, spare_.front());
  queue_.splice(queue_.end(), spare_, spare_.begin());
}

void Mailbox::forward(NodeId node, const Message& message) {
  encoded_.clear();
  wire::encode(encoded_, message);
  host.forward(node, encoded_);
}

void Mailbox::fail_with_current_exception(Ticket ticket) {
  try {
    throw;
  } catch (const Error& error) {
    fail(ticket, error.code(), error.what());
  } catch (const std::out_of_range& error) {
    fail(ticket, ErrorCode::bad_index, error.what() + std::string("."));
  } catch (const std::invalid_argument& error) {
    fail(ticket, ErrorCode::invalid, error.what() + std::string("."));
  }
}

}  // namespace hetstage::server
