#include "hdf5/library/communicator.hpp"

#include "hdf5/library/library.hpp"

namespace hetstage::hdf5 {

Communicator::Communicator(Hid mpio_access_list) : uses_mpi_(true) {
  mpi::Handle copy = 0;
  ok(mpi::call(h5().find("H5Pget_fapl_mpio"), mpio_access_list, &copy, nullptr));
  is_root_ = ranks_.emplace(copy, mpi::Library(h5().handle)).rank() == 0;
}

bool Communicator::is_mpio(Hid driver) {
  if (h5().find("H5FD_MPIO_id_g")) return driver == h5().constant("H5FD_MPIO_id_g");
  const auto before_version_2 = reinterpret_cast<Hid (*)()>(h5().find("H5FD_mpio_init"));
  return before_version_2 && driver == before_version_2();
}

void Communicator::barrier() const {
  if (is_parallel()) ranks_->barrier();
}

std::string Communicator::run_on_root(const std::function<std::string()>& work) const {
  std::string result;
  run_on_all([&] {
    if (is_root_) result = work();
  });
  return is_parallel() ? ranks_->broadcast(result, 0) : result;
}

void Communicator::run_on_all(const std::function<void()>& work) const {
  if (!is_parallel()) return work();
  ranks_->run_on_all([&] {
    try {
      work();
    } catch (...) {  // HDF5's own failures are no std::exception.
      refuse(describe_exception());
    }
  });
}

std::string Communicator::gather(const std::string& own) const {
  std::string joined;
  for (const std::string& part : ranks_->gather(own)) joined += part;
  return joined;
}

void Communicator::free() {
  if (ranks_) std::exchange(ranks_, std::nullopt)->free();
}

}  // namespace hetstage::hdf5
