#include "model.hpp"

#include "../printing.hpp"

namespace hetstage::simulation::files {
namespace {

using Style = Plot::Style;
using Opens = std::vector<const Open*>;

class Model {
 public:
  Model(const Plot& plot, const History& history, const FileHistory& files)
      : plot_(plot), history_(history), files_(files) {
    for (const auto& [id, write] : files.writes) has_restarted_ |= write.actor.attempt > 0;
    for (const Open& open : files.opens) {
      const auto& [task, rank, iteration, attempt] = open.actor;
      by_reader_[{task, attempt, rank, open.writer}].push_back(&open);
    }
  }

  void check() const {
    if (history_.hangs) throw Violation("the run hangs: " + show(history_.status));
    for (const Open& open : files_.opens) check_answer(open);
    check_sharing();
    if (!history_.failed_tasks.empty()) return;
    for (const auto& [reader, opens] : by_reader_) {
      plot_.has_one_name() ? check_versions(opens) : check_series(opens);
    }
    check_followers();
    check_outputs();
    check_early_states();
    check_leftovers();
  }

 private:
  [[noreturn]] void complain(const Open& open, const std::string& what) const {
    throw Violation(text(show(plot_.scenario, open.actor), " opens ",
                         plot_.name(open.writer, open.round), ", and ", what));
  }

  /// Whether the reader is owed all that its `every` picks.
  bool is_owed_all(const Actor& actor) const {
    const auto& [plan, sees_disk, keeps, datasets] = plot_.reader(actor.task);
    return !plan.latest && !plan.drop && plan.share.empty() && (actor.attempt == 0 || keeps) &&
           (plan.every == 1 || !has_restarted_) && (plan.window == 0 || plot_.writers() == 1);
  }

  void check_answer(const Open& open) const {
    if (const Write* write = open.given) {
      const bool is_its_round = plot_.has_one_name() || write->round == open.round;
      if (write->actor.rank != open.writer || !is_its_round) complain(open, "gets another file");
      if (!write->is_closing && plot_.style != Style::flushing)
        complain(open, "gets a file that was never closed");
    } else if (open.failure->code != ErrorCode::missing && history_.failed_tasks.empty()) {
      complain(open, "is told " + show(*open.failure));
    }
  }

  void check_series(const Opens& opens) const {
    for (const Open* open : opens) {
      const bool is_due = open->round % plot_.reader(open->actor.task).plan.every == 0;
      if (is_due && !open->given && is_owed_all(open->actor)) complain(*open, "does not find it");
      if (!is_due && open->given && !has_restarted_) complain(*open, "gets what `every` skips");
    }
  }

  /// Whether a reader has had its first version twice, as a disk would have given it. That is the
  /// manual's rule for a writer that goes on to more than `queue` files of other names, as one does
  /// that is killed before its renames. The run must then fail, unless any version will do.
  bool is_misled(const Opens& opens) const {
    return plot_.style == Style::rotate && has_restarted_ && opens.size() > 1 && opens[0]->given &&
           opens[0]->given == opens[1]->given;
  }

  void check_versions(const Opens& opens) const {
    const Open& last = *opens.back();
    const auto& [plan, sees_disk, keeps, datasets] = plot_.reader(last.actor.task);
    if (is_misled(opens) && (plan.latest || !files_.review.faults.empty())) return;
    const bool gets_each =
        is_owed_all(last.actor) && !sees_disk && !has_restarted_ && plot_.style != Style::flushing;
    const Write* before = nullptr;
    for (const Open* open : opens) {
      const Write* write = open->given;
      if (write && before &&
          std::pair(write->actor.attempt, write->round) <
              std::pair(before->actor.attempt, before->round)) {
        complain(*open, "goes back to an older version");
      }
      const int due = before ? before->round + plan.every : 0;
      if (gets_each && due < plot_.rounds() && (!write || write->round != due))
        complain(*open, text("does not get the version of round ", due));
      before = write ? write : before;
    }
    const bool has_quit = last.round + 1 >= plot_.scenario.tasks[last.actor.task].quits_at;
    const bool must_reach_end = plan.every == 1 && is_last_attempt(last.actor) && !has_quit &&
                                (last.actor.attempt == 0 || keeps) &&
                                (plan.window == 0 || plot_.writers() == 1);
    if (must_reach_end && (!before || before->round + 1 != plot_.rounds()))
      complain(last, "never gets the last version");
  }

