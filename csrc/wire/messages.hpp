#pragma once

// What clients and a server say to each other.
//
// Every message carries a request id, which the client chooses, counting up from 1. A reply has the
// id of its request; what the server says of its own accord has id 0. A reply that names places
// leases them under that id, until the client sends EndRequest or its socket closes.

#include "wire/files.hpp"

namespace hetstage::wire {

/// Changes with any change to a message. Hello's first field and Failure never change.
inline constexpr std::uint32_t protocol_version = 3;

/// Arrays up to this size travel in the message, which saves a round trip.
inline constexpr std::int64_t max_inline_bytes = 16 << 10;

using RequestId = std::uint64_t;
using SegmentId = std::uint32_t;

/// Names the puts of one `stage.step`, which take effect together. Random, and never 0.
using TransactionId = std::uint64_t;

struct Place {
  SegmentId segment = 0;
  std::int64_t offset = 0;
  HETSTAGE_FIELDS(segment, offset)
};

struct FieldSpan {
  std::string name;
  std::int64_t offset_bytes = 0;
  std::int64_t size_bytes = 0;
  HETSTAGE_FIELDS(name, offset_bytes, size_bytes)
  bool operator==(const FieldSpan&) const = default;
};

struct ElementType {
  std::string text;  ///< Opaque to the server: NumPy's type string, or JSON for a record.
  std::int64_t size_bytes = 0;
  std::vector<FieldSpan> members;
  HETSTAGE_FIELDS(text, size_bytes, members)
  bool operator==(const ElementType&) const = default;

  const FieldSpan* member(const std::string& name) const {
    const auto found = std::ranges::find(members, name, &FieldSpan::name);
    return found == members.end() ? nullptr : &*found;
  }
};

/// What a wait for this request says about the process that sent it.
struct WaitMode {
  bool blocking = true;  ///< The calling thread waits for the answer.
  bool alone = false;    ///< The process does nothing else meanwhile.
  bool timed = false;    ///< It gives up by itself.
  HETSTAGE_FIELDS(blocking, alone, timed)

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
  HETSTAGE_FIELDS(layout, soa, field, plugin, plugin_digest, as_stored)

  /// The fields that are wanted in arrays of their own; none for whole elements.
  std::vector<FieldSpan> fields_of(const ElementType& type) const {
    if (soa) return type.members;
    const FieldSpan* one = field.empty() ? nullptr : type.member(field);
    return one ? std::vector{*one} : std::vector<FieldSpan>{};
  }
};

// Requests, each with the reply that it gets unless that is a Failure.

/// Welcome. Must come first.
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
  std::uint64_t self = 0;  ///< Random. With it, a client without a group is known when it returns.
  HETSTAGE_FIELDS(version, token, server, owner, pid, task, group, rank, ranks, run, self)
};

/// Which array a block is a part of. It is stored too, as is its type.
struct StepHeader {
  std::string name;
  Step step = 0;
  ElementType type;
  std::optional<Dims> shape;
  HETSTAGE_FIELDS(name, step, type, shape)
};

/// Done if it carries its data; otherwise Placed, to be filled and then committed. One with a
/// `loan` gets Placed only if the server needs the elements at once, and its loan is then over.
struct Put {
  StepHeader header;
  Box box;
  Dims order;
  std::string attrs;
  std::optional<std::string> data;
  bool reserve = false;  ///< The program fills the place at its leisure, and keeps it leased.
  RequestId loan = 0;    ///< If not 0, the data stays with the client, under this Lend.
  WaitMode wait_mode;
  TransactionId transaction = 0;  ///< If not 0, readers do not see it before that one's EndStep.
  bool resent = false;            ///< A service that has crashed may have taken it already.
  HETSTAGE_FIELDS(header, box, order, attrs, data, reserve, loan, wait_mode, transaction, resent)

  /// None if its extents or its type's size make no sense.
  std::optional<std::int64_t> size_bytes() const {
    const auto element_bytes = header.type.size_bytes;
    const bool sound = box.hi.size() == box.ndim() && element_bytes > 0 && fits(box.lo) &&
                       fits(box.hi) && fits(box.shape(), element_bytes);
    return sound ? std::optional(box.volume() * element_bytes) : std::nullopt;
  }
};

/// Precedes a Put of borrowed data. Placed if the data is wanted after all, to be filled and then
/// committed; Done when the client may have its buffer back.
struct Lend {};

