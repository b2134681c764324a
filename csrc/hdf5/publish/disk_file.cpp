#include "hdf5/publish/disk_file.hpp"

#include <fcntl.h>

#include <filesystem>

#include "hdf5/files/driver.hpp"
#include "hdf5/library/dataspace.hpp"
#include "hdf5/library/file_format.hpp"
#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {
namespace {

/// A dataset may have several links, and each visit finds one.
void unlink_all(Hid file, const std::set<Size>& datasets) {
  for (bool more = !datasets.empty(); std::exchange(more, false);) {
    for (const ListedDataset& listed : datasets_below(file)) {
      if (!datasets.contains(listed.address)) continue;
      ok(h5().H5Ldelete(file, listed.path.c_str(), default_list));
      more = true;
    }
  }
}

/// The datasets of a file that parallel HDF5 would have allocated early.
std::vector<Size> early_in_parallel(const std::string& path) {
  const Id file(h5().H5Fopen(path.c_str(), 0, native_access_list(false)));
  std::vector<Size> addresses;
  for (const ListedDataset& listed : datasets_below(file)) {
    const Id creation(h5().H5Dget_create_plist(object_at(file, listed.address)));
    if (has_early_chunks_in_parallel(creation)) addresses.push_back(listed.address);
  }
  return addresses;
}

}  // namespace

void write_ordinary_file(const File& file, const std::vector<ListedDataset>& datasets,
                         const std::string& path) {
  Skeleton image = *file.skeleton;
  write_skeleton(image, image.size(), path);
  fill_ordinary_file(file, datasets, path);
  touch(path);
}

void write_skeleton(Skeleton& image, Size size_bytes, const std::string& path) {
  const Descriptor copy(
      checked(::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), "open"));
  mark_as_closed(image, size_bytes);
  write_at(copy.get(), 0, image.bytes().data(), image.size());
  checked(::ftruncate(copy.get(), size_bytes), "ftruncate");
}

void fill_ordinary_file(const File& file, const std::vector<ListedDataset>& datasets,
                        const std::string& path) {
  const Descriptor copy(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open"));
  if (file.comm.uses_mpi()) {
    Skeleton image = *file.skeleton;
    image.take_changes();
    for (const Size address : early_in_parallel(path)) mark_as_allocated_early(image, address);
    for (const auto& [offset, bytes] : image.take_changes()) {
      write_at(copy.get(), offset, bytes.data(), bytes.size());
    }
  }
  Id ordinary(h5().H5Fopen(path.c_str(), access_write, native_access_list(false)));
  std::set<Size> left_out;
  for (const ListedDataset& listed : datasets) {
    if (listed.mode != Mode::memory) {
      write_elements(listed, ordinary);
    } else {
      ok(h5().H5Oincr_refcount(object_at(ordinary, listed.address)));
      left_out.insert(listed.address);
    }
  }
  unlink_all(ordinary, left_out);
  ordinary.close();
  // Their headers are still theirs. A reference must lead to an error there, not to fill values.
  for (const Size address : left_out) write_at(copy.get(), address, "\xff", 1);
}

void touch(const std::string& path) {
  std::filesystem::last_write_time(path, std::chrono::file_clock::now());
}

std::string identity_of(const std::string& path) {
  struct stat status;
  // Only an open makes NFS look afresh.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  using std::to_string;  // A stream would follow the program's locale.
  return text(to_string(status.st_ino), ' ', to_string(status.st_size), ' ',
              to_string(status.st_mtim.tv_sec), ' ', to_string(status.st_mtim.tv_nsec));
}

void read_from_disk(const OnDisk& from, const Lattice& what, const StridedView& to) {
  const auto check = [&] {
    if (identity_of(from.path) == from.identity) return;
    refuse("the dataset is in the mode `file`, and ", in_quotes(from.path), " has been replaced, ",
           "or cannot be seen from here. Give each file a name of its own, in a shared folder.");
  };
  check();
  const Id file(h5().H5Fopen(from.path.c_str(), 0, native_access_list(false)));
  check();
  const Id dataset = object_at(file, from.address);
  const Id type(h5().H5Dget_type(dataset));
  const Dims shape = Extent(Id(h5().H5Dget_space(dataset))).shape();
  const std::int64_t element_bytes = h5().H5Tget_size(type);
  const bool is_dense = to.strides_bytes == dense(to.data, what.count, element_bytes).strides_bytes;
  std::vector<std::byte> packed(is_dense ? 0 : what.volume() * element_bytes);
  ok(h5().H5Dread(dataset, type, space_for(what.count), space_for(shape, what), default_list,
                  is_dense ? to.data : packed.data()));
  if (is_dense) return;
  const Id all = space_for(what.count);
  SpaceSelection(all).unpack(packed.data(), to, Dims(shape.size()), element_bytes);
}

}  // namespace hetstage::hdf5
