#include "server/flow/steps/catalog.hpp"

#include "base/text.hpp"

namespace hetstage::server {

Run* Catalog::find_run(const std::string& name) {
  return const_cast<Run*>(std::as_const(*this).find_run(name));
}

const Run* Catalog::find_run(const std::string& name) const {
  const auto found = runs.find(name);
  return found == runs.end() ? nullptr : &found->second;
}

Variable* Catalog::find(std::uint64_t id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

Variable& Catalog::to_read(Task& task, int rank, const std::string& name) {
  if (!changes_.journal || !task.state.run.empty()) return to_write(task, rank, name);
  const auto meant = task.followed.find({name, rank});
  return meant != task.followed.end() ? *meant->second : shared(name);
}

Variable& Catalog::to_follow(Task& task, int rank, const std::string& name, bool begins) {
  if (begins) end_pass(task, rank, name);
  Variable& variable = to_read(task, rank, name);
  if (changes_.journal && task.state.run.empty() &&
      task.followed.emplace(std::pair(name, rank), &variable).second) {
    changes_.task(task.plan().name);
    changes_.variable(variable);
  }
  return variable;
}

void Catalog::end_pass(Task& task, int rank, const std::string& name) {
  if (task.followed.erase({name, rank}) > 0) changes_.task(task.plan().name);
}

Variable& Catalog::to_write(Task& task, int rank, const std::string& name) {
  if (!changes_.journal) return at({}, name);
  if (!task.state.run.empty()) {
    const Run* run = find_run(task.state.run);
    return run && run->external.contains(name) ? *run->external.at(name) : at(task.state.run, name);
  }
  end_pass(task, rank, name);
  Variable* named = find_qualified(name);
  return named ? *named : at({}, name);
}

Variable& Catalog::shared(const std::string& name) {
  if (Variable* named = find_qualified(name)) return *named;
  const auto candidates = in_use(name);
  if (candidates.size() < 2) return at(candidates.empty() ? "" : candidates[0]->run, name);
  std::vector<std::string> names;
  for (const Variable* variable : candidates) names.push_back(variable->name);
  throw Error(ErrorCode::missing,
              text("several runs have a variable ", in_quotes(name),
                   ". Connect to a run's folder, or name one of: ", listed(names), "."));
}

Variable& Catalog::declare(const std::string& run, const std::string& label) {
  const auto awaited = variables.find({label, {}});
  if (!run.empty() && awaited != variables.end() && !awaited->second.in_use() &&
      !awaited->second.ever_put() && !variables.contains({label, run})) {
    auto entry = variables.extract(awaited);
    entry.key().second = entry.mapped().run = run;
    entry.mapped().name = qualified(run, label);
    variables.insert(std::move(entry));
  }
  return at(run, label);
}

std::optional<std::string> Catalog::name_for(const Task& task, const Variable& variable) const {
  if (variable.run == task.state.run) return variable.label;
  if (task.state.run.empty()) {
    const bool is_plain = in_use(variable.label) == std::vector{&variable};
    return is_plain ? variable.label : variable.name;
  }
  if (const Run* run = find_run(task.state.run)) {
    for (const auto& [name, external] : run->external) {
      if (external == &variable) return name;
    }
  }
  return std::nullopt;
}

Variable& Catalog::add(const Variable::State& state) {
  last_id_ = std::max(last_id_, state.id);
  const Key key{state.label, state.run};
  Variable& variable =
      variables.try_emplace(key, state, policy_, mail_, changes_, storage_, by_id_).first->second;
  return *(by_id_[state.id] = &variable);
}

void Catalog::sweep(const std::set<const Variable*>& referred_to) {
  std::erase_if(variables, [&](const auto& entry) {
    const Variable& variable = entry.second;
    // That a step has been deleted, or a stream has ended, is worth remembering.
    const bool is_remembered =
        !variable.is_spent() && (variable.ever_put() || variable.writers.ended() || variable.plan);
    if (variable.in_use() || referred_to.contains(&variable) ||
        (is_remembered && (variable.run.empty() || runs.contains(variable.run)))) {
      return false;
    }
    by_id_.erase(variable.id);
    if (changes_.journal) changes_.journal->erase(key_of('v', variable.id));
    return true;
  });
  swept_size_ = variables.size();
}

Variable& Catalog::at(const std::string& run, const std::string& label) {
  const auto found = variables.find({label, run});
  return found != variables.end() ? found->second : add({last_id_ + 1, run, label});
}

Variable* Catalog::find_qualified(const std::string& name) {
  const auto colon = name.find(':');
  if (colon == 0 || colon == std::string::npos) return nullptr;
  const Key key{name.substr(colon + 1), name.substr(0, colon)};
  return variables.contains(key) || runs.contains(key.second) ? &at(key.second, key.first)
                                                              : nullptr;
}

/// The variables in use with this label: the service's own or, failing that, those of runs.
std::vector<const Variable*> Catalog::in_use(const std::string& label) const {
  std::vector<const Variable*> found;
  for (auto next = variables.lower_bound({label, {}});
       next != variables.end() && next->first.first == label; ++next) {
    if (next->second.in_use()) found.push_back(&next->second);
    if (!found.empty() && next->second.run.empty()) break;
  }
  return found;
}

}  // namespace hetstage::server
