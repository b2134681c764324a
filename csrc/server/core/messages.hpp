#pragma once

// What the parts of a service say to each other, on one server or between two. They share no state:
// each has a `handle` overload for the messages that concern it, and on its server a message goes
// to all that have one. Messages from one server to another arrive in order.
//
//   put  PutHandler -AdmitPut-> FlowControl -PutAdmitted-> PutHandler -StorePut-> BlockWriter
//   -InsertBlock-> Index -BlockInserted->
//        Registrar -PutIndexed-> FlowControl -PutDone-> PutHandler
//   get  GetHandler -LocateGet-> FlowControl -Query-> IndexQuery -Probe-> Index -ProbeReply->
//   IndexQuery -QueryResult-> GetHandler,
//        and for blocks on other servers: Importer -Fetch-> Exporter -FetchReply-> Importer

#include "server/core/containers.hpp"
#include "server/core/digest.hpp"
#include "server/core/durable_messages.hpp"
#include "server/core/labels.hpp"

namespace hetstage::server {

/// A client's request, on its gateway.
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

/// Answer with this failure, and Cancel.
struct Fail {
  RequestKey key;
  wire::Failure failure;
  HETSTAGE_FIELDS(key, failure)
};

/// Why a request is given up.
enum class CancelCause : std::uint8_t {
  dropped,    ///< By its client, or for its time limit.
  refused,    ///< It has failed otherwise.
  cut_short,  ///< Its client has failed.
};

/// The request is over: forget it. What it has leased stays leased.
struct Cancel {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  bool was_open = true;  ///< Otherwise flow control has been told already.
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

/// The request has been cancelled, and nothing of it is under way.
struct RequestCancelled {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  HETSTAGE_FIELDS(key, cause)
};

/// The session asks for nothing more. The ticket is that of its Goodbye, if it has said one.
struct ClientLeft {
  RequestKey key;
  ClientId client;
  std::string failure;  ///< Empty if it has done its work.
  HETSTAGE_FIELDS(key, client, failure)
};

/// What stood for a staged file at `from` has been moved, or is no more.
struct FileMoved {
  wire::WriteId id = 0;  ///< Of its mark.
  std::string from, to;
  bool is_removed = false;  ///< After it was at `to`.
  HETSTAGE_FIELDS(id, from, to, is_removed)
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
  HETSTAGE_FIELDS(key, client, header, box, store, reserve, wait_mode, transaction, resent, labels)
};

/// What a put must have, as readers have already been given it.
struct ExpectedContents {
  std::vector<Hyperslab> parts;
  Digest digest = 0;                         ///< Of those.
  std::optional<std::vector<Digest>> attrs;  ///< Its own must be among these.
  bool is_redundant = false;                 ///< If it agrees, it adds nothing that anyone needs.
  HETSTAGE_FIELDS(parts, digest, attrs, is_redundant)
};

/// `how` is such as "would change its attrs".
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
  std::uint32_t writer = 0;               ///< The number of its task.
  std::string name;                       ///< The variable's, if that is not what the put calls it.
  std::optional<ExpectedContents> expected;
  bool is_withheld = false;  ///< From the index, until ResolveWithheld.
  HETSTAGE_FIELDS(key, step_id, block, policy, in_order, uninterested, writer, name, expected,
                  is_withheld)
};

/// Find an admitted put a place, and keep its block.
struct StorePut {
  ClientId client;
  wire::Put put;
  PutAdmitted admitted;
  HETSTAGE_FIELDS(client, put, admitted)
};

/// To a gateway that relays: the store has a place, so take the client's bytes and send them.
struct PutPlaced {
  RequestKey key;
  std::int64_t bytes = 0;
  HETSTAGE_FIELDS(key, bytes)
};

/// Bytes on their way to another server: here if they are few, and otherwise under this tag.
struct BulkHandle {
  NodeId sender = 0;
  std::int64_t bytes = 0;
  std::uint64_t tag = 0;
  std::optional<std::string> data;
  HETSTAGE_FIELDS(sender, bytes, tag, data)
};

struct PutData {
  RequestKey key;
  BulkHandle bulk;
  HETSTAGE_FIELDS(key, bulk)
};

/// To the store: the put or the loan has been cancelled. It is too late for one that is committed.
struct AbortPut {
  RequestKey key;
  CancelCause cause = CancelCause::dropped;
  HETSTAGE_FIELDS(key, cause)
};

/// To the store: copy the lent block.
struct RecallLoan {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Within the store: the lent block has been freed.
struct LoanReturned {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// There is no room for the put. Sent again, with the next serial number, when any of this changes.
struct OutOfSpace {
  RequestKey key;
  std::uint64_t serial = 0;
  bool fits = false;              ///< But for the room that is set aside for earlier steps.
  bool busy = false;              ///< Copies are under way, after which there may be room.
  std::vector<ClientId> viewers;  ///< Of memory that only their views keep.
  HETSTAGE_FIELDS(key, serial, fits, busy, viewers)
};

/// What is to become of a starved put, if it still is.
struct SpaceDecision {
  enum class Kind : std::uint8_t {
    proceed,   ///< It may take the room that is set aside for earlier steps.
    hopeless,  ///< Unless things have changed since this serial number.
    late,
  };

