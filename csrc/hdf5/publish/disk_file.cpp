#include "hdf5/publish/disk_file.hpp"

#include <filesystem>

#include "base/files.hpp"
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
  const Id file(h5().H5Fopen(path.c_str(), 0, native_access_list()));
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
  const Descriptor copy = open_file(path, O_RDWR | O_CREAT | O_TRUNC, 0666);
  mark_as_closed(image, size_bytes);
  write_at(copy.get(), 0, image.bytes().data(), image.size());
  checked(::ftruncate(copy.get(), size_bytes), "ftruncate");
}

void fill_ordinary_file(const File& file, const std::vector<ListedDataset>& datasets,
                        const std::string& path) {
  const Descriptor copy = open_file(path, O_RDWR);
  if (file.comm.uses_mpi()) {
    Skeleton image = *file.skeleton;
    image.take_changes();
    for (const Size address : early_in_parallel(path)) mark_as_allocated_early(image, address);
    for (const auto& [offset, bytes] : image.take_changes()) {
      write_at(copy.get(), offset, bytes.data(), bytes.size());
    }
  }
  Id ordinary(h5().H5Fopen(path.c_str(), access_write, native_access_list()));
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

}  // namespace hetstage::hdf5
