#include "mpi/communicator.hpp"

#include <bit>
#include <numeric>

namespace hetstage::mpi {

static_assert(std::endian::native == std::endian::little, "an int handle is a Handle's first half");

Communicator::Communicator(Handle handle, const Library& library)
    : library_(library),
      allreduce_(library.function("PMPI_Allreduce")),
      handle_(library.abi().handle(handle)) {
  invoke("PMPI_Comm_rank", handle_, &rank_);
  invoke("PMPI_Comm_size", handle_, &size_);
}

int Communicator::reduce(int own, Handle operation) const {
  int result = 0;
  library_.check(call(allreduce_, &own, &result, 1, library_.abi().int_type, operation, handle_));
  return result;
}

std::string Communicator::broadcast(std::string bytes, int root) const {
  int count = bytes.size();
  invoke("PMPI_Bcast", &count, 1, library_.abi().int_type, root, handle_);
  bytes.resize(count);
  if (count) invoke("PMPI_Bcast", bytes.data(), count, library_.abi().byte, root, handle_);
  return bytes;
}

std::vector<std::string> Communicator::gather(const std::string& own) const {
  const int count = own.size();
  const std::vector<int> counts = gather(count);
  std::vector<int> starts(size_);
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::string joined(starts.back() + counts.back(), '\0');
  const Handle byte = library_.abi().byte;
  invoke("PMPI_Allgatherv", own.data(), count, byte, joined.data(), counts.data(), starts.data(),
         byte, handle_);
  std::vector<std::string> values;
  for (int rank = 0; rank < size_; ++rank) values.emplace_back(joined, starts[rank], counts[rank]);
  return values;
}

void Communicator::run_on_all(const std::function<void()>& work) const {
  std::string failure;  // "CODE MESSAGE"
  try {
    work();
  } catch (const std::exception& error) {
    failure = text(errno_of(error), ' ', error.what());
  }
  const int first = reduce(failure.empty() ? size_ : rank_, library_.abi().op_min);
  if (first == size_) return;
  failure = broadcast(failure, first);
  throw CollectiveError(std::stoi(failure), failure.substr(failure.find(' ') + 1), first,
                        first == rank_);
}

}  // namespace hetstage::mpi
