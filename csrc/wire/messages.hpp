#pragma once

// What clients and a server say to each other.
//
// Every message carries a request id, which the client chooses, counting up from 1. A reply has the
// id of its request; what the server says of its own accord has id 0. A reply that names places
// leases them under that id, until the client sends EndRequest or its socket closes.

#include "wire/blocks.hpp"
#include "wire/files.hpp"
#include "wire/routes.hpp"

namespace hetstage::wire {

/// Changes with any change to a message. Hello's first field and Failure never change.
inline constexpr std::uint32_t protocol_version = 6;

/// Arrays up to this size travel in the message, which saves a round trip.
inline constexpr std::int64_t max_inline_bytes = 16 << 10;

using RequestId = std::uint64_t;
using SegmentId = std::uint32_t;

/// Names the puts of one `stage.step`, which take effect together. Random, and never 0.
using TransactionId = std::uint64_t;

/// A GPU's UUID, which unlike its number is the same in all processes.
using GpuId = std::string;

struct Place {
  SegmentId segment = 0;
  std::int64_t offset = 0;
  HETSTAGE_FIELDS(segment, offset)
};

/// How the sender waits for a request. Flow control needs this to prove deadlocks.
struct WaitMode {
  bool blocking = true;        ///< The calling thread waits for the answer.
  bool alone = false;          ///< The process does nothing else meanwhile.
  bool timed = false;          ///< The call has a timeout.
  bool may_reroute = false;    ///< A route could take the call, so the reply may be Reroute.
  std::int64_t waited_ns = 0;  ///< On a route, before it was sent. For the trace.
  HETSTAGE_FIELDS(blocking, alone, timed, may_reroute, waited_ns)

  /// Whether only an answer can make the process go on.
  bool stuck() const { return alone && !timed; }
};

/// How a reader wants the elements. At most one of `soa`, `field` and `plugin` is set.
struct Form {
  Layout layout;
  bool soa = false;
  std::string field;
  std::string plugin;
  std::string plugin_digest;  ///< Of the reader's own definition; empty if it has none.
  bool as_stored = false;     ///< The reader converts faster than a server can, as on a GPU.
  std::vector<GpuId> gpus;    ///< For a reader on a GPU: that one, and then those that it reaches.
  HETSTAGE_FIELDS(layout, soa, field, plugin, plugin_digest, as_stored, gpus)

  /// The fields that are wanted in arrays of their own; none for whole elements.
  std::vector<FieldSpan> fields_of(const ElementType& type) const {
    if (soa) return type.members;
    const FieldSpan* one = field.empty() ? nullptr : type.member(field);
    return one ? std::vector{*one} : std::vector<FieldSpan>{};
  }
};

struct TaskRank {
  std::string task;
  int rank = 0;
  HETSTAGE_FIELDS(task, rank)
};

// Requests. `->` names the reply, which can always be a Failure instead.

/// -> Welcome. The first request of a session.
struct Hello {
  std::uint32_t version = protocol_version;
  std::string token;                    ///< The service's; needed over TCP.
  std::optional<std::uint32_t> server;  ///< From a server of the group: its number. No reply.
  bool owner = false;                   ///< The service ends when this session does.
  int pid = 0;
  std::string task;   ///< A task of the workflow, or empty.
  std::string group;  ///< Otherwise a token that the ranks of one outside program share, or empty.
  int rank = 0;
  int ranks = 1;
  std::string run;         ///< On a persistent service, the run whose names the client uses.
  std::uint64_t self = 0;  ///< Random. Identifies a client without a group when it reconnects.
  /// The rank that an outside client works for, as the HDF5 connector does. The trace counts its
  /// calls as that rank's, and its session ends with that task's job.
  std::optional<TaskRank> proxy_for;
  bool is_data_link = false;  ///< Of the TCP session with the same `self`. See data_link.hpp.
  HETSTAGE_FIELDS(version, token, server, owner, pid, task, group, rank, ranks, run, self,
                  proxy_for, is_data_link)
};

/// The array that a block is part of. This and ElementType are also stored formats.
struct StepHeader {
  std::string name;
  Step step = 0;
  ElementType type;
  std::optional<Dims> shape;
  HETSTAGE_FIELDS(name, step, type, shape)
};

/// -> Done if it carries its data; otherwise Placed, after which the client fills the place and
/// sends Commit. With a `loan`, Placed comes only if the server needs a copy now, and ends the
/// loan.
struct Put {
  StepHeader header;
  Box box;
  Dims order;
  std::string attrs;
  std::optional<std::string> data;
  bool reserve = false;  ///< For `stage.reserve`: the program fills the place, which stays leased.
  RequestId loan = 0;    ///< If not 0, the data stays in the client's buffer, under this Lend.
  WaitMode wait_mode;
  TransactionId transaction = 0;  ///< If not 0, the put is hidden until that transaction's EndStep.
  bool resent = false;  ///< Sent again after a crash of the service, so maybe a duplicate.
  std::optional<LocalBlocks> local;  ///< Then it has a transaction, no shape, and starts at 0.
  GpuId gpu;                         ///< The one that has the elements, and so may keep the block.
  HETSTAGE_FIELDS(header, box, order, attrs, data, reserve, loan, wait_mode, transaction, resent,
                  local, gpu)

