#pragma once

#include <map>
#include <set>

#include "server/core/ids.hpp"
#include "server/durable/journal.hpp"

namespace hetstage::server {

class Variable;

/// What has changed since flow control's journal was last brought up to date.
struct JournalChanges {
  /// Null in a private service, where all methods do nothing.
  Journal* journal = nullptr;

  std::set<std::string> runs;
  std::set<std::string> tasks;
  std::set<Variable*> variables;
  std::set<std::pair<Variable*, Step>> steps;
  std::set<std::tuple<Variable*, std::string, int>> ranks;
  std::map<std::string, std::string> entries;  ///< Other entries, encoded. An empty value erases.

  void run(const std::string& name) {
    if (journal) runs.insert(name);
  }
  void task(const std::string& name) {
    if (journal) tasks.insert(name);
  }
  void variable(Variable& variable) {
    if (journal) variables.insert(&variable);
  }
  void step(Variable& variable, Step step) {
    if (journal) variables.insert(steps.emplace(&variable, step).first->first);
  }
  /// The rank's position in the variable, as a reader or a writer.
  void rank(Variable& variable, const std::string& task, int rank) {
    if (!journal) return;
    variables.insert(&variable);
    ranks.emplace(&variable, task, rank);
  }
  void all_ranks(Variable& variable, const std::string& task, int count) {
    for (int number = 0; journal && number < count; ++number) rank(variable, task, number);
  }

  template <class Record>
  void write_later(const std::string& key, const Record& record) {
    if (journal) entries[key] = stored(record);
  }
  void erase_later(const std::string& key) {
    if (journal) entries[key].clear();
  }
  /// For an entry that must be in the journal before a store acts on it.
  void write_now(const std::string& key, const std::string& value) {
    if (!journal) return;
    entries.erase(key);
    journal->write({{key, value}});
  }
  void erase_now(const std::string& key) { write_now(key, {}); }

  /// Erases the step at once, before any store drops its blocks.
  void freed(StepId id) {
    if (journal) journal->erase(key_of('s', id));
  }
};

}  // namespace hetstage::server
