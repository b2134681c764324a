#include "storage/windows/team.hpp"

#include <algorithm>

namespace hetstage::windows {

void together(Handle comm, const std::function<void()>& work) {
  std::string mine;
  try {
    work();
  } catch (const Failure& failure) {
    mine = text(failure.code(), ' ', failure.what());
  } catch (const std::exception& error) {
    mine = text(EIO, ' ', error.what());
  }
  const std::vector<std::string> all = mpi::gather(comm, mine);
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (const std::string& has_warned = all[rank]; !has_warned.empty()) {
      throw SharedFailure(std::stoi(has_warned),
                          text("rank ", rank, ":", has_warned.substr(has_warned.find(' '))),
                          rank == mpi::rank(comm));
    }
  }
}

Team::Team(Handle original) : rank(mpi::rank(original)), size(mpi::size(original)) {
  // Unlike a duplicate, it does not run the program's attribute callbacks.
  check(PMPI(Comm_split, original, 0, rank, &stored_));
  check(PMPI(Comm_set_errhandler, comm(), abi().errors_return));
}

std::vector<int> Team::hosts() const {
  Handle host = 0;
  check(PMPI(Comm_split_type, comm(), abi().comm_type_shared, 0, abi().info_null, &host));
  const int lowest = mpi::gather(abi().load(&host), rank).front();
  PMPI(Comm_free, &host);
  return mpi::gather(comm(), lowest);
}

bool Team::all(bool mine) const {
  return std::ranges::count(mpi::gather<char>(comm(), mine), 0) == 0;
}

}  // namespace hetstage::windows
