#include "process.hpp"

#include <cstring>

#include "printing.hpp"

namespace hetstage::simulation {
namespace {

wire::Hello hello_of(const Setting& setting, const Actor& actor) {
  const Task& task = setting.scenario.tasks[actor.task];
  wire::Hello hello = setting.hello_to_run();
  (task.outside ? hello.group : hello.task) = task.name();
  hello.rank = actor.rank;
  hello.ranks = task.plan.ranks;
  hello.pid = 1 + hello.self % 1'000'000;
  return hello;
}

std::string data_of(const Put& put, const Variable& variable, int version, const Dims& order) {
  const Dims strides = dense_strides(put.box.shape(), order, variable.element_bytes);
  std::string data(put.box.volume() * variable.element_bytes, '\0');
  for_each_position(put.box, [&](std::int64_t row, std::int64_t column) {
    const Value value = value_of(put, version, row * variable.shape[1] + column);
    char* element = &data[dot({row - put.box.lo[0], column - put.box.lo[1]}, strides)];
    for (int at = 0; at < variable.element_bytes; at += sizeof value)
      std::memcpy(element + at, &value, sizeof value);
  });
  return data;
}

bool is_async(const Call& call) {
  const Put* put = std::get_if<Put>(&call);
  return put && put->async;
}

}  // namespace

Process::Process(const Setting& setting, Actor actor, std::set<Step>& window, OnExit on_exit)
    : setting_(setting),
      world_(setting.world),
      scenario_(setting.scenario),
      cluster_(setting.cluster),
      history_(setting.history),
      actor_(actor),
      task_(scenario_.tasks[actor.task]),
      window_(window),
      on_exit_(std::move(on_exit)),
      client_(world_, cluster_, setting.gateway(actor), hello_of(setting, actor)) {
  plan_job();
  client_.after(setting_.pause(), [this] { client_.open([this] { proceed(); }); });
}

void Process::plan_job() {
  const auto append = [&](const Calls& calls) {
    calls_.insert(calls_.end(), calls.begin(), calls.end());
  };
  if (task_.reading == Task::Reading::none) {
    for (Step step = scenario_.first_step(task_, actor_.iteration);
         step < scenario_.first_step(task_, actor_.iteration + 1); ++step) {
      append(task_.script[actor_.rank][step]);
    }
  } else if (!task_.is_reader(actor_.rank)) {
  } else if (task_.reading == Task::Reading::steps) {
    append({task_.batch > 0 ? Call(Arrive{}) : Call(Next{})});
  } else if (task_.reading == Task::Reading::latest) {
    append(Calls(scenario_.steps, Latest{}));
  } else {
    for (Step step = 0; step < std::min(scenario_.steps, task_.quits_at);
         step += task_.reader.every) {
      append(reading_of(task_.reads, step, false));
      if (task_.reader.window > 0 || scenario_.is_odd(world_.random, 30)) continue;
      for (const int variable : task_.reads) append({Release{variable, step}});
    }
  }
  for (const int variable : task_.writes) {
    if (task_.finishes && scenario_.is_writer(task_, actor_.rank, variable))
      append({Finish{variable}});
  }
  append({Exit{}});
}

Calls Process::reading_of(const std::vector<int>& variables, Step step, bool was_offered) {
  Random& random = world_.random;
  // The oldest step of its window, which must still be there.
  auto oldest = window_.insert(step).first;
  for (auto left = task_.reader.window - 1; left > 0 && oldest != window_.begin(); --left) --oldest;
  Calls calls;
  for (const int variable : variables) {
    if (*oldest != step)
      calls.push_back(Get{variable, *oldest, box_to_get(variable, 0), was_offered});
    if (was_offered && random.percent(10)) continue;
    calls.push_back(Get{variable, step, box_to_get(variable, 60), was_offered});
    if (was_offered && random.percent(40) && !(scenario_.is_regular() && actor_.task % 2))
      calls.push_back(Info{variable, step});
  }
  return calls;
}

Box Process::box_to_get(int variable, int whole_percent) {
  Random& random = world_.random;
  const Box whole = Box::whole(scenario_.variables[variable].shape);
  if (scenario_.is_regular() && !scenario_.is_odd(random, 30)) {
    const Box box = random.percent(30) ? whole : random_box(random, whole);
    return usual_boxes_.try_emplace(variable, box).first->second;
  }
  return whole_percent > 0 && random.percent(whole_percent) ? whole : random_box(random, whole);
}

void Process::proceed() {
  if (must_await_async()) return;
  client_.after(setting_.pause(), [this] {
    if (must_await_async()) return;  // One may have failed meanwhile.
    const Call call = std::move(calls_.front());
    calls_.pop_front();
    if (calls_to_live_ && (--*calls_to_live_ < 0 || calls_.empty())) {
      calls_to_live_.reset();
      client_.after(world_.random.between(0, 3) * cluster_.delay(), [this] { kill(); });
    }
    std::visit([this](const auto& body) { make(body); }, call);
  });
}

bool Process::must_await_async() {
  awaits_async_ = async_puts_ > 0 && !is_async(calls_.front());
  if (awaits_async_) client_.await_put();
  return awaits_async_;
}

void Process::make(const Put& call) {
  const Variable& variable = scenario_.variables[call.variable];
  Record& record = begin(call);
  const auto timeout = call.async ? std::nullopt : limit(record);
  const int size = variable.element_bytes;
  wire::Put put{{name_of(call.variable), call.step, {"|V" + std::to_string(size), size}},
                call.box,
                call.fortran ? f_order(2) : c_order(2),
                call.attrs};
  if (variable.gives_shape) put.header.shape = variable.shape;
  put.wait_mode = wait_mode(record);
  if (call.in_transaction) {
    if (!transaction_) transaction_ = world_.random.bits() >> 1 | 1;
    put.transaction = transaction_;
    transaction_puts_.push_back(&record);
  }
  std::string data = data_of(call, variable, task_.recomputes ? actor_.attempt : 0, put.order);
  client_.put(std::move(put), std::move(data), call.way, timeout, end(record));
  if (!call.async) return;
  ++async_puts_;
  proceed();
}

void Process::make(EndStep call) {
  call.abort = std::exchange(transaction_failed_, false) || call.abort;
  Record& record = begin(call);
  wire::EndStep request{std::exchange(transaction_, 0), call.step, {}, 0, call.abort};
  if (!request.transaction) request.transaction = world_.random.bits() >> 1 | 1;
  for (Record* put : std::exchange(transaction_puts_, {})) {
    put->end_step = &record;
    request.puts += put->succeeded() && !put->routed && put->as<Put>()->way != Put::Way::abandoned;
  }
  if (call.names_variables) {
    request.names.emplace();
    for (const int variable : task_.writes) {
      if (scenario_.is_writer(task_, actor_.rank, variable))
        request.names->push_back(name_of(variable));
    }
  }
  request.may_reroute = takes_routes() && !call.abort;
  client_.ask(request, {}, end(record));
}

void Process::make(const Finish& call) {
  client_.ask(wire::Finish{name_of(call.variable)}, {}, end(begin(call)));
}

void Process::make(const Get& call) {
  Record& record = begin(call);
  const auto timeout = limit(record);
  wire::Get get{name_of(call.variable), call.step};
  for (const int axis : {0, 1})
    get.selection.items.push_back({.start = call.box.lo[axis], .stop = call.box.hi[axis]});
  get.form.layout.fortran = world_.random.percent(30);
  get.view = scenario_.is_odd(world_.random, 20);
  get.wait_mode = wait_mode(record);
  client_.get(std::move(get), timeout, end(record),
              [&record](std::vector<Value> values) { record.values = std::move(values); });
}

void Process::make(const Info& call) {
  Record& record = begin(call);
  client_.ask(wire::Describe{name_of(call.variable), call.step, wait_mode(record)}, {},
              end(record));
}

void Process::make(const Release& call) {
  client_.ask(wire::Release{name_of(call.variable), call.step, takes_routes()}, {},
              end(begin(call)));
}

void Process::make(const Next& call) {
  Record& record = begin(call);
  const auto timeout = limit(record);
  const bool latest = task_.outside && task_.reader.latest;
  client_.ask(wire::NextStep{names_of(task_.reads), call.after, latest, wait_mode(record)}, timeout,
              end(record));
}

void Process::make(const Arrive&) {
  std::vector<Record*> records;
  for (const int variable : task_.reads)
    records.push_back(
        &begin(Next{last_arrivals_.try_emplace(variable, -1).first->second, variable}));
  ask_for_arrivals(records, limit(*records.front()));
}

void Process::ask_for_arrivals(const std::vector<Record*>& records, Client::Timeout timeout) {
  wire::NextArrivals request{1, {}, held_arrivals_, task_.batch, wait_mode(*records.front())};
  request.wait_mode.may_reroute = false;
  if (!std::exchange(has_sent_streams_, true)) {
    for (const auto& [variable, step] : last_arrivals_)
      request.streams.push_back({{name_of(variable)}, step});
  }
  client_.ask(request, timeout, [=, this](const Client::Result& result) {
    for (Record* record : records) record->resent |= result.resent;
    const auto* arrivals = std::get_if<wire::Arrivals>(&result.reply);
    if (!arrivals || !arrivals->is_forgotten) return end_arrivals(records, result);
    world_.count("forgotten loops");
    has_sent_streams_ = false;
    client_.after(0, [=, this] { ask_for_arrivals(records, timeout); });
  });
}

void Process::end_arrivals(const std::vector<Record*>& records, const Client::Result& result) {
  const auto* failure = std::get_if<wire::Failure>(&result.reply);
  const bool is_late = failure && failure->code == ErrorCode::timeout;
  const bool is_hole = failure && failure->code == ErrorCode::missing;
  if (is_late && !records.front()->timed) throw Violation("`arrivals` times out with no timeout");
  if (!failure) held_arrivals_ = std::get<wire::Arrivals>(result.reply).ready;
  timeouts_left_ -= is_late;
  if (failure ? is_late || (is_hole && ++holes_ < 100) : !held_arrivals_.empty()) {
    insert({Arrive{}});
  } else if (failure) {
    calls_ = {Exit{true}};
  }
  bool is_explained = !failure || is_late;
  for (Record* record : records) {
    const int variable = *record->as<Next>()->variable;
    const std::string& name = name_of(variable);
    const auto arrival = std::ranges::find(held_arrivals_, name, &wire::Arrival::name);
    std::tie(record->end, record->end_time) = std::pair(++history_.last_tick, world_.now());
    if (!failure && arrival != held_arrivals_.end()) {
      world_.count("arrivals");
      record->offered = last_arrivals_[variable] = arrival->step;
      insert(reading_of({variable}, arrival->step, true));
    } else if (!is_explained && failure->message.find(name + "'") != std::string::npos) {
      record->failure = *failure;
      is_explained = true;
    } else if (failure || !held_arrivals_.empty()) {
      record->failure = {ErrorCode::timeout, "it has nothing yet"};
      record->timed = true;
      record->resent |= is_hole;  // It may have been offered a step before the hole was found.
    }
    if (world_.prints) world_.note(show(scenario_, *record));
  }
  if (!is_explained) throw Violation("`arrivals` fails and names no stream: " + failure->message);
  proceed();
}

void Process::make(const Latest& call) {
  client_.ask(wire::LatestStep{names_of(task_.reads)}, {}, end(begin(call)));
}

void Process::make(const Exit& call) {
  begin(call);
  client_.close(call.failed ? "raised an error" : "", [this, call](bool was_heard) {
    // Only its word tells the service that a client from outside has done its work.
    exit(call.failed || (task_.outside && !was_heard));
  });
}

Record& Process::begin(Call call) {
  Record& record = history_.records.emplace_back(Record{.actor = actor_,
                                                        .call = std::move(call),
                                                        .begin = ++history_.last_tick,
                                                        .begin_time = world_.now()});
  if (world_.prints) world_.note(show(scenario_, record));
  return record;
}

Client::Timeout Process::limit(Record& record) {
  record.timed = timeouts_left_ > 0 && world_.random.percent(scenario_.mishaps.timeouts);
  if (!record.timed) return std::nullopt;
  const int messages = world_.random.between(0, 10);
  return messages * cluster_.delay();
}

wire::WaitMode Process::wait_mode(const Record& record) const {
  const bool blocking = !is_async(record.call);
  return {blocking, blocking, record.timed, blocking && takes_routes()};
}

Client::Done Process::end(Record& record) {
  return [this, &record](const Client::Result& result) {
    record.end = ++history_.last_tick;
    record.end_time = world_.now();
    std::tie(record.resent, record.routed) = std::tie(result.resent, result.routed);
    if (const auto* failure = std::get_if<wire::Failure>(&result.reply)) record.failure = *failure;
    if (const auto* offer = std::get_if<wire::StepOffer>(&result.reply))
      record.offered = offer->step;
    if (const auto* info = std::get_if<wire::Description>(&result.reply))
      record.attrs = info->attrs;
    if (const auto* delivery = std::get_if<wire::GetReply>(&result.reply))
      record.shape = delivery->shape;
    if (world_.prints) world_.note(show(scenario_, record));
    react(record);
    async_puts_ -= is_async(record.call);
    if (!is_async(record.call) || awaits_async_) proceed();
  };
}

void Process::react(const Record& record) {
  const bool is_put = record.as<Put>() || record.as<EndStep>();
  if (record.failed_with(ErrorCode::timeout)) {
    --timeouts_left_;
    insert({record.call});
  } else if (record.failed_with(ErrorCode::missing) && !is_put) {
    // A service that tells of one hole for ever must not keep the history from ending.
    if (record.as<Next>() && ++holes_ < 100) insert({record.call});
  } else if (record.failure && is_put && task_.catches) {
    transaction_failed_ = transaction_ != 0;
  } else if (record.failure) {
    calls_ = {Exit{true}};
    if (transaction_) insert({EndStep{transaction_puts_.front()->as<Put>()->step, true}});
  } else if (const auto step = record.offered; step && *step < task_.quits_at) {
    if (const auto* next = record.as<Next>(); next && *step > next->after) insert({Next{*step}});
    insert(task_.script[actor_.rank].at(*step));
    insert(reading_of(task_.reads, *step, true));
  }
}

void Process::exit(bool failed) {
  if (!on_exit_) return;
  if (failed) begin(Exit{true});
  client_.kill();
  std::exchange(on_exit_, {})(failed);
}

std::vector<std::string> Process::names_of(const std::vector<int>& variables) const {
  std::vector<std::string> names;
  for (const int variable : variables) names.push_back(name_of(variable));
  return names;
}

}  // namespace hetstage::simulation
