#pragma once

#include <array>
#include <chrono>

#include "server/core/messages.hpp"
#include "server/trace/gauge.hpp"

namespace hetstage::server {

/// Times what one server sees, for one trace file and for the totals of the workflow's tasks. A
/// call's wait lasts until the answer, and its copy from then until the client is done with its
/// places. Messages about calls and conversions that it has not seen begin are passed over.
///
/// Only `await_open` blocks.
class Tracer {
 public:
  /// On a persistent service it is for one `run`, whose names it writes unqualified.
  explicit Tracer(const TraceSettings& settings, std::string run = {});
  ~Tracer() { close(); }

  /// Throws std::system_error if there is a file, and it cannot be written.
  void await_open() const;
  /// Writes what is under way as "unfinished". The future is ready when the file is complete.
  std::shared_future<void> close();

  void handle(const From<wire::Put>& request);
  void handle(const From<wire::Get>& request);
  void handle(const From<wire::NextStep>& request);
  void handle(const From<wire::NextArrivals>& request);
  void handle(const From<wire::Describe>& request);
  void handle(const From<wire::FileCall>& request);
  void handle(const PutAdmitted& admitted);
  void handle(const QueryResult& found);
  void handle(const AwaitsConversion& notice);
  void handle(const GetServed& notice);
  void handle(const Answer& answer);
  void handle(const From<wire::EndRequest>& request);
  void handle(const Fail& fail) { end(fail.key, error_text(fail.failure.code)); }
  void handle(const Cancel& cancel);
  void handle(const Disconnected& notice);

  void handle(const StallChanged& notice);

  void handle(const StorePut& request) { name(request.admitted.step_id, request.put.header); }
  void handle(const FreeStep& message) { steps_.erase(message.step_id); }
  void handle(const Converting& notice);
  void handle(const Converted& notice);

  /// For calls that a rank has timed itself, by the monotonic clock.
  void add(TraceRow row, std::chrono::nanoseconds start);

  /// To be called whenever the memory in use may have changed.
  void sample(const wire::Stats& stats);

  /// The totals of the workflow's tasks. Also writes the latest samples.
  std::vector<wire::TaskStatus> report();

 private:
  struct Call {
    TraceRow row;
    bool outside = false;
    std::string field;
    std::optional<double> converting;
    std::optional<double> answered;
    bool uses_gpu = false;
    std::int64_t bus_bytes = 0;  ///< Between the client's GPU and the host's memory.
  };

  double now() const;
  bool is_own(const std::string& name) const { return name.starts_with(qualified(run_, {})); }
  Call* find(RequestKey key);
  /// Null if the call is of no interest.
  Call* begin(RequestKey key, const ClientId& client, std::string_view op, std::string variable,
              Step step);
  template <class Body>
  Call* begin(const From<Body>& request, std::string_view op, std::string variable, Step step);
  void end(RequestKey key, std::string_view error = {});
  void count(const TraceRow& row);
  void name(StepId step_id, const wire::StepHeader& header);
  void write_stall(const Stall& stall, double start, std::string_view error = {});

  std::string run_;
  std::chrono::steady_clock::time_point origin_;
  std::optional<TraceFile> file_;
  ByRequest<Call> calls_;
  std::map<Stall, double> stalls_;
  std::unordered_map<StepId, std::pair<std::string, Step>> steps_;
  std::unordered_map<std::uint64_t, TraceRow> conversions_;
  std::array<Gauge, 5> gauges_{Gauge("used"), Gauge("resident"), Gauge("replica"), Gauge("transit"),
                               Gauge("spilled")};
  std::map<std::string, wire::TaskStatus> totals_;
};

}  // namespace hetstage::server
