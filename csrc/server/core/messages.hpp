#pragma once

// The messages between the parts of a service, on one server or between two. Parts share no state.
// On its server, a message goes to every part that has a `handle` overload for it. Messages from
// one server to another arrive in order.
//
//   put  PutHandler -AdmitPut-> PutControl -PutAdmitted-> PutHandler -StorePut-> BlockWriter
//        -InsertBlock-> Index -BlockInserted-> IndexInsert -PutIndexed-> PutControl -PutDone->
//   get  GetHandler -LocateGet-> ReadControl -Query-> IndexQuery -Probe-> Index -ProbeReply->
//        IndexQuery -QueryResult-> GetHandler; and for blocks on other servers:
//        Importer -Fetch-> Exporter -FetchReply-> Importer
//   push Announcer -BlockAnnounced-> Prefetcher, and from there as for a get

#include "server/core/containers.hpp"
#include "server/core/digest.hpp"
#include "server/core/durable_messages.hpp"
#include "server/core/labels.hpp"
#include "server/core/transfers.hpp"

namespace hetstage::server {

/// A client's request, as its gateway dispatches it.
template <class Body>
struct From {
  RequestKey key;
  const ClientId& client;
  Body body;
};

// To a request's gateway.

struct Answer {
  RequestKey key;
  wire::Reply reply;
  HETSTAGE_FIELDS(key, reply)
};

/// Answers the request with this failure, and cancels it.
struct Fail {
  RequestKey key;
  wire::Failure failure;
  HETSTAGE_FIELDS(key, failure)
};

/// Why a request is cancelled.
enum class CancelCause : std::uint8_t {
  dropped,    ///< Its client ended it, or it timed out.
  refused,    ///< It failed with any other error.
  cut_short,  ///< Its client died.
  rerouted,   ///< Its client is to make it again, on a route.
};

/// To the gateway's own parts: forget the request. Its leases stay.
struct Cancel {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  bool was_open = true;  ///< If false, the request was already answered or cancelled.
  HETSTAGE_FIELDS(key, cause, was_open)
};

/// The session's socket has closed, and its leases end.
struct Disconnected {
  SessionId session = 0;
  HETSTAGE_FIELDS(session)
};

// To flow control.

/// A request that only flow control can answer.
struct FlowRequest {
  RequestKey key;
  ClientId client;
  wire::Request request;
  HETSTAGE_FIELDS(key, client, request)
};

/// The request is cancelled, and no store is working on it any more.
struct RequestCancelled {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  HETSTAGE_FIELDS(key, cause)
};

/// The session sends no more requests. `key` is that of its Goodbye, if it sent one.
struct ClientLeft {
  RequestKey key;
  ClientId client;
  std::string failure;  ///< Empty if it ended normally.
  HETSTAGE_FIELDS(key, client, failure)
};

/// The placeholder or file at `from` has been renamed or removed.
struct FileMoved {
  wire::WriteId id = 0;      ///< The PathState's id.
  std::string from, to;      ///< With no `from`, it has been seen at `to`.
  bool is_removed = false;   ///< It was removed; `to` is its last path.
  bool is_copied = false;    ///< Before its removal, perhaps.
  std::int64_t time_ns = 0;  ///< By its file system's clock.
  HETSTAGE_FIELDS(id, from, to, is_removed, is_copied, time_ns)
};

// A put.

struct AdmitPut {
  RequestKey key;
  ClientId client;
  wire::StepHeader header;
  Box box;
  NodeId store = 0;
  bool reserve = false;
  wire::WaitMode wait_mode;
  wire::TransactionId transaction = 0;
  bool resent = false;
  Labels labels;
  std::optional<wire::LocalBlocks> local;
  HETSTAGE_FIELDS(key, client, header, box, store, reserve, wait_mode, transaction, resent, labels,
                  local)
};

/// What a late put must contain, because readers have already been given these parts.
struct ExpectedContents {
  std::vector<Hyperslab> parts;
  Digest digest = 0;                         ///< Of the elements in `parts`.
  std::optional<std::vector<Digest>> attrs;  ///< The put's attrs must be a subset.
  bool is_redundant = false;  ///< The put adds nothing new, so it is compared but not kept.
  HETSTAGE_FIELDS(parts, digest, attrs, is_redundant)
};

/// `how` completes "the put ...", as in "would change its attrs".
inline Error late_put_error(const std::string& how) {
  return {ErrorCode::workflow,
          text("a reader has already been given this step, and the put ", how, ". Make the step's ",
               "puts in one `stage.step` block, or use a new step number; if the reader is to see ",
               "whatever is there at the time, give it `latest: true`.")};
}

struct PutAdmitted {
  RequestKey key;
  StepId step_id = 0;
  BlockId block = 0;
  Policy policy = Policy::rad;
  bool in_order = false;                  ///< The variable's steps are put in increasing order.
  std::vector<std::string> uninterested;  ///< Readers of the variable that skip this step.
  std::uint32_t writer = 0;               ///< The writing task's number.
  std::string name;  ///< The name to store it under, if that differs from the put's.
  std::optional<ExpectedContents> expected;
  bool is_withheld = false;  ///< Part of a transaction: not indexed until ResolveWithheld.
  std::vector<std::string> unpredictable;  ///< Readers that may or may not be given this step.
  int rank = 0;
  std::int64_t first_row = 0;  ///< Where its box starts along axis 0.
  HETSTAGE_FIELDS(key, step_id, block, policy, in_order, uninterested, writer, name, expected,
                  is_withheld, unpredictable, rank, first_row)
};

/// To the store: allocate space for an admitted put, and keep its block.
struct StorePut {
  ClientId client;
  wire::Put put;
  PutAdmitted admitted;
  HETSTAGE_FIELDS(client, put, admitted)
};

/// To a relaying gateway: the store has space, so take the client's bytes and send PutData.
struct PutPlaced {
  RequestKey key;
  std::int64_t bytes = 0;
  HETSTAGE_FIELDS(key, bytes)
};

/// Bytes for another server: in `data` if they are few, otherwise in `chunks` over MPI, with `tag`.
struct BulkHandle {
  NodeId sender = 0;
  std::uint64_t tag = 0;
  std::vector<ByteRange> chunks;
  std::optional<std::string> data;
  HETSTAGE_FIELDS(sender, tag, chunks, data)
};

struct PutData {
  RequestKey key;
  BulkHandle bulk;
  HETSTAGE_FIELDS(key, bulk)
};

/// To the store: cancel the put or loan. It has no effect on one that is already committed.
struct AbortPut {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  HETSTAGE_FIELDS(key, cause)
};

/// To the store: copy the lent block out of its writer's buffer.
struct RecallLoan {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Within the store: the lent block has been freed.
struct LoanReturned {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// To flow control: the put does not fit. Sent again, with a new `serial`, whenever a field
/// changes.
struct OutOfSpace {
  RequestKey key;
  std::uint64_t serial = 0;
  bool fits = false;  ///< It would fit, were no headroom kept for earlier, incomplete steps.
  bool busy = false;  ///< Copies are under way, which may free space when they end.
  std::vector<ClientId> viewers;  ///< Clients whose views alone keep memory in use.
  HETSTAGE_FIELDS(key, serial, fits, busy, viewers)
};

/// Flow control's answer to OutOfSpace. Ignored if the put has found space meanwhile.
struct SpaceDecision {
  enum class Kind : std::uint8_t {
    proceed,   ///< It may use the headroom of earlier steps.
    hopeless,  ///< It fails as `full`, unless the store has sent a newer `serial`.
    late,      ///< It fails as `timeout`.
  };

