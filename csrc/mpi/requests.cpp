#include "mpi/requests.hpp"

#include <algorithm>
#include <functional>

namespace hetstage::mpi {

Requests::Requests(Handle communicator)
    : communicator_(abi().handle(communicator)),
      handle_bytes_(abi().has_int_handles ? sizeof(int) : sizeof(Handle)) {
  check(PMPI(Comm_rank, communicator_, &own_rank_));
}

void* Requests::add_handle() {
  handles_.resize(handles_.size() + handle_bytes_);
  return &handles_[handles_.size() - handle_bytes_];
}

void Requests::send(std::span<std::byte> bytes, int peer, int tag) {
  check(PMPI(Isend, bytes.data(), int(bytes.size()), abi().byte, peer, tag, communicator_,
             add_handle()));
}

void Requests::receive(std::span<std::byte> bytes, int peer, int tag) {
  check(PMPI(Irecv, bytes.data(), int(bytes.size()), abi().byte, peer, tag, communicator_,
             add_handle()));
}

std::span<const int> Requests::test() {
  const int count = handles_.size() / handle_bytes_;
  complete_.resize(count);
  statuses_.resize(count);
  int found = 0;
  check(PMPI(Testsome, count, handles_.data(), &found, complete_.data(), statuses_.data()));
  const auto positions = std::span(complete_).first(std::max(found, 0));  // Or MPI_UNDEFINED.
  std::ranges::sort(positions, std::greater{});
  for (const int position : positions) {
    const auto handle = handles_.begin() + position * handle_bytes_;
    handles_.erase(handle, handle + handle_bytes_);
  }
  return positions;
}

void Requests::progress() {
  int has_matched = 0;
  Status status;
  check(PMPI(Iprobe, own_rank_, 0, communicator_, &has_matched, &status));
}

}  // namespace hetstage::mpi
