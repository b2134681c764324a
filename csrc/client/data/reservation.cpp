#include "client/data/reservation.hpp"

#include "pool/free_list.hpp"

namespace hetstage::client {
namespace {

wire::Put as_reservation(wire::Put put) {
  put.reserve = true;
  return sized(put);
}

std::int64_t extent_bytes(std::int64_t size_bytes) {
  return pool::round_up(size_bytes, pool::alignment(size_bytes, false));
}

}  // namespace

Reservation::Reservation(std::shared_ptr<Session> session, wire::Put put, TransactionMember member,
                         const Wait& wait)
    : session_(std::move(session)),
      member_(std::move(member)),
      put_(as_reservation(std::move(put))),
      call_(RetryableCall(session_, put_).run(wait, [&](Call& call) {
        place_ = expect<wire::Placed>(call.await(wait)).place;
      })) {
  member_.answered();  // The step's end does not wait for the program to fill the place.
  target_.strides = block_strides(put_);
  if (call_.connection()->over_tcp() || !has_own_pages()) {
    target_.data = scratch_.emplace(size_bytes()).data();
  } else {
    target_.data = call_.connection()->map(place_, 0, size_bytes(), true);
    call_.share_with_children();
  }
}

Reservation::~Reservation() {
  if (is_protected_ && call_.connection())
    call_.connection()->unprotect(place_, extent_bytes(size_bytes()));
}

void Reservation::commit(bool protect, const Wait& wait) {
  const kernels::Source filled{target_.data, target_.strides};
  if (call_.connection()->inherited()) throw_inherited();
  if (protect && !scratch_) {
    is_protected_ = true;
    call_.connection()->protect(place_, extent_bytes(size_bytes()));
  }
  try {
    scratch_ ? OutgoingBlock(put_, filled).deliver(call_, place_, wait)
             : call_.follow_up(wire::Commit{});
    await_commit(call_, wait);
  } catch (const Error& error) {
    if (!session_->can_retry(error)) throw;
    // The next server knows nothing of the place, but leaves it alone while it is mapped here.
    put_.reserve = false;
    put_.resent = true;
    PutOperation(session_, put_, filled).finish(wait);
  }
  member_.succeeded();
}

void Reservation::abandon() {
  call_.follow_up(wire::Commit{.abandon = true});
  try {
    call_.await(Wait::for_seconds(0));
  } catch (const Error&) {  // Then it has been taken back anyway.
  }
}

bool Reservation::has_own_pages() const {
  const auto page_bytes = ::getpagesize();
  return size_bytes() > 0 && place_.offset % page_bytes == 0 &&
         extent_bytes(size_bytes()) % page_bytes == 0;
}

}  // namespace hetstage::client