  RequestKey key;
  Kind kind = Kind::proceed;
  std::uint64_t serial = 0;
  std::string reason;
  HETSTAGE_FIELDS(key, kind, serial, reason)
};

/// To flow control: a put that was out of space has now got some.
struct SpaceGranted {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// To the owner of each cell that the block touches: readers may now be sent to it.
struct InsertBlock {
  RequestKey key;
  StepId step_id = 0;
  BlockRef block;
  Box cut;  ///< The block's intersection with the receiver's cell.
  std::uint32_t writer = 0;
  int rank = 0;
  HETSTAGE_FIELDS(key, step_id, block, cut, writer, rank)
};

struct BlockInserted {
  RequestKey key;
  std::int64_t new_elements = 0;  ///< Elements that no earlier block covered.
  HETSTAGE_FIELDS(key, new_elements)
};

/// The store is done with the put. Its block is indexed, unless it is withheld or redundant.
struct PutIndexed {
  RequestKey key;
  std::int64_t new_elements = 0;
  std::string attrs;
  HETSTAGE_FIELDS(key, new_elements, attrs)
};

/// To the gateway: acknowledge the put. Its block is indexed, or no reader needs it.
struct PutDone {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// To the store of a withheld block: index it if `publish_in` is set, otherwise drop it. Answered
/// by PutIndexed.
struct ResolveWithheld {
  RequestKey key;  ///< `key.request` is the block's id.
  StepId step_id = 0;
  std::uint32_t writer = 0;
  std::optional<wire::StepHeader> publish_in;
  int rank = 0;
  HETSTAGE_FIELDS(key, step_id, writer, publish_in, rank)
};

/// To the index: remove one task's blocks from a step, which leaves holes.
struct DiscardBlocks {
  std::uint64_t variable = 0;
  Step step = 0;
  StepId step_id = 0;
  std::uint32_t writer = 0;
  HETSTAGE_FIELDS(variable, step, step_id, writer)
};

struct BlocksDiscarded {
  DiscardBlocks request;
  std::int64_t elements = 0;
  HETSTAGE_FIELDS(request, elements)
};

/// To the block's store: a later block hides this box. No element is reported twice.
struct BlockOverwritten {
  BlockId block = 0;
  Box box;
  HETSTAGE_FIELDS(block, box)
};

/// From a block's store, to itself and to all servers that fetched from it: drop copies of this
/// box.
struct InvalidateCopies {
  StepId step_id = 0;
  BlockId block = 0;
  Box box;  ///< The whole block, once it is entirely hidden.
  HETSTAGE_FIELDS(step_id, block, box)
};

/// To all servers.
struct FreeStep {
  StepId step_id = 0;
  HETSTAGE_FIELDS(step_id)
};

/// To the servers whose clients have asked for plugins of this variable.
struct StepBegun {
  wire::StepHeader header;
  StepId step_id = 0;
  Policy policy = Policy::sahr;
  std::vector<std::string> uninterested;
  HETSTAGE_FIELDS(header, step_id, policy, uninterested)
};

// The check of a late put.
//
//   PutControl -DigestStep-> Digester -Query-> IndexQuery -QueryResult-> Digester
//   -DigestFragment-> Digester -FragmentDigested-> Digester -StepDigested-> PutControl

struct DigestPurpose {
  std::uint64_t variable = 0;
  Step step = 0;
  StepId step_id = 0;
  /// The late put to check. With none, the digests replace the blocks.
  std::optional<RequestKey> put;
  HETSTAGE_FIELDS(variable, step, step_id, put)
};

struct DigestStep {
  DigestPurpose purpose;
  wire::StepHeader header;
  std::vector<Hyperslab> parts;
  HETSTAGE_FIELDS(purpose, header, parts)
};

struct DigestFragment {
  RequestKey key;
  BlockId block = 0;
  Hyperslab part;
  HETSTAGE_FIELDS(key, block, part)
};

struct DigestedTile {
  Hyperslab elements;
  Digest digest = 0;
  HETSTAGE_FIELDS(elements, digest)
};

struct FragmentDigested {
  RequestKey key;
  std::optional<DigestedTile> tile;  ///< None if the block has been overwritten or freed.
  HETSTAGE_FIELDS(key, tile)
};

struct StepDigested {
  DigestPurpose purpose;
  std::vector<DigestedTile> tiles;  ///< Together they cover the parts.
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(purpose, tiles, failure)
};

// A get.

struct LocateGet {
  RequestKey key;
  ClientId client;
  wire::Get get;
  HETSTAGE_FIELDS(key, client, get)
};

/// Asks the index for the blocks of a region. Replaces any earlier query with this key.
struct Query {
  RequestKey key;
  StepId step_id = 0;
  wire::StepHeader header;
  Dims shape;  ///< The step's shape or, if it has none, the extent of its blocks.
  Region region;
  Policy policy = Policy::rad;
  /// If not 0, only wait for coverage: the answer is RegionCovered with this number, not
  /// QueryResult.
  std::uint64_t coverage_query = 0;
  HETSTAGE_FIELDS(key, step_id, header, shape, region, policy, coverage_query)
};

/// Blocks cover the region of a get.
struct RegionCovered {
  RequestKey key;
  std::uint64_t coverage_query = 0;
  HETSTAGE_FIELDS(key, coverage_query)
};

/// Asks a cell's owner for the blocks visible in `windows`, as soon as they are covered. With no
/// windows, it asks for all the cell's blocks at once.
struct Probe {
  RequestKey key;
  std::uint64_t round = 0;
  StepId step_id = 0;
  std::vector<Hyperslab> windows;
  HETSTAGE_FIELDS(key, round, step_id, windows)
};

/// The probe's windows are not covered yet.
struct ProbeBlocked {
  RequestKey key;
  std::uint64_t round = 0;
  HETSTAGE_FIELDS(key, round)
};

struct ProbeReply {
  RequestKey key;
  std::uint64_t round = 0;
  NodeId cell_owner = 0;
  std::vector<BlockRef> blocks;
  HETSTAGE_FIELDS(key, round, cell_owner, blocks)
};

/// Drops a blocked probe. With `failure`, its request fails with a message that names the hole.
struct CancelProbe {
  RequestKey key;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(key, failure)
};

/// To flow control: the query has begun or stopped waiting for blocks.
struct QueryBlocked {
  RequestKey key;
  bool waiting = true;
  HETSTAGE_FIELDS(key, waiting)
};

/// Fails the query if it is blocked, now or later.
struct FailQuery {
  RequestKey key;
  wire::Failure failure;
  HETSTAGE_FIELDS(key, failure)
};

/// Elements of one block.
struct Fragment {
  BlockRef block;
  Hyperslab part;
  HETSTAGE_FIELDS(block, part)

