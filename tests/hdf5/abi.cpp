// Compiles only if the connector's own declarations agree with this HDF5's headers.
#include "hdf5/library/abi.hpp"

#include <hdf5.h>

#include <type_traits>

using namespace hetstage::hdf5;

#define SAME(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))
#define SIZE(ours, theirs) SAME(sizeof(ours), sizeof(theirs))
#define MEMBER(ours, member, theirs, its) SAME(offsetof(ours, member), offsetof(theirs, its))

// Arguments and results are as many, and of the same sizes.
template <class T>
constexpr std::size_t width = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
template <class R, class... A, class S, class... B>
constexpr bool alike(R (*)(A...), S (*)(B...)) {
  return width<R> == width<S> && ((width<A> == width<B>) && ...);
}
#define X(result, name, ...) \
  static_assert(alike(static_cast<result (*)(__VA_ARGS__)>(nullptr), decltype(&name){}));
HETSTAGE_HDF5_FUNCTIONS(X)

#define CALLBACK(ours, member, theirs, its) \
  MEMBER(ours, member, theirs, its);        \
  static_assert(alike(decltype(ours{}.member){}, decltype(theirs{}.its){}))
#define CONNECTOR(member, its) CALLBACK(ConnectorClass, member, H5VL_class_t, its)
#define DRIVER(member, its) CALLBACK(DriverClass, member, H5FD_class_t, its)

SIZE(ConnectorClass, H5VL_class_t);
SAME(3, H5VL_VERSION);
CONNECTOR(initialize, initialize);
CONNECTOR(attribute.close, attr_cls.close);
CONNECTOR(dataset.create, dataset_cls.create);
CONNECTOR(dataset.open, dataset_cls.open);
CONNECTOR(dataset.read, dataset_cls.read);
CONNECTOR(dataset.close, dataset_cls.close);
CONNECTOR(datatype.close, datatype_cls.close);
CONNECTOR(file.create, file_cls.create);
CONNECTOR(file.open, file_cls.open);
CONNECTOR(file.close, file_cls.close);
CONNECTOR(group.open, group_cls.open);
CONNECTOR(group.specific, group_cls.specific);
CONNECTOR(group.close, group_cls.close);
CONNECTOR(link.create, link_cls.create);
CONNECTOR(link.move, link_cls.move);
CONNECTOR(link.get, link_cls.get);
CONNECTOR(object.open, object_cls.open);
CONNECTOR(object.copy, object_cls.copy);
CONNECTOR(object.optional, object_cls.optional);

SIZE(DriverFile, H5FD_t);
SIZE(DriverClass, H5FD_class_t);
SAME(1, H5FD_CLASS_VERSION);
MEMBER(DriverFile, file_number, H5FD_t, fileno);
MEMBER(DriverClass, close_degree, H5FD_class_t, fc_degree);
MEMBER(DriverClass, free_lists, H5FD_class_t, fl_map);
DRIVER(open, open);
DRIVER(query, query);
DRIVER(get_allocated, get_eoa);
DRIVER(write, write);
DRIVER(truncate, truncate);
DRIVER(unlock, unlock);

SIZE(ObjectInfo, H5O_info2_t);
SIZE(Location, H5VL_loc_params_t);
MEMBER(ObjectInfo, type, H5O_info2_t, type);
MEMBER(Location, access_list, H5VL_loc_params_t, loc_data.loc_by_name.lapl_id);
MEMBER(Operation<GetFileName>, arguments.text.length, H5VL_file_get_args_t,
       args.get_name.file_name_len);
MEMBER(Operation<GetName>, arguments.length, H5VL_object_get_args_t, args.get_name.name_len);
MEMBER(Operation<GetObjectInfo>, arguments.info, H5VL_object_get_args_t, args.get_info.oinfo);
MEMBER(Operation<VisitObjects>, arguments.context, H5VL_object_specific_args_t, args.visit.op_data);
MEMBER(Operation<NamedFile>, arguments.accessible, H5VL_file_specific_args_t,
       args.is_accessible.accessible);

SAME(space_block, H5S_BLOCK);
SAME(space_in_list, H5S_PLIST);
SAME(plugin_is_connector, H5PL_TYPE_VOL);
SAME(file_id, H5I_FILE);
SAME(dataset_id, H5I_DATASET);
SAME(dataset_object, H5O_TYPE_DATASET);
SAME(any_file, H5F_OBJ_ALL);
SAME(copy_expands_references, H5O_COPY_EXPAND_REFERENCE_FLAG);
SAME(early_allocation, H5D_ALLOC_TIME_EARLY);
SAME(wholly_allocated, H5D_SPACE_STATUS_ALLOCATED);
SAME(scale_offset_filter, H5Z_FILTER_SCALEOFFSET);
SAME(TypeClass::array, H5T_ARRAY);
SAME(StorageLayout::mapped, H5D_VIRTUAL);
SAME(SelectionType::all, H5S_SEL_ALL);
SAME(Location::by_name, H5VL_OBJECT_BY_NAME);
SAME(dataset_get::type, H5VL_DATASET_GET_TYPE);
SAME(dataset_set_extent, H5VL_DATASET_SET_EXTENT);
SAME(dataset_optional::vlen_size, H5VL_NATIVE_DATASET_GET_VLEN_BUF_SIZE);
SAME(dataset_optional::offset, H5VL_NATIVE_DATASET_GET_OFFSET);
SAME(file_optional::image, H5VL_NATIVE_FILE_GET_FILE_IMAGE);
SAME(file_get_access_list, H5VL_FILE_GET_FAPL);
SAME(file_get_number, H5VL_FILE_GET_FILENO);
SAME(file_get_name, H5VL_FILE_GET_NAME);
SAME(file_delete, H5VL_FILE_DELETE);
SAME(object_get_info, H5VL_OBJECT_GET_INFO);
SAME(object_change_count, H5VL_OBJECT_CHANGE_REF_COUNT);
SAME(dataset_optional::chunk_index_type, H5VL_NATIVE_DATASET_GET_CHUNK_INDEX_TYPE);
SAME(TypeClass::reference, H5T_REFERENCE);
SAME(object_get_file, H5VL_OBJECT_GET_FILE);
SAME(file_get_intent, H5VL_FILE_GET_INTENT);
SAME(object_reference, H5R_OBJECT2);
SAME(copy_expands_external_links, H5O_COPY_EXPAND_EXT_LINK_FLAG);
SIZE(Reference, H5R_ref_t);
SAME(object_visit, H5VL_OBJECT_VISIT);
SAME(group_id, H5I_GROUP);
SAME(file_flush, H5VL_FILE_FLUSH);
SAME(dataset_flush, H5VL_DATASET_FLUSH);
SAME(group_flush, H5VL_GROUP_FLUSH);
SAME(object_flush, H5VL_OBJECT_FLUSH);
SAME(dataset_refresh, H5VL_DATASET_REFRESH);
SAME(group_refresh, H5VL_GROUP_REFRESH);
SAME(object_refresh, H5VL_OBJECT_REFRESH);
SAME(link_delete, H5VL_LINK_DELETE);
SAME(link_create_hard, H5VL_LINK_CREATE_HARD);
SAME(file_optional::start_swmr, H5VL_NATIVE_FILE_START_SWMR_WRITE);
MEMBER(Operation<FlushFile>, arguments.scope, H5VL_file_specific_args_t, args.flush.scope);
#ifdef H5_HAVE_PARALLEL
SAME(file_optional::set_atomicity, H5VL_NATIVE_FILE_SET_MPI_ATOMICITY);
SAME(independent_transfer, H5FD_MPIO_INDEPENDENT);
#endif
