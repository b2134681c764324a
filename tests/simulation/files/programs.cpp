#include "programs.hpp"

#include "../printing.hpp"

namespace hetstage::simulation::files {
namespace {

using Style = Plot::Style;

/// The step that has a file's metadata.
Dataset metadata_of(const Write& write) { return {write.version, write.id}; }

/// What a close makes of the last flush's `state`.
Dataset final_state_of(const Write& write) {
  return {{write.version.name + "/state", write.version.step}, write.flushes.back().state.value};
}

class Writer final : public Connector {
 public:
  Writer(const FileSetting& setting, Actor actor, OnExit on_exit)
      : Connector(setting, actor, std::move(on_exit)) {}

 private:
  void main() override {
    const Write* left = plot_.style == Style::flushing ? at_path() : nullptr;
    if (!left || left->flushed == 0) return begin(Verb::create, nullptr);
    setting_.world.count("restarts from a flush");
    round_ = left->flushed;
    begin(Verb::change, left);
  }

  std::string name() const {
    return plot_.renames() ? text("new", actor_.rank, ".h5") : plot_.name(actor_.rank, round_);
  }

  const Write* at_path() const {
    const auto found = setting_.files.writes.find(setting_.folder.path_state_of(name()).id);
    return found == setting_.files.writes.end() ? nullptr : &found->second;
  }

  const wire::FileReply& granted(const wire::Reply& reply) const {
    if (const auto* answer = std::get_if<wire::FileReply>(&reply)) return *answer;
    throw Violation(text(show(setting_.scenario, actor_), " is refused: ", show(reply)));
  }

  void begin(Verb verb, const Write* before) {
    const wire::WriteId id = setting_.world.random.bits() | 1;
    send_call(verb, name(), id, [=, this](const wire::Reply& reply) {
      const wire::FileReply& answer = granted(reply);
      if (answer.write != id ||
          answer.before != (before ? before->version : wire::StepName{"", -1}))
        throw Violation(text(show(setting_.scenario, actor_), " is given another file to write"));
      write_ = &(setting_.files.writes[id] = {id, actor_, round_ - 1, answer.version});
      if (before)
        write_->datasets.assign(before->datasets.begin(), before->datasets.begin() + round_);
      verify(write_->datasets, [this] { round_ < plot_.rounds() ? add_dataset() : close(); });
    });
  }

  void add_dataset() {
    const auto& [key, step] = write_->version;
    const Dataset dataset{{text(key, "/d", round_), step}, setting_.world.random.bits() | 1};
    put(dataset, [=, this] {
      write_->datasets.push_back(dataset);
      write_->round = round_;
      plot_.style == Style::flushing ? flush() : close();
    });
  }

  Dataset private_part(const char* kind) const {
    const auto& [key, step] = write_->version;
    return {{text(key, "/./", kind, round_), step}, setting_.world.random.bits() | 1};
  }

  void flush() {
    const Flush next{round_, private_part("log"), private_part("state")};
    wire::FileChanges changes{.log = {next.log.part, 1}};
    changes.datasets = {{write_->version.name + "/state", next.state.part, dataset_shape}};
    if (!write_->flushes.empty()) {
      const Flush& last = write_->flushes.back();
      changes.retired = {last.log.part.name, last.state.part.name};
    }
    write_->flushes.push_back(next);
    const auto flushed = [this](const wire::Reply& reply) {
      granted(reply);
      write_->flushed = write_->datasets.size();
      ++round_ < plot_.rounds() ? add_dataset() : name_state();
    };
    put(next.state, [=, this] {
      put(next.log,
          [=, this] { send_call(Verb::flush, name(), write_->id, flushed, {.changes = changes}); });
    });
  }

  void name_state() {
    const std::string variable = final_state_of(*write_).part.name;
    const wire::FileChanges changes{
        .renamed = {{write_->flushes.back().state.part.name, variable}}};
    const auto arranged = [=, this](const wire::Reply& reply) {
      granted(reply);
      setting_.world.count("renamed datasets");
      ask(wire::Finish{variable}, [this](const wire::Reply&) { close(); });
    };
    write_->is_closing = true;
    send_call(Verb::apply, name(), write_->id, arranged, {.changes = changes});
  }