  /// A follower fails if a crash has taken steps that it is owed.
  void check_followers() const {
    for (const auto& [follower, rounds] : files_.followed) {
      const auto& [task, attempt, rank] = follower;
      const auto& [plan, sees_disk, keeps, datasets] = plot_.reader(task);
      if (has_restarted_ || attempt > 0) continue;
      if (std::ranges::count(rounds, -1) > 0) throw Violation("a follower's step is gone");
      if (std::ranges::adjacent_find(rounds, std::greater_equal()) != rounds.end())
        throw Violation("a follower goes back to an earlier flush");
      const Step due = std::min<Step>(plot_.rounds(), plot_.scenario.tasks[task].quits_at);
      if (!plan.latest && !plan.drop && !sees_disk && history_.attempts.at(task) == 0 &&
          std::ssize(rounds) != due)
        throw Violation("a follower misses a flush");
    }
  }

  bool is_last_attempt(const Actor& actor) const {
    return history_.attempts.at(actor.task) == actor.attempt;
  }

  void check_sharing() const {
    std::map<std::pair<std::string, const Write*>, int> takers;
    for (const Open& open : files_.opens) {
      const std::string& share = plot_.reader(open.actor.task).plan.share;
      if (!open.given || share.empty()) continue;
      if (takers.try_emplace({share, open.given}, open.actor.task).first->second != open.actor.task)
        complain(open, "gets a file that another copy has had");
    }
  }

  /// Of each name, the last write is on a disk. If nobody has opened or skipped it, it must stay.
  void check_outputs() const {
    std::map<std::string, const Write*> on_disk;
    for (const auto& [id, write] : files_.writes) {
      if (write.actor.attempt != history_.attempts.at(Plot::writer)) continue;
      const Write*& last = on_disk[plot_.name(write.actor.rank, write.round)];
      if (!last || write.round > last->round) last = &write;
    }
    const bool may_skip = std::ranges::any_of(plot_.plan().readers, [](const auto& reader) {
      const wire::ReaderPlan& plan = reader.plan;
      return plan.every > 1 || plan.window > 0 || plan.latest || plan.drop ||
             !reader.datasets.empty();
    });
    for (const auto& [name, write] : on_disk) {
      const auto is_of_its_name = [&, &name = name](const Open& open) {
        return open.given && plot_.name(open.writer, open.round) == name;
      };
      const bool was_opened = has_restarted_ && !plot_.has_one_name()
                                  ? std::ranges::any_of(files_.opens, is_of_its_name)
                                  : std::ranges::count(files_.opens, write, &Open::given) > 0;
      const bool is_listed = std::ranges::any_of(files_.review.entries, [&](const auto& entry) {
        return entry.write == write->id && entry.name == name;
      });
      if (!is_listed && !was_opened && !may_skip && !has_killed_readers())
        throw Violation(name + " is lost, though nobody has read it");
    }
  }

  /// One may have been granted a file that it has not heard of.
  bool has_killed_readers() const {
    return std::ranges::any_of(history_.attempts, [](const auto& entry) {
      return entry.first != Plot::writer && entry.second > 0;
    });
  }

  void check_early_states() const {
    bool is_early = false,
         may_fail = plot_.style == Style::append || plot_.style == Style::flushing;
    for (const auto& [reader, opens] : by_reader_) {
      const Open& last = *opens.back();
      const auto& [plan, sees_disk, keeps, datasets] = plot_.reader(last.actor.task);
      may_fail |= is_misled(opens);
      is_early |= plot_.style == Style::append && last.given && !plan.latest && !sees_disk &&
                  plan.every == 1 && !has_restarted_ && is_last_attempt(last.actor) &&
                  last.given->round + 1 < plot_.rounds();
    }
    const auto& faults = files_.review.faults;
    if (is_early && faults.empty()) throw Violation("a reader is left with an early state");
    if (!may_fail && !faults.empty()) throw Violation("a sound run is failed: " + faults.front());
  }

  void check_leftovers() const {
    if (plot_.plan().keep_all || plot_.plan().readers.empty()) return;
    const wire::Status& status = history_.status;
    const auto all = std::ranges::find(status.variables, "*.h5", &wire::VariableStatus::name);
    if (all->steps_held != std::ssize(files_.review.entries) ||
        (all->steps_held == 0 && status.stats.resident_bytes > 0)) {
      throw Violation("something is left at the end: " + show(status));
    }
  }

  const Plot& plot_;
  const History& history_;
  const FileHistory& files_;
  bool has_restarted_ = false;                     ///< The writer.
  std::map<std::array<int, 4>, Opens> by_reader_;  ///< By task, attempt, rank and writer.
};

}  // namespace

void check(const Plot& plot, const History& history, const FileHistory& files, Counts& counts) {
  Model(plot, history, files).check();
  counts["runs that end well"] += history.failed_tasks.empty();
  counts["early states"] += !files.review.faults.empty();
  counts["unread outputs"] += std::ssize(files.review.entries);
  for (const Open& open : files.opens) ++counts[open.given ? "opens" : "files not found"];
}

}  // namespace hetstage::simulation::files
