#pragma once

// What the parts of a service say to each other, on one server or between two. They share no state:
// each has a `handle` overload for the messages that concern it, and on its server a message goes
// to all that have one. Messages from one server to another arrive in order.
//
//   put  Gate -Admit-> Flow -Admitted-> Gate -Lodge-> Intake -CommitRecord-> Index -Recorded->
//        Registrar -Indexed-> Flow -Accepted-> Gate
//   get  Outlet -Locate-> Flow -Query-> Seeker -Probe-> Index -Sighting-> Seeker -Found-> Outlet,
//        and for blocks on other servers: Importer -Fetch-> Exporter -Shipped-> Importer

#include "server/core/containers.hpp"
#include "server/core/digest.hpp"
#include "server/core/durable_messages.hpp"
#include "server/core/labels.hpp"

namespace hetstage::server {

/// A client's request, on its gateway.
template <class Body>
struct From {
  Ticket ticket;
  const Who& who;
  Body body;
};

// To a request's gateway.

struct Answer {
  Ticket ticket;
  wire::Reply reply;
  HETSTAGE_FIELDS(ticket, reply)
};

/// Answer with this failure, and Cancel.
struct Fail {
  Ticket ticket;
  wire::Failure failure;
  HETSTAGE_FIELDS(ticket, failure)
};

/// Why a request is given up.
enum class Cause : std::uint8_t {
  dropped,    ///< By its client, or for its time limit.
  refused,    ///< It has failed otherwise.
  cut_short,  ///< Its client has failed.
};

/// The request is over: forget it. What it has leased stays leased.
struct Cancel {
  Ticket ticket;
  Cause cause = Cause::dropped;
  bool was_open = true;  ///< Otherwise flow control has been told already.
  HETSTAGE_FIELDS(ticket, cause, was_open)
};

/// The session's socket has closed, and its leases end.
struct Disconnected {
  SessionId session = 0;
  HETSTAGE_FIELDS(session)
};

// To flow control.

/// A request that only flow control can answer.
struct Referral {
  Ticket ticket;
  Who who;
  wire::Request request;
  HETSTAGE_FIELDS(ticket, who, request)
};

/// The request has been cancelled, and nothing of it is under way.
struct Withdraw {
  Ticket ticket;
  Cause cause = Cause::dropped;
  HETSTAGE_FIELDS(ticket, cause)
};

/// The session asks for nothing more. The ticket is that of its Goodbye, if it has said one.
struct Left {
  Ticket ticket;
  Who who;
  std::string failure;  ///< Empty if it has done its work.
  HETSTAGE_FIELDS(ticket, who, failure)
};

/// What stood for a staged file at `from` has been moved, or is no more.
struct FileMoved {
  wire::WriteId id = 0;  ///< Of its mark.
  std::string from, to;
  bool is_removed = false;  ///< After it was at `to`.
  HETSTAGE_FIELDS(id, from, to, is_removed)
};

// A put.

struct Admit {
  Ticket ticket;
  Who who;
  wire::StepHeader header;
  Box box;
  NodeId store = 0;
  bool reserve = false;
  wire::Patience patience;
  wire::TransactionId transaction = 0;
  bool resent = false;
  Labels labels;
  HETSTAGE_FIELDS(ticket, who, header, box, store, reserve, patience, transaction, resent, labels)
};

/// What a put must have, as readers have already been given it.
struct Expected {
  std::vector<Lattice> parts;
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

struct Admitted {
  Ticket ticket;
  StepId step_id = 0;
  BlockId block = 0;
  Policy policy = Policy::rad;
  bool in_order = false;                  ///< The variable's steps are put in increasing order.
  std::vector<std::string> uninterested;  ///< Readers of the variable that skip this step.
  std::uint32_t writer = 0;               ///< The number of its task.
  std::string name;                       ///< The variable's, if that is not what the put calls it.
  std::optional<Expected> expected;
  bool is_withheld = false;  ///< From the index, until Resolve.
  HETSTAGE_FIELDS(ticket, step_id, block, policy, in_order, uninterested, writer, name, expected,
                  is_withheld)
};

/// Find an admitted put a place, and keep its block.
struct Lodge {
  Who who;
  wire::Put put;
  Admitted admitted;
  HETSTAGE_FIELDS(who, put, admitted)
};

/// To a gateway that relays: the store has a place, so take the client's bytes and send them.
struct Lodged {
  Ticket ticket;
  std::int64_t bytes = 0;
  HETSTAGE_FIELDS(ticket, bytes)
};

/// Bytes on their way to another server: here if they are few, and otherwise under this tag.
struct Consignment {
  NodeId sender = 0;
  std::int64_t bytes = 0;
  std::uint64_t tag = 0;
  std::optional<std::string> data;
  HETSTAGE_FIELDS(sender, bytes, tag, data)
};

struct Cargo {
  Ticket ticket;
  Consignment consignment;
  HETSTAGE_FIELDS(ticket, consignment)
};

/// To the store: the put or the loan has been cancelled. It is too late for one that is committed.
struct Retract {
  Ticket ticket;
  Cause cause = Cause::dropped;
  HETSTAGE_FIELDS(ticket, cause)
};

/// To the store: copy the lent block.
struct Recall {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// Within the store: the lent block has been freed.
struct Returned {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// There is no room for the put. Sent again, with the next serial number, when any of this changes.
struct Starved {
  Ticket ticket;
  std::uint64_t serial = 0;
  bool fits = false;         ///< But for the room that is set aside for earlier steps.
  bool busy = false;         ///< Copies are under way, after which there may be room.
  std::vector<Who> viewers;  ///< Of memory that only their views keep.
  HETSTAGE_FIELDS(ticket, serial, fits, busy, viewers)
};

/// What is to become of a starved put, if it still is.
struct Verdict {
  enum class Kind : std::uint8_t {
    proceed,   ///< It may take the room that is set aside for earlier steps.
    hopeless,  ///< Unless things have changed since this serial number.
    late,
  };

