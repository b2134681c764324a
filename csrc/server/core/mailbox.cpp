#include "server/core/mailbox.hpp"

namespace hetstage::server {

void Mailbox::answer(RequestKey key, wire::Reply reply) {
  to_gateway(Answer{key, std::move(reply)});
}

void Mailbox::fail(RequestKey key, ErrorCode code, std::string message) {
  to_gateway(Fail{key, {code, std::move(message)}});
}

void Mailbox::receive(std::string_view bytes) {
  if (spare_.empty()) spare_.emplace_back();
  wire::decode(bytes, spare_.front());
  queue_.splice(queue_.end(), spare_, spare_.begin());
}

void Mailbox::forward(NodeId node, const Message& message) {
  encoded_.clear();
  wire::encode(encoded_, message);
  runtime.forward(node, encoded_);
}

void Mailbox::fail_with_current_exception(RequestKey key) {
  try {
    throw;
  } catch (const Error& error) {
    fail(key, error.code(), error.what());
  } catch (const std::out_of_range& error) {
    fail(key, ErrorCode::bad_index, error.what() + std::string("."));
  } catch (const std::invalid_argument& error) {
    fail(key, ErrorCode::invalid, error.what() + std::string("."));
  }
}

}  // namespace hetstage::server
