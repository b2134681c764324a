#include "server/trace/tracer.hpp"

namespace hetstage::server {
namespace {

std::int64_t elements_on_host(const wire::GetReply& delivery) {
  std::int64_t count = 0;
  for (const wire::Piece& piece : delivery.pieces) count += piece.on_gpu ? 0 : product(piece.shape);
  return count;
}

/// The line that goes with a call's own, if `bytes` of it were copied to or from a GPU.
TraceRow bus_row(TraceRow call, std::int64_t bytes) {
  call.detail = call.op == "put" || call.op == "reserve" ? "to host" : "to GPU";
  call.op = "bus";
  call.bytes = bytes;
  return call;
}

}  // namespace

Tracer::Tracer(const TraceSettings& settings, std::string run) : run_(std::move(run)) {
  using namespace std::chrono;
  const auto age = system_clock::now().time_since_epoch() - duration<double>(settings.epoch);
  origin_ = steady_clock::now() - duration_cast<steady_clock::duration>(age);
  if (!settings.file.empty()) file_.emplace(settings);
}

void Tracer::await_open() const {
  if (file_) file_->await_open();
}

std::shared_future<void> Tracer::close() {
  if (!file_) {
    std::promise<void> done;
    done.set_value();
    return done.get_future();
  }
  while (!calls_.empty()) end(calls_.begin()->first, "unfinished");
  for (const auto& [stall, start] : std::exchange(stalls_, {}))
    write_stall(stall, start, "unfinished");
  for (Gauge& gauge : gauges_) gauge.flush(*file_);
  return file_->close();
}

void Tracer::handle(const From<wire::Put>& request) {
  const wire::Put& put = request.body;
  const auto& [name, step, type, shape] = put.header;
  Call* call = begin(request, put.reserve ? "reserve" : "put", name, step);
  // The request is yet to be checked, and may be refused.
  const auto bytes = call ? put.size_bytes() : std::nullopt;
  if (!bytes) return;
  call->row.bytes = *bytes;
  if (!file_) return;
  call->row.layout = layout_text(Arrangement{put.order});
  call->row.box = to_string(put.box);
  call->uses_gpu = !put.gpu.empty() && !put.loan;
  call->row.detail = put.loan ? "borrowed" : "unwanted";  // Until it is admitted.
}

void Tracer::handle(const From<wire::Get>& request) {
  const wire::Get& get = request.body;
  Call* call = begin(request, get.view ? "view" : "get", get.name, get.step);
  if (!call) return;
  call->field = get.form.field;
  if (!file_) return;
  call->row.layout = layout_text(get.form);
  call->uses_gpu = !get.form.gpus.empty();
}

void Tracer::handle(const From<wire::NextStep>& request) {
  begin(request, "steps", names_text(request.body.names), -1);
}

void Tracer::handle(const From<wire::NextArrivals>& request) {
  if (request.body.most > 0) begin(request, "steps", {}, -1);
}

void Tracer::handle(const From<wire::Describe>& request) {
  begin(request, "info", request.body.name, request.body.step);
}

void Tracer::handle(const From<wire::FileCall>& request) {
  using Verb = wire::FileCall::Verb;
  const wire::FileCall& order = request.body;
  if (order.task.empty() || (order.verb != Verb::open && order.verb != Verb::probe)) return;
  begin(request.key, {order.task, order.rank}, "info", order.path, -1);
}

void Tracer::handle(const PutAdmitted& admitted) {
  Call* call = file_ ? find(admitted.key) : nullptr;
  if (call && call->row.detail == "unwanted") call->row.detail.clear();
}

void Tracer::handle(const QueryResult& found) {
  name(found.query.step_id, found.query.header);
  Call* call = file_ ? find(found.key) : nullptr;
  if (!call) return;
  call->row.box = elements_text(found.query.region.whole);
  const wire::ElementType& type = found.query.header.type;
  const auto* field = type.member(call->field);
  call->row.fetched = 0;
  for (const auto& [block, part] : found.fragments) {
    if (block.home == found.key.gateway()) continue;
    call->row.fetched += part.volume() * (field ? field->size_bytes : type.size_bytes);
  }
}

void Tracer::handle(const AwaitsConversion& notice) {
  if (Call* call = find(notice.key)) call->converting = now();
}

void Tracer::handle(const GetServed& notice) {
  static constexpr const char* names[] = {"", "sender", "server", "reader"};
  if (Call* call = find(notice.key)) call->row.detail = names[static_cast<int>(notice.converter)];
}

void Tracer::handle(const Answer& answer) {
  Call* call = find(answer.key);
  if (!call) return;
  if (const auto* delivery = std::get_if<wire::GetReply>(&answer.reply)) {
    const auto* field = delivery->type.member(call->field);
    const auto element_bytes = field ? field->size_bytes : delivery->type.size_bytes;
    call->row.bytes = product(delivery->shape) * element_bytes;
    if (call->uses_gpu) call->bus_bytes = elements_on_host(*delivery) * element_bytes;
    const bool in_place = delivery->pieces.size() == 1 && call->row.detail != "reader";
    if (delivery->data || (call->row.op == "view" && in_place)) return end(answer.key);
    call->answered = now();
  } else if (const auto* placed = std::get_if<wire::Placed>(&answer.reply)) {
    if (!call->answered) call->answered = now();
    if (call->uses_gpu && !placed->on_gpu) call->bus_bytes = call->row.bytes;
  } else {
    const auto* offer = std::get_if<wire::StepOffer>(&answer.reply);
    if (offer) call->row.step = offer->step.value_or(-1);
    const auto* arrivals = std::get_if<wire::Arrivals>(&answer.reply);
    if (arrivals && !arrivals->ready.empty())
      std::tie(call->row.variable, call->row.step) = arrivals->ready.front().tied();
    const auto* grant = std::get_if<wire::FileReply>(&answer.reply);
    if (grant && grant->version.step >= 0)
      std::tie(call->row.variable, call->row.step) = grant->version.tied();
    end(answer.key);
  }
}

void Tracer::handle(const From<wire::EndRequest>& request) {
  const Call* call = find(request.key);
  if (call && call->answered && (call->row.op == "get" || call->row.op == "view")) end(request.key);
}

void Tracer::handle(const Disconnected& notice) {
  auto next = calls_.lower_bound({notice.session, 0});
  while (next != calls_.end() && next->first.session == notice.session) end(next++->first, "died");
}

void Tracer::handle(const StallChanged& notice) {
  if (!file_ || !is_own(notice.stall.writer)) return;
  if (notice.begins) {
    stalls_[notice.stall] = now();
  } else if (const auto entry = stalls_.extract(notice.stall)) {
    write_stall(entry.key(), entry.mapped());
  }
}

void Tracer::handle(const Converting& notice) {
  const auto step = steps_.find(notice.step_id);
  if (step == steps_.end()) return;
  conversions_[notice.id] = {
      .op = notice.plugin.empty() ? "convert" : "plugin",
      .variable = step->second.first,
      .step = step->second.second,
      .layout = notice.plugin.empty() ? layout_text(notice.arrangement) : notice.plugin,
      .start = now(),
      .box = elements_text(notice.elements),
      .detail = notice.ahead ? "ahead" : ""};
}

void Tracer::handle(const Converted& notice) {
  const auto entry = conversions_.extract(notice.id);
  if (!entry) return;
  TraceRow& row = entry.mapped();
  row.bytes = notice.bytes;
  row.copy = notice.seconds;
  row.wait = std::max(now() - row.start - row.copy, 0.0);
  row.error = notice.failure ? error_text(*notice.failure) : notice.kept ? "" : "cancelled";
  file_->write(row);
}

void Tracer::handle(const Cancel& cancel) {
  if (cancel.cause == CancelCause::rerouted) return void(calls_.erase(cancel.key));
  end(cancel.key, cancel.cause == CancelCause::cut_short ? "died" : "cancelled");
}

void Tracer::add(TraceRow row, std::chrono::nanoseconds start) {
  row.start = std::chrono::duration<double>(start - origin_.time_since_epoch()).count();
  if (file_) file_->write(row);
  if (row.op != "hold") count(row);
}

void Tracer::sample(const wire::Stats& stats) {
  if (!file_) return;
  const std::array bytes{stats.resident_bytes + stats.replica_bytes + stats.transit_bytes,
                         stats.resident_bytes, stats.replica_bytes, stats.transit_bytes,
                         stats.spilled_bytes};
  std::optional<double> time;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    if (gauges_[index].bytes() == bytes[index]) continue;
    if (!time) time = now();
    gauges_[index].set(bytes[index], *time, *file_);
  }
}

