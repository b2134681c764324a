#include "hdf5/datasets/references.hpp"

namespace hetstage::hdf5 {

bool is_standard_reference(Hid type) {
  return h5().H5Tget_class(type) == TypeClass::reference &&
         ok(h5().H5Tequal(type, h5().constant("H5T_STD_REF_g")));
}

std::vector<Size> addresses_of(const IoRequest& request, const File& file) {
  const SpaceSelection in_memory(request.memory_space);
  if (in_memory.count() == 0) return {};
  if (!is_standard_reference(request.memory_type) || !request.buffer) {
    refuse("a dataset of H5T_STD_REF takes a buffer of that type.");
  }
  std::vector<Reference> references(in_memory.count());
  in_memory.pack(dense(request.buffer, in_memory.shape(), sizeof(Reference)),
                 Dims(in_memory.shape().size()), reinterpret_cast<std::byte*>(references.data()),
                 sizeof(Reference));
  std::vector<Size> addresses;
  for (Reference& reference : references) {
    ObjectInfo info{};
    if (reference != Reference{}) {
      const Id object(h5().H5Ropen_object(&reference, default_list, default_list));
      ok(h5().H5Oget_info3(object, &info, info_basic));
      if (h5().H5Rget_type(&reference) != object_reference ||
          connector().file_by_number(info.file_number) != &file) {
        refuse("ranks that write a file together can refer only to whole objects of that file.");
      }
    }
    addresses.push_back(info.address);
  }
  return addresses;
}

void write_references(Hid dataset, Hid file_space, std::span<const Size> addresses) {
  struct Owned : Reference {
    ~Owned() {
      if (*this != Reference{}) h5().H5Rdestroy(this);
    }
  };
  std::vector<Owned> references(addresses.size());
  for (std::size_t n = 0; n < addresses.size(); ++n) {
    if (addresses[n] == 0) continue;
    ok(h5().H5Rcreate_object(object_at(dataset, addresses[n]), ".", default_list, &references[n]));
  }
  ok(h5().H5Dwrite(dataset, h5().constant("H5T_STD_REF_g"), space_block, file_space, default_list,
                   references.data()));
}

}  // namespace hetstage::hdf5