  /// None if the box or the element size is out of range.
  std::optional<std::int64_t> size_bytes() const {
    const auto element_bytes = header.type.size_bytes;
    const bool sound = box.hi.size() == box.ndim() && element_bytes > 0 && fits(box.lo) &&
                       fits(box.hi) && fits(box.shape(), element_bytes);
    return sound ? std::optional(box.volume() * element_bytes) : std::nullopt;
  }
};

/// Precedes a Put whose data stays with the client. -> Placed if the server needs a copy after all,
/// to be filled and committed; Done when the client may reuse its buffer.
struct Lend {};

/// Has the id of its Lend: the client wants its buffer back.
struct Reclaim {};

/// -> Done, with id 0, at once. Shows that the server and the connection are alive.
struct Ping {};

/// -> Done. Has the id of its Put.
struct Commit {
  bool abandon = false;  ///< Cancel the put instead. A reserved place stays leased.
  /// Leave the reserved place on a GPU to the program, which may still write to it. The reply is
  /// Placed, for a copy of the block and another Commit.
  bool relocate = false;
  HETSTAGE_FIELDS(abandon, relocate)
};

/// -> Done. Publishes all puts of the transaction at once, and closes the step for this rank. Send
/// it when all those puts have been answered. The transaction ends even if this fails.
struct EndStep {
  TransactionId transaction = 0;
  Step step = 0;
  std::optional<std::vector<std::string>> names;  ///< To close. Default: all that the task writes.
  std::int64_t puts = 0;                          ///< How many puts were acknowledged.
  bool abort = false;                             ///< Discard the puts instead, and close nothing.
  bool may_reroute = false;
  HETSTAGE_FIELDS(transaction, step, names, puts, abort, may_reroute)
};

/// -> GetReply.
struct Get {
  std::string name;
  Step step = 0;
  Selection selection;
  Form form;
  bool view = false;  ///< The lease may be kept for long.
  WaitMode wait_mode;
  std::optional<StoredBox> within;
  HETSTAGE_FIELDS(name, step, selection, form, view, wait_mode, within)
};

/// -> StepOffer: the first step after `after` that is complete in all `names`; none at the end.
struct NextStep {
  std::vector<std::string> names;
  Step after = -1;
  bool latest = false;
  WaitMode wait_mode;
  HETSTAGE_FIELDS(names, after, latest, wait_mode)
};

/// A step of one of the streams of NextArrivals, which goes by its first name.
struct Arrival {
  std::string name;
  Step step = 0;
  HETSTAGE_FIELDS(name, step)
};

/// -> Arrivals: the next steps of whichever streams have one. The server remembers the streams.
struct NextArrivals {
  std::uint64_t loop = 0;         ///< The client counts its loops.
  std::vector<NextStep> streams;  ///< Only to begin the loop, or if the server has forgotten it.
  std::vector<Arrival> done;      ///< What the last reply had. The rank moves on from these.
  std::int64_t most = 1;          ///< With 0, it only moves on.
  WaitMode wait_mode;
  HETSTAGE_FIELDS(loop, streams, done, most, wait_mode)
};

/// -> StepOffer: the newest step that is complete in all `names`, if any.
struct LatestStep {
  std::vector<std::string> names;
  HETSTAGE_FIELDS(names)
};

/// -> Description.
struct Describe {
  std::string name;
  Step step = 0;
  WaitMode wait_mode;
  bool until_complete = false;  ///< Once the step has a block, the reply waits for all others.
  /// Set to ask for the PutList: the revision that the client has already, or 0.
  std::optional<std::uint64_t> known_list;
  HETSTAGE_FIELDS(name, step, wait_mode, until_complete, known_list)
};

/// -> Done.
struct Release {
  std::string name;
  Step step = 0;
  bool may_reroute = false;
  HETSTAGE_FIELDS(name, step, may_reroute)
};

/// -> Done.
struct Finish {
  std::string name;
  HETSTAGE_FIELDS(name)
};

/// -> Done.
struct Delete {
  std::string name;
  std::optional<Step> step;
  HETSTAGE_FIELDS(name, step)
};

/// -> Done. Until it is unpinned or the session ends, only Delete can free the step.
struct PinStep {
  std::string name;
  Step step = 0;
  bool on = true;
  HETSTAGE_FIELDS(name, step, on)
};

/// -> Names.
struct List {};

/// -> Status.
struct GetStatus {
  bool stats_only = false;
  bool details = false;                 ///< Include the fields that need a scan of every step.
  std::optional<std::string> steps_of;  ///< Only this variable, with its details.
  HETSTAGE_FIELDS(stats_only, details, steps_of)
};

/// Has the id of a request whose timeout has run out. The server answers that request now.
struct ExpireRequest {};

/// No reply. Has the id of an asynchronous Put, and updates how the program waits for it.
struct AwaitPut {
  WaitMode wait_mode;
  HETSTAGE_FIELDS(wait_mode)
};

/// No reply. Carries a socket whose other end a forked child holds. The session's present leases
/// for views and reservations last until that socket closes.
struct Fork {};

/// No reply. Cancels the request with this id if it is still open, and ends its lease.
struct EndRequest {};

/// -> Done. The client leaves; its leases last until the socket closes.
struct Goodbye {
  std::string failure;  ///< Such as "raised KeyError", if it leaves before its work is done.
  HETSTAGE_FIELDS(failure)
};

/// -> Done. Declares a workflow. This and the next three come from the launcher.
struct Declare {
  std::vector<TaskPlan> tasks;
  std::vector<VariablePlan> variables;
  std::string trace;  ///< With `epoch`, for a run on a persistent service.
  double epoch = 0;
  /// Set to resume a suspended run: the tasks that have finished and are not run again.
  std::optional<std::vector<std::string>> finished;
  /// On resuming, how many iterations each task has finished.
  std::vector<std::int64_t> iterations;
  std::vector<FilePlan> files;
  HETSTAGE_FIELDS(tasks, variables, trace, epoch, finished, iterations, files)
};

/// Sent before each job of the task.
struct TaskStarted {
  std::string task;
  bool last = true;  ///< No iteration follows this one.
  std::int64_t iteration = 0;
  HETSTAGE_FIELDS(task, last, iteration)
};

/// The task's job has ended, and another follows: a restart, or the next iteration.
struct TaskPaused {
  std::string task;
  bool failed = false;
  /// No job follows the failed one after all, and the run goes on without the task. Its ranks are
  /// then reported to have ended well, so that its streams end at their last complete steps.
  bool gives_up = false;
  HETSTAGE_FIELDS(task, failed, gives_up)
};

struct RankEnded {
  std::string task;
  int rank = 0;
  std::string failure;  ///< Such as "exited with status 3"; empty for success.
  HETSTAGE_FIELDS(task, rank, failure)
};

/// -> Done. Deletes all that a run has left on a persistent service.
struct ForgetRun {
  std::string run;
  HETSTAGE_FIELDS(run)
};

/// -> Saved. Backs a persistent service up to a folder that all its servers see.
struct Save {
  std::string folder;  ///< Empty to stop and save nothing.
  /// Set to stop the service: clients are held during the backup, and this file is removed at its
  /// end.
  std::string marker;
  bool salvage = false;  ///< Leave out steps that are damaged on disk, instead of failing.
  HETSTAGE_FIELDS(folder, marker, salvage)
};

using Request = std::variant<Hello, Put, Commit, Get, NextStep, LatestStep, Describe, Release,
                             Finish, Delete, List, GetStatus, ExpireRequest, EndRequest, Goodbye,
                             Declare, TaskStarted, RankEnded, Lend, Reclaim, Ping, PinStep,
                             TaskPaused, ForgetRun, Save, FileCall, WatchFiles, EndStep, AwaitPut,
                             Fork, ReviewFiles, RouteWait, NextArrivals, RouteSignal>;

// Replies.

struct Failure {
  ErrorCode code = ErrorCode::invalid;
  std::string message;
  HETSTAGE_FIELDS(code, message)
};

struct Done {};

struct PluginInfo {
  std::string name;
  std::string digest;
  std::string path;  ///< The file that defines it; empty for one from an installed package.
  HETSTAGE_FIELDS(name, digest, path)
};

struct Welcome {
  std::vector<PluginInfo> plugins;
  std::uint32_t server = 0;
  /// The client takes the server for dead after this long without a message; 0 for never.
  double silence_seconds = 0;
  /// How long a call waits for a crashed service to be restarted; 0 if it is not persistent.
  double patience_seconds = 0;
  bool takes_loans = true;  ///< False if blocks must outlive this client.
  bool has_window = false;  ///< The task's blocking gets may release steps.
  HETSTAGE_FIELDS(plugins, server, silence_seconds, patience_seconds, takes_loans, has_window)
};

/// Carries the segment's descriptor. Precedes the first reply that names the segment.
struct NewSegment {
  SegmentId id = 0;
  std::int64_t size_bytes = 0;
  bool on_disk = false;
  GpuId gpu;  ///< If it is a GPU's memory, which only the GPU's driver can map.
  HETSTAGE_FIELDS(id, size_bytes, on_disk, gpu)
};

struct Placed {
  Place place;
  bool on_gpu = false;  ///< Readers on GPUs that wait hear of it too, under id 0 and with no place.
  HETSTAGE_FIELDS(place, on_gpu)
};

/// A strided array in a segment.
struct StridedArray {
  Place place;
  Dims strides;
  HETSTAGE_FIELDS(place, strides)
};

/// A box of the result, on the result's axes.
struct Piece {
  Dims at;
  Dims shape;
  bool split = false;  ///< One array for each requested field, instead of one of whole elements.
  std::vector<StridedArray> planes;
  bool on_gpu = false;  ///< On one of the form's `gpus`, and not split.
  HETSTAGE_FIELDS(at, shape, split, planes, on_gpu)
};

struct GetReply {
  ElementType type;
  Dims shape;
  std::vector<Piece> pieces;
  std::optional<std::string> data;  ///< Instead of pieces: whole elements in C order; no lease.
  bool plugin_applied = false;      ///< If not, the reader runs the plugin, with the next two.
  Hyperslab selected;
  Dims array_shape;
  /// Segments on GPUs that the form lacks, and that have some of the pieces too. A reader that
  /// can map one names its GPU from then on.
  std::vector<SegmentId> other_gpus;
  HETSTAGE_FIELDS(type, shape, pieces, data, plugin_applied, selected, array_shape, other_gpus)
};

struct StepOffer {
  std::optional<Step> step;
  HETSTAGE_FIELDS(step)
};

struct Arrivals {
  std::vector<Arrival> ready;  ///< At most one of each stream. Empty at the end.
  bool is_forgotten = false;   ///< Ask again, with the streams.
  HETSTAGE_FIELDS(ready, is_forgotten)
};

struct Description {
  ElementType type;
  Dims shape;
  bool complete = false;
  std::vector<std::string> attrs;  ///< Oldest first.
  std::vector<Box> blocks;
  std::vector<std::string> hosts;  ///< Of each block's server.
  std::int64_t covered = 0;        ///< The elements that are in at least one block.
  bool is_local = false;           ///< It has local blocks, and is described as they are joined.
  std::optional<PutList> list;     ///< If it was asked for, in place of `blocks` and `hosts`.
  HETSTAGE_FIELDS(type, shape, complete, attrs, blocks, hosts, covered, is_local, list)
};

struct Names {
  std::vector<std::string> names;
  HETSTAGE_FIELDS(names)
};

struct Saved {
  std::int64_t blocks = 0;
  std::int64_t bytes = 0;
  std::int64_t new_bytes = 0;  ///< Those that the folder did not have yet.
  HETSTAGE_FIELDS(blocks, bytes, new_bytes)
};

using Reply =
    std::variant<Failure, Done, Welcome, NewSegment, Placed, GetReply, StepOffer, Description,
                 Names, Status, Saved, FileReply, FileUpdates, Reroute, Arrivals>;

}  // namespace hetstage::wire
