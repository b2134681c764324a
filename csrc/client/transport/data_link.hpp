#pragma once

#include "client/transport/connection.hpp"
#include "wire/data_link.hpp"

namespace hetstage::client {

/// One transfer over a data link (see wire/data_link.hpp). It takes an idle link of the lease's
/// connection, or opens one. Its methods throw Error if the server has gone or is silent.
class DataTransfer {
 public:
  DataTransfer(const Call& lease, bool is_write, std::vector<wire::LeasedArray> arrays,
               const Wait& wait);
  DataTransfer(const DataTransfer&) = delete;
  ~DataTransfer();

  void send(std::span<const std::byte> bytes);
  void receive(std::span<std::byte> bytes);
  /// After all its bytes. Without this the link is closed, which ends the transfer.
  void finish();

 private:
  void open();
  void count(std::size_t moved_bytes);
  void on_stall(int periods);
  [[noreturn]] void fail(const char* how);

  Connection& connection_;
  const Wait& wait_;
  const bool is_write_;
  const wire::OnStall on_stall_ = [this](int periods) { on_stall(periods); };
  Descriptor socket_;
  std::size_t unchecked_bytes_ = 0;  ///< Since the last look for an interrupt.
};

}  // namespace hetstage::client