/// Has the id of its Lend: the client wants its buffer back.
struct Reclaim {};

/// Bytes: the elements of a leased array, in C order. For a client that cannot map segments.
struct ReadLease {
  RequestId lease = 0;
  Place place;
  Dims strides;
  Dims shape;
  std::int64_t element_bytes = 0;
  HETSTAGE_FIELDS(lease, place, strides, shape, element_bytes)
};

/// Done. Likewise.
struct WriteLease {
  RequestId lease = 0;
  Place place;
  std::string data;
  HETSTAGE_FIELDS(lease, place, data)
};

/// Done, with id 0, at once. Shows that the server and the way to it are alive.
struct Ping {};

/// Done. Has the id of its Put.
struct Commit {
  bool abandon = false;  ///< Take the put back instead. A reserved place stays leased.
  HETSTAGE_FIELDS(abandon)
};

/// Done. Shows readers all puts of the transaction at once, and closes the step for this rank. To
/// be sent when all those puts have been answered. The transaction is over even if this fails.
struct EndStep {
  TransactionId transaction = 0;
  Step step = 0;
  std::optional<std::vector<std::string>>
      names;              ///< To close; by default, all that the task writes.
  std::int64_t puts = 0;  ///< How many have succeeded.
  bool abort = false;     ///< Take the puts back instead, and close nothing.
  HETSTAGE_FIELDS(transaction, step, names, puts, abort)
};

/// Delivery.
struct Get {
  std::string name;
  Step step = 0;
  Selection selection;
  Form form;
  bool view = false;  ///< The lease may be kept for long.
  WaitMode wait_mode;
  HETSTAGE_FIELDS(name, step, selection, form, view, wait_mode)
};

/// Offer: the next step after `after` that is complete in all `names`; none when there is no more.
struct NextStep {
  std::vector<std::string> names;
  Step after = -1;
  bool latest = false;
  WaitMode wait_mode;
  HETSTAGE_FIELDS(names, after, latest, wait_mode)
};

/// Offer: the newest step that is complete in all `names`, if any.
struct LatestStep {
  std::vector<std::string> names;
  HETSTAGE_FIELDS(names)
};

/// Description.
struct Describe {
  std::string name;
  Step step = 0;
  WaitMode wait_mode;
  HETSTAGE_FIELDS(name, step, wait_mode)
};

/// Done.
struct Release {
  std::string name;
  Step step = 0;
  HETSTAGE_FIELDS(name, step)
};

/// Done.
struct Finish {
  std::string name;
  HETSTAGE_FIELDS(name)
};

/// Done.
struct Delete {
  std::string name;
  std::optional<Step> step;
  HETSTAGE_FIELDS(name, step)
};

/// Done. The step is not freed, unless it is deleted, until this is undone or the session leaves.
struct PinStep {
  std::string name;
  Step step = 0;
  bool on = true;
  HETSTAGE_FIELDS(name, step, on)
};

/// Names.
struct List {};

/// Status.
struct GetStatus {
  bool stats_only = false;
  bool details = false;                 ///< What takes a look at every step.
  std::optional<std::string> steps_of;  ///< Only this variable, with its details.
  HETSTAGE_FIELDS(stats_only, details, steps_of)
};

/// The time of the request with this id is up: the server answers that one now.
struct ExpireRequest {};

/// No reply. Has the id of an asynchronous Put, for which the program now waits in this way.
struct AwaitPut {
  WaitMode wait_mode;
  HETSTAGE_FIELDS(wait_mode)
};

/// No reply. Comes with a socket, whose other end a forked child has. What is leased for views and
/// reservations just now stays leased until that closes.
struct Fork {};

/// No reply. The client is done with the request of this id, whatever state that is in.
struct EndRequest {};

/// Done. The client leaves; its leases last until the socket closes.
struct Goodbye {
  std::string failure;  ///< Such as "raised KeyError", if it leaves before its work is done.
  HETSTAGE_FIELDS(failure)
};

/// Done. From the launcher, as are the next three.
struct Declare {
  std::vector<TaskPlan> tasks;
  std::vector<VariablePlan> variables;
  std::string trace;  ///< With `epoch`, for a run on a persistent service.
  double epoch = 0;
  /// Given if a suspended run is to go on: the tasks that are not run again.
  std::optional<std::vector<std::string>> finished;
  std::vector<std::int64_t> iterations;  ///< Then also how many each task has finished.
  std::vector<FilePlan> files;
  HETSTAGE_FIELDS(tasks, variables, trace, epoch, finished, iterations, files)
};