std::vector<wire::TaskStatus> Tracer::report() {
  if (file_) {
    for (Gauge& gauge : gauges_) gauge.flush(*file_);
  }
  std::vector<wire::TaskStatus> tasks;
  for (const auto& [name, totals] : totals_) tasks.emplace_back(totals).name = name;
  return tasks;
}

double Tracer::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count();
}

Tracer::Call* Tracer::find(RequestKey key) {
  const auto found = calls_.find(key);
  return found == calls_.end() ? nullptr : &found->second;
}

template <class Body>
Tracer::Call* Tracer::begin(const From<Body>& request, std::string_view op, std::string variable,
                            Step step) {
  if (request.key.is_replay()) return nullptr;
  Call* call = begin(request.key, request.client, op, std::move(variable), step);
  if (call) call->row.start -= 1e-9 * std::max<std::int64_t>(request.body.wait_mode.waited_ns, 0);
  return call;
}

Tracer::Call* Tracer::begin(RequestKey key, const ClientId& client, std::string_view op,
                            std::string variable, Step step) {
  if (const auto& served = client.proxy_for) {
    return begin(key, {served->task, served->rank}, op, std::move(variable), step);
  }
  if (client.outside && !file_) return nullptr;
  Call& call = calls_[key];
  call.outside = client.outside;
  if (!client.outside) call.row.task = unqualified(run_, client.task);
  call.row.rank = client.outside ? client.pid : client.rank;
  call.row.op = op;
  call.row.variable = std::move(variable);
  call.row.step = step;
  call.row.start = now();
  return &call;
}