  Ticket ticket;
  Kind kind = Kind::proceed;
  std::uint64_t serial = 0;
  std::string reason;
  HETSTAGE_FIELDS(ticket, kind, serial, reason)
};

/// A starved put has found room.
struct Fed {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// The block is whole, and readers may be sent to it.
struct CommitRecord {
  Ticket ticket;
  StepId step_id = 0;
  BlockRef block;
  Box cut;  ///< The part of it in the receiver's cell.
  std::uint32_t writer = 0;
  HETSTAGE_FIELDS(ticket, step_id, block, cut, writer)
};

struct Recorded {
  Ticket ticket;
  std::int64_t fresh = 0;  ///< Elements that no block had covered.
  HETSTAGE_FIELDS(ticket, fresh)
};

/// The store is done with the put. Its block is indexed, unless it is withheld or redundant.
struct Indexed {
  Ticket ticket;
  std::int64_t fresh = 0;
  std::string attrs;
  HETSTAGE_FIELDS(ticket, fresh, attrs)
};

/// The put is done: its block is indexed, or nobody will ever want it.
struct Accepted {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// To the store of a block that has been withheld: have it indexed, or else drop it. Answered by
/// Indexed.
struct Resolve {
  Ticket ticket;  ///< Its request is the block's id.
  StepId step_id = 0;
  std::uint32_t writer = 0;
  std::optional<wire::StepHeader> publish_in;
  HETSTAGE_FIELDS(ticket, step_id, writer, publish_in)
};

/// To the index: hide the blocks of one task in a step, and leave holes.
struct Discard {
  std::uint64_t variable = 0;
  Step step = 0;
  StepId step_id = 0;
  std::uint32_t writer = 0;
  HETSTAGE_FIELDS(variable, step, step_id, writer)
};

struct Uncovered {
  Discard order;
  std::int64_t elements = 0;
  HETSTAGE_FIELDS(order, elements)
};

/// To a block's home. The boxes of all such messages are disjoint.
struct Overwritten {
  BlockId block = 0;
  Box box;
  HETSTAGE_FIELDS(block, box)
};

/// From a block's home, to itself and to the servers that have fetched from it.
struct Stale {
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
//   Flow -DigestStep-> Digester -Query-> Seeker -Found-> Digester -DigestFragment-> Digester
//   -FragmentDigested-> Digester -StepDigested-> Flow

struct DigestPurpose {
  std::uint64_t variable = 0;
  Step step = 0;
  StepId step_id = 0;
  std::optional<Ticket> put;  ///< That is to be compared. Otherwise the blocks are to be freed.
  HETSTAGE_FIELDS(variable, step, step_id, put)
};

struct DigestStep {
  DigestPurpose purpose;
  wire::StepHeader header;
  std::vector<Lattice> parts;
  HETSTAGE_FIELDS(purpose, header, parts)
};

struct DigestFragment {
  Ticket ticket;
  BlockId block = 0;
  Lattice part;
  HETSTAGE_FIELDS(ticket, block, part)
};

struct DigestedTile {
  Lattice elements;
  Digest digest = 0;
  HETSTAGE_FIELDS(elements, digest)
};

struct FragmentDigested {
  Ticket ticket;
  std::optional<DigestedTile> tile;  ///< None if the block has been overwritten or freed.
  HETSTAGE_FIELDS(ticket, tile)
};

struct StepDigested {
  DigestPurpose purpose;
  std::vector<DigestedTile> tiles;  ///< They fill the parts.
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(purpose, tiles, failure)
};

// A get.

struct Locate {
  Ticket ticket;
  Who who;
  wire::Get get;
  HETSTAGE_FIELDS(ticket, who, get)
};

/// Replaces any earlier query with this ticket.
struct Query {
  Ticket ticket;
  StepId step_id = 0;
  wire::StepHeader header;
  Dims shape;  ///< The header's, or else as far as the blocks reach.
  Region region;
  Policy policy = Policy::rad;
  /// If not 0, the answer is Covered, with this number, in place of Found.
  std::uint64_t inquiry = 0;
  HETSTAGE_FIELDS(ticket, step_id, header, shape, region, policy, inquiry)
};

/// Blocks cover the region of a get.
struct Covered {
  Ticket ticket;
  std::uint64_t inquiry = 0;
  HETSTAGE_FIELDS(ticket, inquiry)
};

/// Which blocks show in these windows of a cell, once they are covered? With none: anywhere, now?
struct Probe {
  Ticket ticket;
  std::uint64_t round = 0;
  StepId step_id = 0;
  std::vector<Lattice> windows;
  HETSTAGE_FIELDS(ticket, round, step_id, windows)
};

/// A probe has to wait.
struct Stalled {
  Ticket ticket;
  std::uint64_t round = 0;
  HETSTAGE_FIELDS(ticket, round)
};

struct Sighting {
  Ticket ticket;
  std::uint64_t round = 0;
  NodeId cell_owner = 0;
  std::vector<BlockRef> blocks;
  HETSTAGE_FIELDS(ticket, round, cell_owner, blocks)
};

/// Forget a probe that waits. With a failure, fail its request with the hole and then that reason.
struct Unprobe {
  Ticket ticket;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(ticket, failure)
};

/// The query waits for blocks, or no longer does.
struct Parked {
  Ticket ticket;
  bool waiting = true;
  HETSTAGE_FIELDS(ticket, waiting)
};

/// Fail the query if it waits, now or later.
struct GiveUp {
  Ticket ticket;
  wire::Failure failure;
  HETSTAGE_FIELDS(ticket, failure)
};

/// Elements of one block.
struct Fragment {
  BlockRef block;
  Lattice part;
  HETSTAGE_FIELDS(block, part)