  void close() {
    std::vector parts{write_->version};
    for (const Dataset& dataset : write_->datasets) parts.push_back(dataset.part);
    if (!write_->flushes.empty()) parts.push_back(final_state_of(*write_).part);
    const auto closed = [this](const wire::Reply& reply) {
      granted(reply);
      write_->is_closed = true;
      call([this] { plot_.renames() ? move_into_place() : read_own_file(); });
    };
    put(metadata_of(*write_), [=, this] {
      write_->is_closing = true;
      send_call(Verb::publish, name(), write_->id, closed, {.parts = parts});
    });
  }

  /// A placeholder has only its first path, so some go by way of a second.
  void move_into_place() {
    const std::string to = plot_.name(actor_.rank, round_),
                      between = text("checked", actor_.rank, ".h5");
    const auto done = [this] { next_round(); };
    if (!setting_.world.random.percent(30)) return rename(name(), to, done);
    rename(name(), between, [=, this] { rename(between, to, done); });
  }

  void rename(const std::string& from, const std::string& to, Then then) {
    if (setting_.world.random.percent(20)) setting_.cluster.crash_now();
    call([=, this] {
      if (setting_.folder.path_state_of(from).id != write_->id)
        throw Violation("a file has gone before its writer renames it");
      setting_.world.count("renames");
      setting_.folder.rename(from, to);
      // A single server needs no report, so it also serves programs that nothing is preloaded in.
      const auto& service = setting_.scenario.service;
      if (!service.persistent && service.servers == 1 && setting_.world.random.percent(70))
        return then();
      send_call(Verb::rename, to, 0, [=](const wire::Reply&) { then(); },
                {.renamed_from = setting_.folder.path_of(from)});
    });
  }

  /// Now and then it keeps a file open for reading, until it has written the next.
  void read_own_file() {
    if (const Write* kept = std::exchange(kept_open_, nullptr)) {
      return verify(kept->datasets, [=, this] {
        send_call(Verb::close, "", kept->id, [this](const wire::Reply&) { next_round(); });
      });
    }
    if (round_ + 1 >= plot_.rounds() || !setting_.world.random.percent(20)) return next_round();
    send_call(Verb::open, name(), 0, [this](const wire::Reply& reply) {
      if (granted(reply).write != write_->id) throw Violation("a writer misses its own file");
      setting_.world.count("files kept open");
      kept_open_ = write_;
      next_round();
    });
  }

  void next_round() {
    if (++round_ >= plot_.rounds()) return exit(false);
    plot_.style == Style::append ? begin(Verb::change, write_) : begin(Verb::create, nullptr);
  }

  int round_ = 0;
  Write* write_ = nullptr;
  const Write* kept_open_ = nullptr;
};

/// Opens each writer's file of each round. One name it opens until that is not found, or until it
/// has had the last round.
class Reader final : public Connector {
 public:
  Reader(const FileSetting& setting, Actor actor, OnExit on_exit)
      : Connector(setting, actor, std::move(on_exit)) {}

 private:
  void main() override {
    const int writer = turn_ % plot_.writers(), round = turn_ / plot_.writers();
    ++turn_;
    if (round >= setting_.scenario.tasks[actor_.task].quits_at ||
        (plot_.has_one_name() ? std::ssize(finished_) == plot_.writers()
                              : round == plot_.rounds())) {
      return exit(false);
    }
    if (finished_.contains(writer)) return main();
    send_call(Verb::open, plot_.name(writer, round), 0, [=, this](const wire::Reply& reply) {
      read(setting_.files.opens.emplace_back(Open{actor_, writer, round}), reply);
    });
  }