  RequestKey key;
  Kind kind = Kind::proceed;
  std::uint64_t serial = 0;
  std::string reason;
  HETSTAGE_FIELDS(key, kind, serial, reason)
};

/// A starved put has found room.
struct SpaceGranted {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// The block is whole, and readers may be sent to it.
struct InsertBlock {
  RequestKey key;
  StepId step_id = 0;
  BlockRef block;
  Box cut;  ///< The part of it in the receiver's cell.
  std::uint32_t writer = 0;
  HETSTAGE_FIELDS(key, step_id, block, cut, writer)
};

struct BlockInserted {
  RequestKey key;
  std::int64_t new_elements = 0;  ///< Elements that no block had covered.
  HETSTAGE_FIELDS(key, new_elements)
};

/// The store is done with the put. Its block is indexed, unless it is withheld or redundant.
struct PutIndexed {
  RequestKey key;
  std::int64_t new_elements = 0;
  std::string attrs;
  HETSTAGE_FIELDS(key, new_elements, attrs)
};

/// The put is done: its block is indexed, or nobody will ever want it.
struct PutDone {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// To the store of a block that has been withheld: have it indexed, or else drop it. Answered by
/// Indexed.
struct ResolveWithheld {
  RequestKey key;  ///< Its request is the block's id.
  StepId step_id = 0;
  std::uint32_t writer = 0;
  std::optional<wire::StepHeader> publish_in;
  HETSTAGE_FIELDS(key, step_id, writer, publish_in)
};

/// To the index: hide the blocks of one task in a step, and leave holes.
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

/// To a block's home. The boxes of all such messages are disjoint.
struct BlockOverwritten {
  BlockId block = 0;
  Box box;
  HETSTAGE_FIELDS(block, box)
};

/// From a block's home, to itself and to the servers that have fetched from it.
struct InvalidateCopies {
  StepId step_id = 0;
  BlockId block = 0;
  Box box;  ///< The whole block, once nothing of it shows.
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

// A comparison.
//
//   Flow -DigestStep-> Digester -Query-> IndexQuery -QueryResult-> Digester -DigestFragment->
//   Digester -FragmentDigested-> Digester -StepDigested-> FlowControl

struct DigestPurpose {
  std::uint64_t variable = 0;
  Step step = 0;
  StepId step_id = 0;
  std::optional<RequestKey> put;  ///< That is to be compared. Otherwise the blocks are to be freed.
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
  std::vector<DigestedTile> tiles;  ///< They fill the parts.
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

/// Replaces any earlier query with this ticket.
struct Query {
  RequestKey key;
  StepId step_id = 0;
  wire::StepHeader header;
  Dims shape;  ///< The header's, or else as far as the blocks reach.
  Region region;
  Policy policy = Policy::rad;
  /// If not 0, the answer is RegionCovered, with this number, in place of QueryResult.
  std::uint64_t coverage_query = 0;
  HETSTAGE_FIELDS(key, step_id, header, shape, region, policy, coverage_query)
};

/// Blocks cover the region of a get.
struct RegionCovered {
  RequestKey key;
  std::uint64_t coverage_query = 0;
  HETSTAGE_FIELDS(key, coverage_query)
};

/// Which blocks show in these windows of a cell, once they are covered? With none: anywhere, now?
struct Probe {
  RequestKey key;
  std::uint64_t round = 0;
  StepId step_id = 0;
  std::vector<Hyperslab> windows;
  HETSTAGE_FIELDS(key, round, step_id, windows)
};

/// A probe has to wait.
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

/// Forget a probe that waits. With a failure, fail its request with the hole and then that reason.
struct CancelProbe {
  RequestKey key;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(key, failure)
};

/// The query waits for blocks, or no longer does.
struct QueryBlocked {
  RequestKey key;
  bool waiting = true;
  HETSTAGE_FIELDS(key, waiting)
};

/// Fail the query if it waits, now or later.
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
  std::vector<Fragment> fragments;  ///< They fill the region.
  HETSTAGE_FIELDS(key, query, fragments)
};

/// The get has leased its elements, and no longer needs its step.
struct GetDone {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Who wants elements of which step, for the policies.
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
  HETSTAGE_FIELDS(importer, serial, access, block, part, arrangement)
};

/// With neither a consignment nor a failure, the block has been overwritten or freed.
struct FetchReply {
  std::uint64_t serial = 0;
  std::optional<BulkHandle> bulk;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(serial, bulk, failure)
};

// To the server's own trace.

/// A task has puts of a step that wait for room in a reader's queue or, with no reader, in memory.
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

/// The get's elements are here, and it waits for a replica or a plugin.
struct AwaitsConversion {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Who changes the layout of a get's elements. Where its parts differ, the last of these.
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

/// To all servers: trace this run from now on, or with no file, no longer.
struct TraceRun {
  std::string run;
  std::optional<std::string> file;
  double epoch = 0;
  HETSTAGE_FIELDS(run, file, epoch)
};

// The rest.

/// Answer with this description, once it lists the blocks.
struct ListBlocks {
  RequestKey key;
  StepId step_id = 0;
  wire::StepHeader header;
  wire::Description description;
  HETSTAGE_FIELDS(key, step_id, header, description)
};

/// To every server, before a status is taken. Its BarrierAck follows all that it has told flow
/// control, so the status shows the effects of every request that had been answered.
struct Barrier {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

struct BarrierAck {
  RequestKey key;
  HETSTAGE_FIELDS(key)
};

/// Answer with this status, once it has every server's figures.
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
  std::uint64_t variable = 0;  ///< Its id, or 0 for the service.
  HETSTAGE_FIELDS(variable)
};

struct Alarm {
  std::uint64_t variable = 0;
  HETSTAGE_FIELDS(variable)
};

using Message =
    std::variant<Answer, Fail, Cancel, Disconnected, FlowRequest, RequestCancelled, ClientLeft,
                 AdmitPut, PutAdmitted, StorePut, PutPlaced, PutData, AbortPut, RecallLoan,
                 LoanReturned, OutOfSpace, SpaceDecision, SpaceGranted, InsertBlock, BlockInserted,
                 PutIndexed, PutDone, BlockOverwritten, InvalidateCopies, FreeStep, StepBegun,
                 LocateGet, Query, Probe, ProbeBlocked, ProbeReply, CancelProbe, QueryBlocked,
                 FailQuery, QueryResult, GetDone, Fetch, FetchReply, StallChanged, AwaitsConversion,
                 GetServed, Converting, Converted, ListBlocks, CollectStats, StatsRequest,
                 StatsReply, SetAlarm, Alarm, DiscardBlocks, BlocksDiscarded, TraceRun,
                 RecoverBlocks, BlocksRecovered, PinBlocks, BlocksPinned, WriteBackup,
                 BackupWritten, Barrier, BarrierAck, ResolveWithheld, DigestStep, DigestFragment,
                 FragmentDigested, StepDigested, RegionCovered, FileMoved>;

}  // namespace hetstage::server
