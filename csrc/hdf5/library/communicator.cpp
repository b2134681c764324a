#include "hdf5/library/communicator.hpp"

#include <dlfcn.h>

#include <bit>
#include <numeric>
#include <vector>

#include "hdf5/library/library.hpp"

namespace hetstage::hdf5 {
namespace {

static_assert(std::endian::native == std::endian::little, "an int handle is a Handle's low half");

template <class... Argument>
void call(const char* name, Argument... arguments) {
  const auto function = reinterpret_cast<int (*)(Argument...)>(h5().find(name));
  if (!function || function(arguments...) != 0) refuse(name, " has failed.");
}

/// MPI_BYTE, in the MPI that `communicator` is of.
std::uintptr_t byte_type(std::uintptr_t communicator) {
  if (void* own = h5().find("ompi_mpi_byte")) {
    void* programs_copy = ::dlsym(RTLD_DEFAULT, "ompi_mpi_byte");
    return reinterpret_cast<std::uintptr_t>(programs_copy ? programs_copy : own);
  }
  constexpr std::uintptr_t of_mpich = 0x4c00010d, of_standard_abi = 0x247;
  int major = -1, minor = -1;
  if (h5().find("MPI_Abi_get_version")) call("MPI_Abi_get_version", &major, &minor);
  return major > 0 && communicator >> 32 ? of_standard_abi : of_mpich;
}

}  // namespace

Communicator::Communicator(Hid mpio_access_list) : uses_mpi_(true) {
  call("H5Pget_fapl_mpio", mpio_access_list, &communicator_, nullptr);
  call("MPI_Comm_rank", communicator_, &rank_);
  call("MPI_Comm_size", communicator_, &size_);
}

bool Communicator::is_mpio(Hid driver) {
  if (h5().find("H5FD_MPIO_id_g")) return driver == h5().constant("H5FD_MPIO_id_g");
  const auto before_version_2 = reinterpret_cast<Hid (*)()>(h5().find("H5FD_mpio_init"));
  return before_version_2 && driver == before_version_2();
}

void Communicator::barrier() const {
  if (is_parallel()) call("MPI_Barrier", communicator_);
}

void Communicator::broadcast(void* bytes, std::size_t size_bytes) const {
  call("MPI_Bcast", bytes, static_cast<int>(size_bytes), byte_type(communicator_), 0,
       communicator_);
}

std::string Communicator::run_on_root(const std::function<std::string()>& work) const {
  if (!is_parallel()) return work();
  std::string outcome;
  try {
    if (is_root()) outcome = "+" + work();
  } catch (...) {
    outcome = "-" + describe_exception();
  }
  std::size_t size = outcome.size();
  broadcast(&size, sizeof size);
  outcome.resize(size);
  broadcast(outcome.data(), size);
  if (outcome.front() == '-') refuse(outcome.substr(1));
  return outcome.substr(1);
}

void Communicator::run_on_all(const std::function<void()>& work) const {
  if (!is_parallel()) return work();
  std::string cause;
  try {
    work();
  } catch (...) {
    cause = describe_exception();
  }
  const char mine = !cause.empty();
  std::string failed(size_, 0);
  const auto byte = byte_type(communicator_);
  call("MPI_Allgather", &mine, 1, byte, failed.data(), 1, byte, communicator_);
  if (mine) refuse(cause);
  if (const auto rank = failed.find('\1'); rank != failed.npos)
    refuse("rank ", rank, " has failed.");
}

std::string Communicator::gather(const std::string& own) const {
  const auto byte = byte_type(communicator_);
  const int own_size = own.size(), int_bytes = sizeof own_size;
  std::vector<int> sizes(size_), starts(size_);
  call("MPI_Allgather", &own_size, int_bytes, byte, sizes.data(), int_bytes, byte, communicator_);
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  std::string all(starts.back() + sizes.back(), 0);
  call("MPI_Allgatherv", own.data(), own_size, byte, all.data(), sizes.data(), starts.data(), byte,
       communicator_);
  return all;
}

void Communicator::free() {
  if (communicator_) call("MPI_Comm_free", &communicator_);
  communicator_ = 0;
  size_ = 1;
}

}  // namespace hetstage::hdf5
