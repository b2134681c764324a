#include "client/data/reservation.hpp"

#include "pool/free_list.hpp"

namespace hetstage::client {
namespace {

wire::Put as_reservation(wire::Put put, const std::optional<device::Context>& gpu) {
  put.reserve = true;
  if (gpu) put.gpu = device::uuid_of(*gpu);
  return sized(put);
}

std::int64_t extent_bytes(std::int64_t size_bytes) {
  return pool::round_up(size_bytes, pool::alignment(size_bytes, false));
}

}  // namespace

Reservation::Reservation(std::shared_ptr<Session> session, wire::Put put, TransactionMember member,
                         const Wait& wait, const std::optional<device::Context>& gpu)
    : session_(std::move(session)),
      member_(std::move(member)),
      put_(as_reservation(std::move(put), gpu)),
      call_(RetryableCall(session_, put_).run(wait, [&](Call& call) {
        placed_ = expect<wire::Placed>(call.await(wait));
      })) {
  member_.answered();  // The step's end does not wait for the program to fill the place.
  target_.strides = block_strides(put_);
  if (gpu) {
    gpu_ = std::make_unique<device::Fence>(*gpu);
    if (!placed_.on_gpu) gpu_scratch_ = std::make_unique<device::Buffer>(*gpu, size_bytes());
    target_.data = gpu_scratch_
                       ? gpu_scratch_->data()
                       : call_.connection()->map_on_gpu(placed_.place, 0, size_bytes(), true, *gpu);
  } else if (call_.connection()->over_tcp() || !has_own_pages()) {
    target_.data = scratch_.emplace(size_bytes()).data();
  } else {
    target_.data = call_.connection()->map(placed_.place, 0, size_bytes(), true);
    call_.share_with_children();
  }
}

Reservation::~Reservation() {
  if (is_protected_ && call_.connection())
    call_.connection()->unprotect(placed_.place, extent_bytes(size_bytes()));
}

void Reservation::commit(bool protect, const Wait& wait) {
  if (call_.connection()->inherited()) throw_inherited();
  if (placed_.on_gpu) return commit_on_gpu(protect, wait);
  const BlockSource filled = contents();
  const bool is_private = scratch_ || gpu_scratch_;
  if (protect && !is_private) {
    is_protected_ = true;
    call_.connection()->protect(placed_.place, extent_bytes(size_bytes()));
  }
  try {
    is_private ? OutgoingBlock(put_, filled).deliver(call_, placed_, wait)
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

// A GPU has no copy-on-write, so to protect a block is to give it another place.
void Reservation::commit_on_gpu(bool protect, const Wait& wait) {
  gpu_->await();
  if (!protect) {
    target_.data =
        call_.connection()->map_on_gpu(placed_.place, 0, size_bytes(), false, gpu_->context());
  }
  call_.follow_up(wire::Commit{.relocate = protect});
  const wire::Reply reply = call_.await({.check_interrupt = wait.check_interrupt});
  OutgoingBlock(put_, contents()).complete(call_, reply, wait);
  member_.succeeded();
}

BlockSource Reservation::contents() const {
  const kernels::Source whole{target_.data, target_.strides};
  if (!gpu_) return whole;
  return DeviceSource{std::make_shared<device::Transfer>(gpu_->context(), device::Access{}),
                      {{0, std::size_t(put_.header.type.size_bytes), whole}}};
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
  return size_bytes() > 0 && placed_.place.offset % page_bytes == 0 &&
         extent_bytes(size_bytes()) % page_bytes == 0;
}

}  // namespace hetstage::client
