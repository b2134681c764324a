#include "model.hpp"

namespace hetstage::simulation {
namespace {

/// Says whether a call may fail as it has.
class Excuses {
 public:
  Excuses(const Evidence& evidence, const Record& record)
      : evidence_(evidence),
        scenario_(evidence.scenario),
        writes_(evidence.writes),
        record_(record),
        task_(evidence.task_of(record)),
        code_(record.failure->code) {}

  bool operator()(const Put& put) const {
    if (code_ == ErrorCode::full) return scenario_.service.is_tight && !scenario_.service.spills;
    if (code_ == ErrorCode::peer_failed)
      return may_be_given(put) && may_have_lost_loan(put.variable, put.step);
    return code_ == ErrorCode::workflow &&
           (is_late(record_, put) || was_passed_in_silence(put) || was_left_out_before(put) ||
            was_refused_before(put) || comes_after_the_end(put));
  }

  bool operator()(const EndStep& end) const {
    return code_ == ErrorCode::workflow && !end.abort && any_record([&](const Record& other) {
             return other.end_step == &record_ && is_late(other, *other.as<Put>());
           });
  }

  bool operator()(const Get& get) const {
    const auto& [variable, step, box, was_offered] = get;
    const bool is_there = was_offered && scenario_.variables[variable].gives_shape;
    if (code_ == ErrorCode::peer_failed) {
      return (writes_.has_failed_writer(variable) && !is_there) ||
             may_have_lost_loan(variable, step);
    }
    if (code_ != ErrorCode::missing) return false;
    return evidence_.is_onlooker(record_) ||
           (!is_there && !writes_.must_cover(variable, step, box));
  }

  bool operator()(const Info&) const {
    return code_ == ErrorCode::missing && evidence_.is_onlooker(record_);
  }

  /// Whether there is such a hole is for `check_offers` to say.
  bool operator()(const Next&) const {
    const auto has_failed = [&](int variable) { return writes_.has_failed_writer(variable); };
    return code_ == ErrorCode::missing
               ? scenario_.has_workflow
               : code_ == ErrorCode::peer_failed && std::ranges::any_of(task_.reads, has_failed);
  }

  bool operator()(const auto&) const { return false; }

 private:
  /// Among the calls that had begun when this one failed.
  template <class Condition>
  bool any_record(const Condition& condition) const {
    return std::ranges::any_of(evidence_.history.records, [&](const Record& other) {
      return other.begin < record_.end && condition(other);
    });
  }

  bool is_own_rank(const Record& other) const {
    return other.actor.task == record_.actor.task && other.actor.rank == record_.actor.rank;
  }

  bool reads(const Record& other, int variable) const {
    if (const auto* next = other.as<Next>(); next && next->variable)
      return *next->variable == variable;
    return std::ranges::count(evidence_.task_of(other).reads, variable) > 0;
  }

  bool may_have_lost_loan(int variable, Step step) const {
    return std::ranges::any_of(writes_.of(variable, step), [&](const Write& write) {
      return write.put.way == Put::Way::lent &&
             evidence_.history.failed_tasks.contains(write.record.actor.task);
    });
  }

  /// Whether the put would change what a reader may have been given.
  bool is_late(const Record& record, const Put& put) const {
    return may_be_given(put) && !is_repeat(put) &&
           (record.resent || changes(record, put) || may_be_uncheckable(put));
  }

  /// Released steps that are large, or in the way, leave digests of their tiles, which a box may
  /// cut.
  bool may_be_uncheckable(const Put& put) const {
    const Variable& variable = scenario_.variables[put.variable];
    const bool is_large =
        (scenario_.steps - 1) * product(variable.shape) * variable.element_bytes > 1 << 20;
    const auto is_cut = [&](const Write& write) {
      return write.put.box.intersects(put.box) && !put.box.contains(write.put.box);
    };
    return (scenario_.service.is_tight || is_large) &&
           (std::ranges::any_of(writes_.of(put.variable, put.step), is_cut) ||
            may_have_lost_loan(put.variable, put.step));
  }

  bool may_be_given(const Put& put) const {
    return any_record([&](const Record& other) {
      if (!evidence_.is_protected(other) || !reads(other, put.variable)) return false;
      if (const auto* get = other.as<Get>())
        return get->variable == put.variable && get->step == put.step;
      const auto* next = other.as<Next>();
      const bool may_be_lost = other.end == never || other.resent;
      return next && (other.offered == put.step || (may_be_lost && next->after < put.step));
    });
  }

  bool changes(const Record& record, const Put& put) const {
    const auto& writes = writes_.of(put.variable, put.step);
    const int version = task_.recomputes ? record.actor.attempt : 0;
    const auto differs = [&](const Write& write) {
      return write.shown < record_.end && !intersection(write.put.box, put.box).empty() &&
             (write.put.content != put.content || write.version != version);
    };
    const auto has_attrs = [&](const Write& write) {
      const Actor& actor = write.record.actor;
      const bool is_not_discarded =
          !writes_.has_restarted(actor.task) ||
          (actor.task == record.actor.task && actor.attempt == record.actor.attempt);
      return write.put.attrs == put.attrs && write.acknowledged < record.begin && is_not_discarded;
    };
    return std::ranges::any_of(writes, differs) ||
           (!put.attrs.empty() && std::ranges::none_of(writes, has_attrs));
  }

