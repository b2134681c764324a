#include "connector.hpp"

#include "../printing.hpp"

namespace hetstage::simulation::files {
namespace {

const Dims dataset_shape{2, 3};

wire::Hello proxy_hello(const Setting& setting, const Actor& actor) {
  wire::Hello hello = setting.hello_to_run();
  hello.proxy_for = {setting.scenario.tasks[actor.task].name(), actor.rank};
  return hello;
}

}  // namespace

Connector::Connector(const FileSetting& setting, Actor actor, OnExit on_exit)
    : setting_(setting),
      plot_(setting.plot),
      actor_(actor),
      on_exit_(std::move(on_exit)),
      orders_(setting.world, setting.cluster, setting.gateway(actor), proxy_hello(setting, actor)),
      data_(setting.world, setting.cluster, setting.gateway(actor), proxy_hello(setting, actor)) {
  orders_.after(setting.pause(),
                [this] { orders_.open([this] { data_.open([this] { main(); }); }); });
}

void Connector::call(Then then) {
  orders_.after(setting_.pause(), [=, this] {
    if (calls_to_live_ && --*calls_to_live_ < 0) {
      calls_to_live_.reset();
      orders_.after(setting_.world.random.between(0, 3) * setting_.cluster.delay(),
                    [this] { kill(); });
    }
    then();
  });
}

void Connector::order(Verb verb, const std::string& name, wire::WriteId write, Answered then,
                      std::vector<wire::StepName> parts) {
  call([=, this] {
    wire::FileCall request{.verb = verb,
                           .task = setting_.scenario.tasks[actor_.task].name(),
                           .rank = actor_.rank,
                           .write = write,
                           .parts = parts};
    if (verb == Verb::flush || verb == Verb::publish) {
      request.changes.serial = ++changes_;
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
    orders_.ask(request, {}, [=, this, found = request.found](const Client::Result& result) {
      setting_.world.note(show(setting_.scenario, actor_), " is told ", show(result.reply));
      const auto* grant = std::get_if<wire::FileReply>(&result.reply);
      const bool is_about_path = verb < Verb::join && !(grant && grant->write != 0);
      if (is_about_path && setting_.folder.path_state_of(name) != found) {
        return order(verb, name, write, then);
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
  const auto complain = [=, this](const std::string& what) {
    throw Violation(text(show(setting_.scenario, actor_), " has a file open, and step ",
                         dataset.part.step, " of ", dataset.part.name, " gives ", what));
  };
  const auto answered = [=, this](const Client::Result& result) {
    if (!std::holds_alternative<wire::GetReply>(result.reply)) complain(show(result.reply));
    verify(datasets, then);
  };
  const auto compare = [=](const std::vector<Value>& values) {
    if (values != std::vector(product(dataset_shape), dataset.value)) complain("other data");
  };
  call([=, this] { data_.get({dataset.part.name, dataset.part.step}, {}, answered, compare); });
}

void Connector::exit(bool failed) {
  if (calls_to_live_) calls_to_live_ = 0;
  call([=, this] { data_.close(failed ? "has failed" : "", [=, this](bool) { end(failed); }); });
}

void Connector::end(bool failed) {
  if (!on_exit_) return;
  setting_.world.note(show(setting_.scenario, actor_), failed ? " fails" : " ends");
  orders_.kill();
  data_.kill();
  std::exchange(on_exit_, {})(failed);
}

}  // namespace hetstage::simulation::files
