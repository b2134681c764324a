#include "hdf5/arrays/disk_reads.hpp"

#include "hdf5/library/dataspace.hpp"
#include "wire/placeholder.hpp"

namespace hetstage::hdf5 {

std::string identity_of(const std::string& path) {
  struct stat status;
  const Descriptor file = wire::open_to_look(path);
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  using std::to_string;  // A stream would follow the program's locale.
  return text(to_string(status.st_ino), ' ', to_string(status.st_size), ' ',
              to_string(status.st_mtim.tv_sec), ' ', to_string(status.st_mtim.tv_nsec));
}

void read_from_disk(const OnDisk& from, const Hyperslab& what, const StridedView& to) {
  const auto check = [&] {
    if (identity_of(from.path) == from.identity) return;
    refuse("the dataset is in the mode `file`, and ", in_quotes(from.path), " has been replaced, ",
           "or cannot be seen from here. Give each file a name of its own, in a shared folder.");
  };
  check();
  const Id file(h5().H5Fopen(from.path.c_str(), 0, native_access_list()));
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
