#include "storage/coarrays/images.hpp"

#include <algorithm>
#include <cstdlib>

namespace hetstage::coarrays {
namespace {

void unite(const unsigned char* in, unsigned char* out, const int* count, void*) {
  for (int i = 0; i < *count; ++i) out[i] |= in[i];
}

}  // namespace

Images::Images(mpi::Handle comm)
    : comm_(comm), mine_(mpi::rank(comm) + 1), count_(mpi::size(comm)) {
  PMPI(Op_create, unite, 1, &union_);
  union_ = mpi::abi().load(&union_);
}

unsigned Images::any(unsigned bits) {
  unsigned all = 0;
  if (const int code =
          PMPI(Allreduce, &bits, &all, int{sizeof all}, mpi::abi().byte, union_, comm_))
    mpi::die("the images could not meet: " + mpi::error_text(code));
  return all;
}

void Images::run_or_exit(const std::function<void()>& work) {
  std::string cause;
  try {
    work();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  if (!any(!cause.empty())) return;
  const auto failed = mpi::gather(comm_, int{!cause.empty()});
  if (std::ranges::find(failed, 1) - failed.begin() + 1 == mine_)
    mpi::complain("coarrays of image " + std::to_string(mine_) + ": " + cause);
  any(0);  // The launcher ends all images as soon as one exits.
  std::exit(1);
}

void Images::announce(const std::string& message) const {
  if (mine_ == 1) mpi::complain(message);
}

}  // namespace hetstage::coarrays
