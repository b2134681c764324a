#pragma once

// What the launcher tells the server about a workflow, and what the server reports back. Plans are
// also stored, so they gain members only at their ends.

#include "wire/codec.hpp"

namespace hetstage {

using Step = std::int64_t;

/// Where a block changes layout.
enum class Policy : std::uint8_t {
  rad,    ///< In the reader.
  rasar,  ///< In the server, at the first request, only the box asked for.
  rasia,  ///< In the server, on arrival, whole.
  sahr,   ///< In the server, on arrival, only what readers have asked for before.
};

}  // namespace hetstage

namespace hetstage::wire {

struct TaskPlan {
  std::string name;
  int ranks = 1;
  std::vector<std::string> after;
  std::string loop;       ///< The tasks of one loop take turns.
  bool restarts = false;  ///< A job that fails may be rewound, to be restarted or given up.
  /// Tasks that have this in common share a few seats, as with `at_once`, and queue for them.
  std::string seat_group;
  HETSTAGE_FIELDS(name, ranks, after, loop, restarts, seat_group)
};

struct WriterPlan {
  std::string task;
  std::vector<int> ranks;  ///< Empty for all.
  HETSTAGE_FIELDS(task, ranks)
};

struct ReaderPlan {
  std::string task;
  std::int64_t every = 1;
  std::int64_t window = 0;  ///< 0 if not set: then gets release nothing.
  bool latest = false;
  std::vector<int> ranks;  ///< Empty for all.
  std::int64_t queue = 4;
  bool drop = false;
  std::string share;  ///< Each step goes to one of the readers that have this in common.
  HETSTAGE_FIELDS(task, every, window, latest, ranks, queue, drop, share)
};

struct VariablePlan {
  std::string name;
  std::vector<WriterPlan> writers;
  std::vector<ReaderPlan> readers;
  std::int64_t queue = 4;  ///< How many steps stay if there are no readers.
  bool keep_all = false;
  std::optional<Policy> policy;
  bool external = false;       ///< Its writers are not the workflow's.
  bool reserved = false;       ///< Unused, but part of the stored format.
  std::int64_t keep_last = 0;  ///< So many of the newest complete steps stay when released.
  HETSTAGE_FIELDS(name, writers, readers, queue, keep_all, policy, external, reserved, keep_last)
};

struct Stats {
  std::int64_t memory_bytes = 0;    ///< The bound on resident and replica bytes together.
  std::int64_t resident_bytes = 0;  ///< Of blocks, reservations, and freed blocks still in views.
  std::int64_t peak_resident_bytes = 0;
  std::int64_t replica_bytes = 0;
  std::int64_t peak_replica_bytes = 0;
  std::int64_t spilled_bytes = 0;
  std::int64_t peak_spilled_bytes = 0;
  std::int64_t transit_bytes = 0;   ///< Copies of other servers' blocks, and what is being sent.
  std::int64_t network_bytes = 0;   ///< Of arrays, sent to other servers or exchanged over TCP.
  std::int64_t reorgs = 0;          ///< Conversions that the server has finished.
  std::int64_t replica_hits = 0;    ///< Gets that were served from a replica.
  std::int64_t metadata_bytes = 0;  ///< Attrs, and the records of steps and blocks.
  std::int64_t gpu_bytes = 0;       ///< Like `resident_bytes`, in the memory of GPUs.
  std::int64_t peak_gpu_bytes = 0;
  HETSTAGE_FIELDS(memory_bytes, resident_bytes, peak_resident_bytes, replica_bytes,
                  peak_replica_bytes, spilled_bytes, peak_spilled_bytes, transit_bytes,
                  network_bytes, reorgs, replica_hits, metadata_bytes, gpu_bytes, peak_gpu_bytes)
};

/// The steps that a reader was due and did not get, by the reason. It is stored too.
struct MissedSteps {
  std::int64_t latest = 0;     ///< It follows the newest step.
  std::int64_t dropped = 0;    ///< Its queue was full.
  std::int64_t unmatched = 0;  ///< Another of the names in its `steps` lacks them.
  std::int64_t holes = 0;      ///< Their blocks do not cover them, and it has been told so.
  std::int64_t released = 0;   ///< It has given them up unread.
  std::int64_t deleted = 0;
  std::int64_t ended = 0;  ///< It has ended before it came to them.
  HETSTAGE_FIELDS(latest, dropped, unmatched, holes, released, deleted, ended)
};

struct ReaderStatus {
  std::string task;
  std::optional<Step> reached;
  std::int64_t skipped = 0;  ///< Those of `missed` that `steps` has passed over: the first four.
  MissedSteps missed;
  std::vector<int> ranks;  ///< Those that read. Only in a status with details.
  HETSTAGE_FIELDS(task, reached, skipped, missed, ranks)
};

struct VariableStatus {
  std::string name;
  std::int64_t steps_complete = 0;
  std::optional<Step> latest_step;
  std::int64_t steps_held = 0;
  std::int64_t bytes_put = 0;
  std::vector<ReaderStatus> readers;
  std::string run;  ///< The one that it belongs to, on a persistent service.
  // Of the last step that is held, if any:
  std::string type;
  Dims shape;
  // Only in a status with details:
  std::int64_t bytes_held = 0;
  std::vector<Step> steps;  ///< Those that are held and complete.
  HETSTAGE_FIELDS(name, steps_complete, latest_step, steps_held, bytes_put, readers, run, type,
                  shape, bytes_held, steps)
};

struct RunStatus {
  std::string name;
  bool suspended = false;
  HETSTAGE_FIELDS(name, suspended)
};

struct TaskStatus {
  std::string name;
  std::int64_t puts = 0;
  std::int64_t put_bytes = 0;
  std::int64_t gets = 0;
  std::int64_t get_bytes = 0;
  double wait_seconds = 0;
  double copy_seconds = 0;
  HETSTAGE_FIELDS(name, puts, put_bytes, gets, get_bytes, wait_seconds, copy_seconds)
};

struct WaitStatus {
  std::uint64_t id = 0;  ///< The same for as long as this wait lasts.
  std::string task;
  int rank = 0;
  std::string text;
  HETSTAGE_FIELDS(id, task, rank, text)
};

struct Status {
  Stats stats;  ///< The sum over `servers`.
  std::vector<Stats> servers;
  std::vector<VariableStatus> variables;
  std::vector<TaskStatus> tasks;
  std::vector<WaitStatus> waits;
  std::vector<std::string> warnings;
  std::vector<std::string> deadlock;  ///< A line for each task of a proven cycle.
  std::vector<RunStatus> runs;
  std::int64_t clients = 0;
  HETSTAGE_FIELDS(stats, servers, variables, tasks, waits, warnings, deadlock, runs, clients)
};

}  // namespace hetstage::wire