  bool operator==(const Fragment& other) const {
    return block.id == other.block.id && part == other.part;
  }
};

struct Found {
  Ticket ticket;
  Query query;
  std::vector<Fragment> fragments;  ///< They fill the region.
  HETSTAGE_FIELDS(ticket, query, fragments)
};

/// The get has leased its elements, and no longer needs its step.
struct Delivered {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// Who wants elements of which step, for the policies.
struct Demand {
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
  Demand demand;
  BlockId block = 0;
  Lattice part;
  Arrangement arrangement;
  HETSTAGE_FIELDS(importer, serial, demand, block, part, arrangement)
};

/// With neither a consignment nor a failure, the block has been overwritten or freed.
struct Shipped {
  std::uint64_t serial = 0;
  std::optional<Consignment> consignment;
  std::optional<wire::Failure> failure;
  HETSTAGE_FIELDS(serial, consignment, failure)
};

// To the server's own trace.

/// A task has puts of a step that wait for room in a reader's queue or, with no reader, in memory.
struct Hold {
  std::string variable;
  Step step = 0;
  std::string writer;
  std::string reader;
  HETSTAGE_FIELDS(variable, step, writer, reader)
  auto operator<=>(const Hold&) const = default;
};

struct Held {
  Hold hold;
  bool begins = true;
  HETSTAGE_FIELDS(hold, begins)
};

/// The get's elements are here, and it waits for a replica or a plugin.
struct AwaitsConversion {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// Who changes the layout of a get's elements. Where its parts differ, the last of these.
struct Served {
  enum class By : std::uint8_t { nobody, sender, server, reader };