  void read(Open& open, const wire::Reply& reply) {
    if (const auto* failure = std::get_if<wire::Failure>(&reply)) {
      open.failure = *failure;
      if (plot_.has_one_name()) finished_.insert(open.writer);
      return failure->code == ErrorCode::missing ? main() : exit(true);
    }
    const auto& answer = std::get<wire::FileReply>(reply);
    if (answer.write == 0) {  // HDF5 finds nothing at the path.
      return read(open, wire::Failure{ErrorCode::missing, "no such file"});
    }
    const Write& write = *(open.given = &setting_.files.writes.at(answer.write));
    if (answer.version != write.version) throw Violation("a grant names another write's steps");
    const bool is_again = std::exchange(last_[open.writer], &write) == &write;
    if (plot_.has_one_name() && (write.round + 1 == plot_.rounds() || is_again))
      finished_.insert(open.writer);
    std::vector datasets = write.datasets;
    write.is_closed ? datasets.push_back(metadata_of(write))
                    : datasets.resize(write.is_closing ? datasets.size() : write.flushed);
    if (write.is_closed && !write.flushes.empty()) datasets.push_back(final_state_of(write));
    for (const Flush& flush : write.flushes) {
      if (flush.log.part != answer.log.variable) continue;
      datasets.push_back(flush.log);
      if (!write.is_closing) datasets.push_back(flush.state);
    }
    verify(std::move(datasets), [this, id = write.id] {
      send_call(Verb::close, "", id, [this](const wire::Reply&) { main(); });
    });
  }

  int turn_ = 0;
  std::set<int> finished_;            ///< Writers.
  std::map<int, const Write*> last_;  ///< By writer.
};

/// Loops over the steps of the first file's `state`.
class Follower final : public Connector {
 public:
  Follower(const FileSetting& setting, Actor actor, OnExit on_exit)
      : Connector(setting, actor, std::move(on_exit), true),
        variable_(plot_.reader(actor.task).datasets.front()),
        rounds_(setting.files.followed[{actor.task, actor.attempt, actor.rank}]) {}

 private:
  void main() override {
    if (std::ssize(rounds_) >= setting_.scenario.tasks[actor_.task].quits_at) return exit(false);
    ask(wire::NextStep{{variable_}, step_}, [this](const wire::Reply& reply) {
      const auto* offer = std::get_if<wire::StepOffer>(&reply);
      if (is_lost_in_crash(reply) || !offer || !offer->step) return exit(!offer);
      step_ = *offer->step;
      // Until its close, a file that is written once has a step for each round.
      const bool is_its_round = std::ranges::none_of(setting_.files.writes, [](const auto& entry) {
        return entry.second.is_closing || entry.second.actor.attempt > 0;
      });
      get({variable_, step_}, [=, this](std::optional<Value> value, const wire::Reply& reply) {
        if (is_lost_in_crash(reply)) return exit(true);
        setting_.world.count("followed flushes");
        rounds_.push_back(value ? round_of(*value) : -1);
        if (value && is_its_round && rounds_.back() != step_ && actor_.attempt == 0)
          throw Violation("a follower gets another flush than it was offered");
        main();
      });
    });
  }

  bool is_lost_in_crash(const wire::Reply& reply) const {
    const auto* failure = std::get_if<wire::Failure>(&reply);
    if (!failure || failure->message.find("lost in a crash") == std::string::npos) return false;
    if (!setting_.cluster.has_crashed()) throw Violation("a follower is told " + show(reply));
    setting_.world.count("flushes lost in crashes");
    return true;
  }

  int round_of(Value state) const {
    for (const auto& [id, write] : setting_.files.writes) {
      for (const Flush& flush : write.flushes) {
        if (flush.state.value == state) return flush.round;
      }
    }
    throw Violation("a follower gets what no flush has written");
  }

  const std::string variable_;
  std::vector<int>& rounds_;
  Step step_ = -1;
};

}  // namespace

std::unique_ptr<Program> spawn(const FileSetting& setting, Actor actor, Program::OnExit on_exit) {
  if (actor.task == Plot::writer) return std::make_unique<Writer>(setting, actor, on_exit);
  if (setting.plot.follows(actor.task)) return std::make_unique<Follower>(setting, actor, on_exit);
  return std::make_unique<Reader>(setting, actor, on_exit);
}

}  // namespace hetstage::simulation::files
