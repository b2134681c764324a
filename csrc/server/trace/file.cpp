#include "server/trace/file.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <condition_variable>
#include <cstdio>
#include <thread>

#include "base/descriptor.hpp"

namespace hetstage::server {

/// What the loop and the thread share. It lasts as long as either needs it.
class TraceFile::WriterThread {
 public:
  explicit WriterThread(TraceSettings settings) : settings_(std::move(settings)) {}

  std::promise<void> opened;
  std::promise<void> closed;

  void take(const TraceRow& row) {
    std::unique_lock lock(mutex_);
    const auto before = lines_.size();
    latest_ = row.start;
    if (before >= most_bytes || closing_) return void(++dropped_);
    row.append_to(lines_, settings_.server);
    const bool news = before == 0 || (before < batch_bytes && lines_.size() >= batch_bytes);
    lock.unlock();
    if (news) wake_.notify_one();
  }

  void finish() {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    wake_.notify_one();
  }

  void run() {
    try {
      open();
      opened.set_value();
      while (write_batch()) {
      }
    } catch (const std::system_error& error) {
      complain(error.code());
      const auto what = "cannot write " + settings_.file.string();
      opened.set_exception(std::make_exception_ptr(std::system_error(error.code(), what)));
      finish();
    }
    file_ = {};
    closed.set_value();
  }

 private:
  static constexpr std::size_t most_bytes = 16 << 20;
  static constexpr std::size_t batch_bytes = 1 << 20;
  static constexpr std::chrono::milliseconds delay{100};

  void open() {
    const int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | (settings_.append ? 0 : O_TRUNC);
    file_ = Descriptor(checked(::open(settings_.file.c_str(), flags, 0666), "open"));
    // Lets an earlier trace of this file end first, where the file system has locks.
    ::flock(file_.get(), settings_.append ? LOCK_EX : LOCK_EX | LOCK_NB);
    if (!settings_.append || cut_torn_line() == 0) write_all(trace_heading(settings_.epoch));
  }

  /// Returns the file's size.
  off_t cut_torn_line() {
    off_t size = checked(::lseek(file_.get(), 0, SEEK_END), "lseek");
    for (char last = 0; size > 0; --size) {
      checked(::pread(file_.get(), &last, 1, size - 1), "pread");
      if (last == '\n') break;
    }
    checked(::ftruncate(file_.get(), size), "ftruncate");
    return size;
  }

  /// Returns whether more may come.
  bool write_batch() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return closing_ || !lines_.empty(); });
    wake_.wait_for(lock, delay, [this] { return closing_ || lines_.size() >= batch_bytes; });
    batch_.clear();
    batch_.swap(lines_);
    const bool more = !closing_;
    const TraceRow gap{.op = "dropped", .bytes = std::exchange(dropped_, 0), .start = latest_};
    lock.unlock();

    if (gap.bytes > 0) gap.append_to(batch_, settings_.server);
    const off_t size = ::lseek(file_.get(), 0, SEEK_END);
    try {
      write_all(batch_);
    } catch (const std::system_error& error) {
      complain(error.code());
      [[maybe_unused]] const int cut = ::ftruncate(file_.get(), size);
      lock.lock();
      dropped_ += std::ranges::count(batch_, '\n') + std::max<std::int64_t>(gap.bytes - 1, 0);
    }
    return more;
  }

  void write_all(std::string_view bytes) {
    while (!bytes.empty()) {
      const auto written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written >= 0 || errno != EINTR) bytes.remove_prefix(checked(written, "write"));
    }
  }

  void complain(std::error_code code) {
    if (std::exchange(complained_, true)) return;
    std::fprintf(stderr, "hetstage: cannot write the trace %s: %s\n", settings_.file.c_str(),
                 code.message().c_str());
  }

  const TraceSettings settings_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string lines_;
  std::int64_t dropped_ = 0;
  double latest_ = 0;
  bool closing_ = false;

  // The thread's own.
  Descriptor file_;
  std::string batch_;
  bool complained_ = false;
};

TraceFile::TraceFile(TraceSettings settings)
    : writer_(std::make_shared<WriterThread>(std::move(settings))),
      opened_(writer_->opened.get_future()),
      closed_(writer_->closed.get_future()) {
  std::thread([writer = writer_] { writer->run(); }).detach();
}

void TraceFile::write(const TraceRow& row) { writer_->take(row); }

std::shared_future<void> TraceFile::close() {
  writer_->finish();
  return closed_;
}

}  // namespace hetstage::server
