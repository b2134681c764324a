#pragma once

#include "server/core/config.hpp"
#include "server/trace/tracer.hpp"

namespace hetstage::server {

/// A private service's one tracer, or on a persistent service one for each run that is going on.
class Tracers {
 public:
  /// Throws std::system_error if the service's file cannot be written.
  explicit Tracers(const Config& config) : server_(config.group.self) {
    if (config.is_persistent()) return;
    const TraceSettings settings{config.trace_file, config.epoch, server_};
    by_run_.try_emplace({}, settings).first->second.await_open();
  }
  ~Tracers() {
    for (auto& [run, tracer] : by_run_) tracer.close().wait_for(std::chrono::seconds(5));
  }

  void handle(const From<wire::Hello>& request) {
    if (!request.body.run.empty()) runs_[request.key.session] = request.body.run;
  }

  /// A run's file is continued after a crash, and when the run is resumed.
  void handle(const TraceRun& message) {
    by_run_.erase(message.run);
    if (!message.file) return;
    const auto file =
        server_ == 0 || message.file->empty() ? *message.file : text(*message.file, '.', server_);
    by_run_.try_emplace(message.run, TraceSettings{file, message.epoch, server_, true},
                        message.run);
  }

  template <class Message>
    requires requires(Tracer tracer, Message message) { tracer.handle(message); }
  void handle(const Message& message) {
    for (auto& [run, tracer] : by_run_) {
      if constexpr (wire::is_a<Message, From>) {
        if (!run.empty() && !is_of(message.key.session, run)) continue;
      }
      tracer.handle(message);
    }
    if constexpr (std::is_same_v<Message, Disconnected>) runs_.erase(message.session);
  }

  /// Only on a private service.
  void add(TraceRow row, std::chrono::nanoseconds start) {
    by_run_.at({}).add(std::move(row), start);
  }

  void sample(const wire::Stats& stats) {
    for (auto& [run, tracer] : by_run_) tracer.sample(stats);
  }

  std::vector<wire::TaskStatus> report(const std::string& run) {
    const auto found = by_run_.find(run);
    return found == by_run_.end() ? std::vector<wire::TaskStatus>{} : found->second.report();
  }

 private:
  bool is_of(SessionId session, const std::string& run) const {
    const auto found = runs_.find(session);
    return found != runs_.end() && found->second == run;
  }

  NodeId server_;
  std::map<std::string, Tracer> by_run_;
  std::unordered_map<SessionId, std::string> runs_;
};

}  // namespace hetstage::server