void Tracer::end(RequestKey key, std::string_view error) {
  const auto entry = calls_.extract(key);
  if (!entry) return;
  auto& [row, outside, field, converting, answered, uses_gpu, bus_bytes] = entry.mapped();
  const double ended = now();
  const double waited = answered.value_or(ended);
  row.wait = waited - row.start;
  row.copy = ended - waited;
  row.convert = waited - converting.value_or(waited);
  row.error = error;
  if (!error.empty()) row.detail.clear();
  if (file_) file_->write(row);
  if (bus_bytes > 0 && error.empty()) file_->write(bus_row(row, bus_bytes));
  if (!outside) count(row);
}

void Tracer::count(const TraceRow& row) {
  wire::TaskStatus& totals = totals_[row.task];
  totals.wait_seconds += row.wait;
  if (!row.error.empty()) return;
  if (row.op != "reserve") totals.copy_seconds += row.copy;  // That is the program's own time.
  if (row.op == "put" || row.op == "reserve") {
    totals.puts += row.count;
    totals.put_bytes += row.bytes;
  } else if (row.op == "get" || row.op == "view") {
    totals.gets += row.count;
    totals.get_bytes += row.bytes;
  }
}

void Tracer::name(StepId step_id, const wire::StepHeader& header) {
  if (file_ && is_own(header.name)) {
    steps_.try_emplace(step_id, unqualified(run_, header.name), header.step);
  }
}

void Tracer::write_stall(const Stall& stall, double start, std::string_view error) {
  file_->write({.task = unqualified(run_, stall.writer),
                .op = "hold",
                .variable = unqualified(run_, stall.variable),
                .step = stall.step,
                .start = start,
                .wait = now() - start,
                .detail = unqualified(run_, stall.reader),
                .error = error});
}

}  // namespace hetstage::server