  /// Whether an earlier attempt has made this put, in a step that was complete when that ended.
  bool is_repeat(const Put& put) const {
    if (evidence_.history.has_crashed) return false;  // Puts that are resent may not be counted.
    return std::ranges::any_of(writes_.of(put.variable, put.step), [&](const Write& write) {
      const Actor& actor = write.record.actor;
      if (write.put.serial != put.serial || write.acknowledged == never ||
          actor.attempt == record_.actor.attempt)
        return false;
      return any_record([&](const Record& exit) {
        return exit.as<Exit>() && exit.actor == actor && any_record([&](const Record& next) {
                 return next.offered == put.step && reads(next, put.variable) &&
                        next.end < exit.begin;
               });
      });
    });
  }

  bool has_waited(const Record& next, const Put& put, Time until) const {
    return next.as<Next>() && reads(next, put.variable) && next.begin_time + second <= until;
  }

  /// A rank that has put nothing is waited for one second, once another of its task is further.
  bool was_passed_in_silence(const Put& put) const {
    const auto has_spoken = [&](const Record& other) {
      const Put* earlier = other.as<Put>();
      return earlier && earlier->variable == put.variable && other.actor == record_.actor &&
             other.succeeded() &&
             !any_record([&](const Record& next) { return has_waited(next, put, other.end_time); });
    };
    const auto is_further = [&](const Record& other) {
      const Put* later = other.as<Put>();
      const EndStep* end = other.as<EndStep>();
      return other.actor.task == record_.actor.task && !is_own_rank(other) &&
             ((later && later->variable == put.variable && later->step > put.step) ||
              (end && end->step >= put.step) || other.as<Finish>() || other.as<Exit>());
    };
    const auto is_impatient = [&](const Record& next) {
      return has_waited(next, put, record_.end_time);
    };
    return !put.in_transaction && !any_record(has_spoken) && any_record(is_further) &&
           any_record(is_impatient);
  }

  /// An earlier attempt has moved past the step, and nobody has put that. A crash has the same
  /// effect on an asynchronous put that a later step's has overtaken.
  bool was_left_out_before(const Put& put) const {
    const auto has_moved_past = [&](const Record& other) {
      const Put* later = other.as<Put>();
      const EndStep* end = other.as<EndStep>();
      const bool is_earlier =
          other.actor.attempt < record_.actor.attempt || (record_.resent && put.async);
      return is_own_rank(other) && is_earlier &&
             ((later && later->step > put.step) || (end && end->step >= put.step + end->abort));
    };
    // A restart discards a step of `stage.step` blocks that this rank had not closed by then.
    const auto is_discarded = [&](const Write& write) {
      const Actor& actor = write.record.actor;
      return write.put.in_transaction && actor.task == record_.actor.task &&
             actor.attempt < record_.actor.attempt && !any_record([&](const Record& other) {
               return has_moved_past(other) && other.actor.attempt <= actor.attempt;
             });
    };
    const auto is_there = [&](const Write& write) {
      return write.acknowledged < record_.begin && !is_discarded(write) &&
             !evidence_.history.tolerated_tasks.contains(write.record.actor.task);
    };
    return any_record(has_moved_past) &&
           std::ranges::none_of(writes_.of(put.variable, put.step), is_there);
  }

  /// An earlier attempt has called `finish` with the step incomplete, and a reader has seen the
  /// end.
  bool comes_after_the_end(const Put& put) const {
    const auto has_finished = [&](const Record& other) {
      return other.as<Finish>() && is_own_rank(other) &&
             other.actor.attempt < record_.actor.attempt;
    };
    const auto has_seen_the_end = [&](const Record& next) {
      return next.as<Next>() && reads(next, put.variable) && next.succeeded() && !next.offered;
    };
    return any_record(has_finished) && any_record(has_seen_the_end) &&
           !writes_.must_be_whole(put.variable, put.step);
  }

  /// A restart does not get around a refusal.
  bool was_refused_before(const Put& put) const {
    return std::ranges::any_of(writes_.of(put.variable, put.step), [&](const Write& write) {
      const Record& other = write.record;
      const bool may_be_refused =
          other.end == never || (other.failure && !other.failed_with(ErrorCode::timeout));
      return is_own_rank(other) && other.actor.attempt < record_.actor.attempt && may_be_refused &&
             (other.failure || scenario_.service.is_tight || is_late(other, write.put));
    });
  }

  const Evidence& evidence_;
  const Scenario& scenario_;
  const Writes& writes_;
  const Record& record_;
  const Task& task_;
  const ErrorCode code_;
};

}  // namespace

void check_failures(const Evidence& evidence) {
  for (const Record& record : evidence.history.records) {
    if (!record.failure || (record.timed && record.failed_with(ErrorCode::timeout))) continue;
    if (!std::visit(Excuses(evidence, record), record.call))
      evidence.blame(record, "a call fails for no reason");
  }
}

}  // namespace hetstage::simulation