  bool operator==(const Fragment& other) const {
    return block.id == other.block.id && part == other.part;
  }
};

struct QueryResult {
  RequestKey key;
  Query query;
  std::vector<Fragment> fragments;  ///< Together they cover the region.
  HETSTAGE_FIELDS(key, query, fragments)
};

/// The get has leased its elements, and no longer needs its step.
struct GetDone {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Which task reads which step, as input to the layout policies.
struct Access {
  std::string variable;
  std::string task;
  StepId step_id = 0;
  Policy policy = Policy::rad;
  HETSTAGE_FIELDS(variable, task, step_id, policy)
};

/// Send these elements of a block, as a dense array in this arrangement.
struct Fetch {
  NodeId importer = 0;
  std::uint64_t serial = 0;
  Access access;
  BlockId block = 0;
  Hyperslab part;
  Arrangement arrangement;
  bool is_prefetch = false;
  HETSTAGE_FIELDS(importer, serial, access, block, part, arrangement, is_prefetch)
};

/// With neither `bulk` nor `failure`, the block has been overwritten or freed, or a prefetch is
/// declined.
struct FetchReply {
  std::uint64_t serial = 0;
  std::optional<BulkHandle> bulk;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(serial, bulk, failure)
};

/// From a store, to a server that has fetched such elements of earlier steps: this block is new.
struct BlockAnnounced {
  std::string variable;
  StepId step_id = 0;
  wire::ElementType type;
  BlockRef block;
  std::vector<std::string> not_for;  ///< Readers that will skip the step, or may.
  HETSTAGE_FIELDS(variable, step_id, type, block, not_for)
};

/// Follows a store's announcements of the step, which flow control's FreeStep may have overtaken.
struct AnnouncedStepFreed {
  StepId step_id = 0;
  HETSTAGE_FIELDS(step_id)
};

/// To a store: the variable has no reader on this server any more.
struct StopAnnouncing {
  std::string variable;
  NodeId importer = 0;
  HETSTAGE_FIELDS(variable, importer)
};

// To the server's own trace.

/// Back-pressure: a task's puts of a step wait for `reader`'s queue or, if that is empty, for
/// memory.
struct Stall {
  std::string variable;
  Step step = 0;
  std::string writer;
  std::string reader;
  HETSTAGE_FIELDS(variable, step, writer, reader)
  auto operator<=>(const Stall&) const = default;
};

struct StallChanged {
  Stall stall;
  bool begins = true;
  HETSTAGE_FIELDS(stall, begins)
};

/// The get's elements are on this server, and it now waits for a replica or a plugin.
struct AwaitsConversion {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Who converted the layout for a get. If its parts differ, the highest value counts.
struct GetServed {
  enum class By : std::uint8_t { nobody, sender, server, reader };

