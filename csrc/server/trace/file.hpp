#pragma once

#include <filesystem>
#include <future>

#include "server/trace/row.hpp"

namespace hetstage::server {

struct TraceSettings {
  std::filesystem::path file;  ///< Empty for none.
  double epoch = 0;            ///< Time 0, in seconds since 1970. To append, give the file's.
  NodeId server = 0;
  bool append = false;  ///< Keep the whole lines that are there.
};

/// A trace's file. A thread of its own opens, writes and closes it, so nothing here waits for the
/// file system. Rows that find the buffer or the disk full are counted, in a row "dropped".
class TraceFile {
 public:
  explicit TraceFile(TraceSettings settings);
  TraceFile(const TraceFile&) = delete;
  ~TraceFile() { close(); }

  /// Blocks. Throws std::system_error if the file cannot be written.
  void await_open() const { opened_.get(); }

  /// The row is in the file about a tenth of a second later.
  void write(const TraceRow& row);

  /// The future is ready when all rows are in the file.
  std::shared_future<void> close();

 private:
  class WriterThread;

  std::shared_ptr<WriterThread> writer_;
  std::shared_future<void> opened_;
  std::shared_future<void> closed_;
};

}  // namespace hetstage::server
