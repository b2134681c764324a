#include "hdf5/files/variable_file.hpp"

#include "hdf5/files/driver.hpp"
#include "hdf5/library/dataspace.hpp"
#include "hdf5/library/dtypes.hpp"

namespace hetstage::hdf5 {

void build_variable_file(File& file, const std::vector<ElementSource>& variables) {
  const DriverTarget opening(file);
  const Id skeleton(h5().H5Fcreate(file.name.path.c_str(), access_truncate, default_list,
                                   with_driver(native_access_list())));
  const Id with_groups(h5().H5Pcreate(h5().constant("H5P_CLS_LINK_CREATE_ID_g")));
  ok(h5().H5Pset_create_intermediate_group(with_groups, 1));
  const Hid integer = h5().constant("H5T_NATIVE_INT64_g");
  for (const ElementSource& source : variables) {
    const StepInfo info = step_info(source);
    if (!info) refuse(in_quotes(source.name), " has just been freed. Set `keep: all` for it.");
    const Dims shape = dims_at(info->shape, info->ndim);
    const Id dataset(h5().H5Dcreate2(skeleton, source.name.c_str() + file.name.key.size(),
                                     datatype_for(info->dtype), space_for(shape), with_groups,
                                     default_list, default_list));
    const Id step(
        h5().H5Acreate2(dataset, "step", integer, space_for({}), default_list, default_list));
    ok(h5().H5Awrite(step, integer, &source.step));
    ObjectInfo object;
    ok(h5().H5Oget_info3(dataset, &object, info_basic));
    const StoredArray stored{object.address, info->dtype, source, {Box::whole(shape)}};
    file.arrays.try_emplace(object.address, stored, ElementSource{}, false);
  }
}

}  // namespace hetstage::hdf5