  Ticket ticket;
  By converter = By::nobody;
  HETSTAGE_FIELDS(ticket, converter)
};

/// A replica, or a plugin's result, is to be made.
struct Converting {
  std::uint64_t id = 0;
  StepId step_id = 0;
  Lattice elements;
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
  Ticket ticket;
  StepId step_id = 0;
  wire::StepHeader header;
  wire::Description description;
  HETSTAGE_FIELDS(ticket, step_id, header, description)
};

/// To every server, before a status is taken. Its Echo follows all that it has told flow control,
/// so the status shows the effects of every request that had been answered.
struct Hail {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

struct Echo {
  Ticket ticket;
  HETSTAGE_FIELDS(ticket)
};

/// Answer with this status, once it has every server's figures.
struct Report {
  Ticket ticket;
  std::string run;
  wire::Status status;
  HETSTAGE_FIELDS(ticket, run, status)
};

struct Poll {
  Ticket ticket;
  std::string run;
  HETSTAGE_FIELDS(ticket, run)
};

struct Figures {
  Ticket ticket;
  NodeId node = 0;
  wire::Stats stats;
  std::vector<wire::TaskStatus> tasks;
  HETSTAGE_FIELDS(ticket, node, stats, tasks)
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
    std::variant<Answer, Fail, Cancel, Disconnected, Referral, Withdraw, Left, Admit, Admitted,
                 Lodge, Lodged, Cargo, Retract, Recall, Returned, Starved, Verdict, Fed,
                 CommitRecord, Recorded, Indexed, Accepted, Overwritten, Stale, FreeStep, StepBegun,
                 Locate, Query, Probe, Stalled, Sighting, Unprobe, Parked, GiveUp, Found, Delivered,
                 Fetch, Shipped, Held, AwaitsConversion, Served, Converting, Converted, ListBlocks,
                 Report, Poll, Figures, SetAlarm, Alarm, Discard, Uncovered, TraceRun, RollCall,
                 Restocked, Pin, Pinned, Pack, Packed, Hail, Echo, Resolve, DigestStep,
                 DigestFragment, FragmentDigested, StepDigested, Covered, FileMoved>;

}  // namespace hetstage::server