  RequestKey key;
  By converter = By::nobody;
  HETSTAGE_FIELDS(key, converter)
};

/// A replica, or a plugin's result, is to be made.
struct Converting {
  std::uint64_t id = 0;
  StepId step_id = 0;
  Hyperslab elements;
  Arrangement arrangement;
  std::string plugin;
  bool ahead = false;
  HETSTAGE_FIELDS(id, step_id, elements, arrangement, plugin, ahead)
};

struct Converted {
  std::uint64_t id = 0;
  std::int64_t bytes = 0;
  double seconds = 0;  ///< On a worker.
  bool kept = false;
  std::optional<ErrorCode> failure;
  HETSTAGE_FIELDS(id, bytes, seconds, kept, failure)
};

/// To all servers: start tracing this run or, with no `file`, stop.
struct TraceRun {
  std::string run;
  std::optional<std::string> file;
  double epoch = 0;
  HETSTAGE_FIELDS(run, file, epoch)
};

// Routes. Their parts encode the bodies themselves: see routes/route_messages.hpp.

struct ToRouter {
  NodeId from = 0;
  std::uint64_t route = 0;
  std::string body;
  HETSTAGE_FIELDS(from, route, body)
};

struct ToRouteHost {
  NodeId from = 0;
  std::uint64_t route = 0;
  std::string body;
  HETSTAGE_FIELDS(from, route, body)
};

// The rest.

/// To the gateway: add the step's blocks to this description, and answer with it.
struct ListBlocks {
  RequestKey key;
  StepId step_id = 0;
  wire::StepHeader header;
  wire::Description description;
  HETSTAGE_FIELDS(key, step_id, header, description)
};

/// To every server, before a status is taken. Its BarrierAck arrives after all its earlier messages
/// to flow control, so the status includes the effects of every answered request.
struct Barrier {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

struct BarrierAck {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Adds every server's statistics to this status, and answers with it.
struct CollectStats {
  RequestKey key;
  std::string run;
  wire::Status status;
  HETSTAGE_FIELDS(key, run, status)
};

struct StatsRequest {
  RequestKey key;
  std::string run;
  HETSTAGE_FIELDS(key, run)
};

struct StatsReply {
  RequestKey key;
  NodeId node = 0;
  wire::Stats stats;
  std::vector<wire::TaskStatus> tasks;
  HETSTAGE_FIELDS(key, node, stats, tasks)
};

/// Send Alarm in about a second.
struct SetAlarm {
  std::uint64_t variable = 0;  ///< The variable's id, or 0 for the whole service.
  HETSTAGE_FIELDS(variable)
};

struct Alarm {
  std::uint64_t variable = 0;
  HETSTAGE_FIELDS(variable)
};

using Message = std::variant<
    Answer, Fail, Cancel, Disconnected, FlowRequest, RequestCancelled, ClientLeft, AdmitPut,
    PutAdmitted, StorePut, PutPlaced, PutData, AbortPut, RecallLoan, LoanReturned, OutOfSpace,
    SpaceDecision, SpaceGranted, InsertBlock, BlockInserted, PutIndexed, PutDone, BlockOverwritten,
    InvalidateCopies, FreeStep, StepBegun, LocateGet, Query, Probe, ProbeBlocked, ProbeReply,
    CancelProbe, QueryBlocked, FailQuery, QueryResult, GetDone, Fetch, FetchReply, BlockAnnounced,
    AnnouncedStepFreed, StopAnnouncing, StallChanged, AwaitsConversion, GetServed, Converting,
    Converted, ListBlocks, CollectStats, StatsRequest, StatsReply, SetAlarm, Alarm, DiscardBlocks,
    BlocksDiscarded, TraceRun, RecoverBlocks, BlocksRecovered, PinBlocks, BlocksPinned, WriteBackup,
    BackupWritten, Barrier, BarrierAck, ResolveWithheld, DigestStep, DigestFragment,
    FragmentDigested, StepDigested, RegionCovered, FileMoved, ToRouter, ToRouteHost>;

}  // namespace hetstage::server
