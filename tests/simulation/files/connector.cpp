#include "connector.hpp"

#include "../printing.hpp"

namespace hetstage::simulation::files {
namespace {

wire::Hello task_hello(const Setting& setting, const Actor& actor) {
  wire::Hello hello = setting.hello_to_run();
  hello.task = setting.scenario.tasks[actor.task].name();
  hello.rank = actor.rank;
  hello.ranks = setting.scenario.tasks[actor.task].plan.ranks;
  return hello;
}

wire::Hello proxy_hello(const Setting& setting, const Actor& actor) {
  wire::Hello hello = setting.hello_to_run();
  hello.proxy_for = {setting.scenario.tasks[actor.task].name(), actor.rank};
  return hello;
}

}  // namespace

Connector::Connector(const FileSetting& setting, Actor actor, OnExit on_exit, bool is_task)
    : setting_(setting),
      plot_(setting.plot),
      actor_(actor),
      on_exit_(std::move(on_exit)),
      calls_(setting.world, setting.cluster, setting.gateway(actor), proxy_hello(setting, actor)),
      data_(setting.world, setting.cluster, setting.gateway(actor),
            (is_task ? task_hello : proxy_hello)(setting, actor)) {
  calls_.after(setting.pause(),
               [this] { calls_.open([this] { data_.open([this] { main(); }); }); });
}

void Connector::call(Then then) {
  calls_.after(setting_.pause(), [=, this] {
    if (calls_to_live_ && --*calls_to_live_ < 0) {
      calls_to_live_.reset();
      calls_.after(setting_.world.random.between(0, 3) * setting_.cluster.delay(),
                   [this] { kill(); });
    }
    then();
  });
}

void Connector::send_call(Verb verb, const std::string& name, wire::WriteId write, Answered then,
                          wire::FileCall details) {
  call([=, this] {
    wire::FileCall request = details;
    request.verb = verb;
    request.task = setting_.scenario.tasks[actor_.task].name();
    request.rank = actor_.rank;
    request.write = write;
    request.changes.serial = ++changes_;
    if (verb == Verb::flush || verb == Verb::publish) {
      if (setting_.folder.path_state_of(name).id != write)
        setting_.folder.leave_placeholder(name, write);
    }
    if (!name.empty()) {
      request.path = setting_.folder.path_of(name);
      request.alias = name;
      request.found = setting_.folder.path_state_of(name);
      request.site = {text("host", setting_.gateway(actor_)), 1};
    }
    setting_.world.note(show(setting_.scenario, actor_), " orders ", show(request));
    calls_.ask(request, {}, [=, this, found = request.found](const Client::Result& result) {
      setting_.world.note(show(setting_.scenario, actor_), " is told ", show(result.reply));
      const auto* answer = std::get_if<wire::FileReply>(&result.reply);
      const bool is_about_path = verb < Verb::rename && !(answer && answer->write != 0);
      if (is_about_path && setting_.folder.path_state_of(name) != found) {
        return send_call(verb, name, write, then);
      }
      then(result.reply);
    });
  });
}

void Connector::put(const Dataset& dataset, Then then) {
  call([=, this] {
    const wire::Put request{{dataset.part.name, dataset.part.step, {"<u8", 8}, dataset_shape},
                            Box::whole(dataset_shape),
                            c_order(2)};
    const std::vector values(product(dataset_shape), dataset.value);
    const std::string bytes(reinterpret_cast<const char*>(values.data()), 8 * values.size());
    const auto way = setting_.world.random.one_of({Put::Way::inlined, Put::Way::placed});
    data_.put(request, bytes, way, {}, [=](const Client::Result& result) {
      if (!std::holds_alternative<wire::Done>(result.reply))
        throw Violation(text(show(request), " gives ", show(result.reply)));
      then();
    });
  });
}

void Connector::verify(std::vector<Dataset> datasets, Then then) {
  if (datasets.empty()) return then();
  const Dataset dataset = datasets.back();
  datasets.pop_back();
  get(dataset.part, [=, this](std::optional<Value> value, const wire::Reply& reply) {
    if (value == dataset.value) return verify(datasets, then);
    throw Violation(text(show(setting_.scenario, actor_), " has a file open, and step ",
                         dataset.part.step, " of ", dataset.part.name, " gives ",
                         value ? "other data" : show(reply)));
  });
}

void Connector::get(const wire::StepName& part,
                    std::function<void(std::optional<Value>, const wire::Reply&)> then) {
  const auto answered = [=](const Client::Result& result) {
    if (std::holds_alternative<wire::Failure>(result.reply)) then(std::nullopt, result.reply);
  };
  const auto read = [=](const std::vector<Value>& values) {
    if (values != std::vector(product(dataset_shape), values.at(0)))
      throw Violation(part.name + " is a mix of two writes");
    then(values.front(), wire::Done{});
  };
  call([=, this] { data_.get({part.name, part.step}, {}, answered, read); });
}

void Connector::ask(wire::Request request, Answered then) {
  call([=, this] {
    data_.ask(request, {}, [=](const Client::Result& result) { then(result.reply); });
  });
}

void Connector::exit(bool failed) {
  if (calls_to_live_) calls_to_live_ = 0;
  call([=, this] { data_.close(failed ? "has failed" : "", [=, this](bool) { end(failed); }); });
}

void Connector::end(bool failed) {
  if (!on_exit_) return;
  setting_.world.note(show(setting_.scenario, actor_), failed ? " fails" : " ends");
  calls_.kill();
  data_.kill();
  std::exchange(on_exit_, {})(failed);
}

}  // namespace hetstage::simulation::files