/// Before each of its jobs.
struct TaskStarted {
  std::string task;
  bool last = true;  ///< No iteration follows this one.
  std::int64_t iteration = 0;
  HETSTAGE_FIELDS(task, last, iteration)
};

/// Its job has gone, and another will follow: the same again, or the next iteration.
struct TaskPaused {
  std::string task;
  bool failed = false;
  HETSTAGE_FIELDS(task, failed)
};

struct RankEnded {
  std::string task;
  int rank = 0;
  std::string failure;  ///< Such as "exited with status 3"; empty for success.
  HETSTAGE_FIELDS(task, rank, failure)
};

/// Done. Deletes all that a run has left on a persistent service.
struct ForgetRun {
  std::string run;
  HETSTAGE_FIELDS(run)
};

/// Saved. Copies a persistent service's data to a folder that all its servers see.
struct Save {
  std::string folder;  ///< Empty to stop and save nothing.
  /// If not empty, clients wait meanwhile; then this file is removed, and the service stops.
  std::string marker;
  bool salvage = false;  ///< Steps that are damaged on disk are left out, rather than refused.
  HETSTAGE_FIELDS(folder, marker, salvage)
};

using Request =
    std::variant<Hello, Put, Commit, Get, NextStep, LatestStep, Describe, Release, Finish, Delete,
                 List, GetStatus, ExpireRequest, EndRequest, Goodbye, Declare, TaskStarted,
                 RankEnded, Lend, Reclaim, ReadLease, WriteLease, Ping, PinStep, TaskPaused,
                 ForgetRun, Save, FileCall, WatchFiles, EndStep, AwaitPut, Fork, ReviewFiles>;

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
  /// After so long without a sign of life, the server is to be given up; 0 for never.
  double silence_seconds = 0;
  /// How long a call waits for a service that has failed to come back; 0 if none can.
  double patience_seconds = 0;
  bool takes_loans = true;  ///< Otherwise blocks must outlast this client.
  bool has_window = false;  ///< The task's blocking gets may release steps.
  HETSTAGE_FIELDS(plugins, server, silence_seconds, patience_seconds, takes_loans, has_window)
};

/// Comes with a descriptor, before the first reply that names the segment.
struct NewSegment {
  SegmentId id = 0;
  std::int64_t size_bytes = 0;
  bool on_disk = false;
  HETSTAGE_FIELDS(id, size_bytes, on_disk)
};

struct Placed {
  Place place;
  HETSTAGE_FIELDS(place)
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
  bool split = false;  ///< A plane for each field asked for; otherwise one of whole elements.
  std::vector<StridedArray> planes;
  HETSTAGE_FIELDS(at, shape, split, planes)
};

struct GetReply {
  ElementType type;
  Dims shape;
  std::vector<Piece> pieces;
  std::optional<std::string> data;  ///< Instead of pieces: whole elements in C order; no lease.
  bool plugin_applied = false;      ///< Otherwise that is left to the reader, which needs these:
  Hyperslab selected;
  Dims array_shape;
  HETSTAGE_FIELDS(type, shape, pieces, data, plugin_applied, selected, array_shape)
};

struct StepOffer {
  std::optional<Step> step;
  /// The step that this rank will be offered next, if that is certain, and it is small and closed.
  std::optional<Step> following;
  HETSTAGE_FIELDS(step, following)
};

struct Description {
  ElementType type;
  Dims shape;
  bool complete = false;
  std::vector<std::string> attrs;  ///< Oldest first.
  std::vector<Box> blocks;
  std::vector<std::string> hosts;  ///< Of each block's server.
  HETSTAGE_FIELDS(type, shape, complete, attrs, blocks, hosts)
};

struct Names {
  std::vector<std::string> names;
  HETSTAGE_FIELDS(names)
};

struct Bytes {
  std::string data;
  HETSTAGE_FIELDS(data)
};

struct Saved {
  std::int64_t blocks = 0;
  std::int64_t bytes = 0;
  std::int64_t new_bytes = 0;  ///< Those that the folder did not have yet.
  HETSTAGE_FIELDS(blocks, bytes, new_bytes)
};

using Reply = std::variant<Failure, Done, Welcome, NewSegment, Placed, GetReply, StepOffer,
                           Description, Names, Status, Bytes, Saved, FileReply, FileNews>;

}  // namespace hetstage::wire
