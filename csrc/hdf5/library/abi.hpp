#pragma once

// As much of HDF5's binary interface as the connector uses. It is the same from 1.14.0 to 2.x, and
// tests/hdf5/abi.cpp holds it against the real headers. Members that are only passed on are
// `Slot`s.

#include <array>
#include <cstddef>
#include <cstdint>

namespace hetstage::hdf5 {

using Hid = std::int64_t;
using Size = std::uint64_t;
using Status = int;  ///< Negative for failure.
using Slot = void*;

inline constexpr Hid default_list = 0, default_stack = 0;
inline constexpr Hid space_all = 0, space_block = 1, space_in_list = 2;
inline constexpr Size no_address = ~Size{0};

inline constexpr unsigned access_write = 1, access_truncate = 2, access_exclusive = 4,
                          access_create = 0x10, access_swmr_write = 0x20, access_swmr_read = 0x40;
inline constexpr unsigned files_only = 1, objects_but_files = 0x1E, any_file = 0x1F, info_basic = 1,
                          copy_expands_external_links = 4, copy_expands_references = 8;
inline constexpr int plugin_is_connector = 1, file_id = 1, group_id = 2, dataset_id = 5,
                     dataset_object = 1;
inline constexpr int by_name_index = 0, increasing = 0, select_set = 0, independent_transfer = 0;
inline constexpr int default_allocation = 0, early_allocation = 1;
inline constexpr int nbit_filter = 5, scale_offset_filter = 6;
inline constexpr int partly_allocated = 1, wholly_allocated = 2, object_reference = 2;

enum class TypeClass : int {
  integer,
  floating,
  time,
  string,
  bitfield,
  opaque,
  compound,
  reference,
  enumeration,
  sequence,
  array,
  complex
};
enum class StorageLayout : int { compact, contiguous, chunked, mapped };
enum class SelectionType : int { none, points, hyperslabs, all };

/// H5R_ref_t.
using Reference = std::array<Size, 8>;

/// A native token is the address of the object's header.
struct Token {
  Size address, rest = 0;
};

struct ObjectInfo {
  unsigned long file_number;
  Size address, rest_of_token;
  int type;
  unsigned links;
  std::int64_t times[4];
  Size attributes;
};
using Visitor = Status (*)(Hid, const char* name, const ObjectInfo*, void* context);

struct Location {
  enum : int { self, by_name };
  int id_type;
  int how = self;
  const char* name = nullptr;
  Hid access_list = 0;
  Slot rest[2] = {};
};

/// The arguments of a `get`, `specific` or `optional` callback: which operation, and its own.
template <class Arguments>
struct Operation {
  int which;
  alignas(8) Arguments arguments;
};
using AnyOperation = Operation<Slot>;

template <class Arguments>
Arguments& arguments_of(AnyOperation* operation) {
  return reinterpret_cast<Operation<Arguments>*>(operation)->arguments;
}

// The values of `which`.
namespace dataset_get {
inline constexpr int access_list = 0, creation_list = 1, space = 2, space_status = 3,
                     storage_size = 4, type = 5;
}
namespace dataset_optional {
inline constexpr int chunk_index_type = 1, vlen_size = 8, offset = 9;
}
namespace file_optional {
inline constexpr int image = 1, start_swmr = 13, get_atomicity = 26, set_atomicity = 27;
}
inline constexpr int dataset_set_extent = 0, file_get_access_list = 1, file_get_number = 3;
inline constexpr int file_is_accessible = 2, file_delete = 3;
inline constexpr int file_get_name = 5, object_get_name = 1, object_get_info = 3, object_visit = 3;
inline constexpr int object_change_count = 0, object_get_file = 0, file_get_intent = 4;

inline constexpr int file_flush = 0, dataset_flush = 1, group_flush = 2, object_flush = 4;
inline constexpr int dataset_refresh = 2, group_refresh = 3, object_refresh = 5, link_delete = 0;
inline constexpr int link_create_hard = 0;

struct FlushFile {
  int id_type;
  int scope = 0;
};
struct GetObjectInfo {
  unsigned fields;
  ObjectInfo* info;
};
struct GetName {
  std::size_t room;
  char* name;
  std::size_t* length;
};
struct GetFileName {
  int id_type;
  GetName text;
};
struct VisitObjects {
  int index, order;
  unsigned fields;
  Visitor visitor;
  void* context;
};
struct NamedFile {
  const char* name;
  Hid access_list;
  bool* accessible;
};

/// H5VL_class_t, version 3.
struct ConnectorClass {
  using Operate = Status (*)(void*, AnyOperation*, Hid, void**);
  using OperateAt = Status (*)(void*, const Location*, AnyOperation*, Hid, void**);
  using Open = void* (*)(void*, const Location*, const char*, Hid, Hid, void**);
  using Close = Status (*)(void*, Hid, void**);
  using Transfer = Status (*)(std::size_t, void**, Hid*, Hid*, Hid*, Hid, void**, void**);

  unsigned version;
  int value;
  const char* name;
  unsigned release;
  std::uint64_t capabilities;
  Status (*initialize)(Hid);
  Status (*terminate)();
  Slot info[6], wrap[5];
  struct {
    Slot others[7];
    Close close;
  } attribute;
  struct {
    void* (*create)(void*, const Location*, const char*, Hid, Hid, Hid, Hid, Hid, Hid, void**);
    Open open;
    Transfer read, write;
    Operate get, specific, optional;
    Close close;
  } dataset;
  struct {
    Slot others[5];
    Close close;
  } datatype;
  struct {
    void* (*create)(const char*, unsigned, Hid, Hid, Hid, void**);
    void* (*open)(const char*, unsigned, Hid, Hid, void**);
    Operate get, specific, optional;
    Close close;
  } file;
  struct {
    Slot create;
    Open open;
    Operate get, specific, optional;
    Close close;
  } group;
  struct {
    Status (*create)(AnyOperation*, void*, const Location*, Hid, Hid, Hid, void**);
    Slot copy;
    Status (*move)(void*, const Location*, void*, const Location*, Hid, Hid, Hid, void**);
    OperateAt get, specific, optional;
  } link;
  struct {
    void* (*open)(void*, const Location*, int*, Hid, void**);
    Status (*copy)(void*, const Location*, const char*, void*, const Location*, const char*, Hid,
                   Hid, Hid, void**);
    OperateAt get, specific, optional;
  } object;
  Slot introspect[3], request[6], blob[4], token[3], optional;
};

/// H5FD_t: the start of a file driver's own record, which HDF5 fills in.
struct DriverFile {
  Hid driver;
  Slot driver_class;
  unsigned long file_number;
  Size others[7];
};

/// H5FD_class_t, version 1.
struct DriverClass {
  unsigned version;
  int value;
  const char* name;
  Size max_address;
  int close_degree;
  Slot unused[11];
  DriverFile* (*open)(const char*, unsigned, Hid, Size);
  Status (*close)(DriverFile*);
  int (*compare)(const DriverFile*, const DriverFile*);
  Status (*query)(const DriverFile*, unsigned long*);
  Slot allocation[3];
  Size (*get_allocated)(const DriverFile*, int);
  Status (*set_allocated)(DriverFile*, int, Size);
  Size (*get_size)(const DriverFile*, int);
  Status (*get_handle)(DriverFile*, Hid, void**);
  Status (*read)(DriverFile*, int, Hid, Size, std::size_t, void*);
  Status (*write)(DriverFile*, int, Hid, Size, std::size_t, const void*);
  Slot vectors_and_flush[5];
  Status (*truncate)(DriverFile*, Hid, bool);
  Status (*lock)(DriverFile*, bool);
  Status (*unlock)(DriverFile*);
  Slot delete_and_control[2];
  int free_lists[7];
};

// clang-format off
#define HETSTAGE_HDF5_FUNCTIONS(X)                                                                 \
  X(Status, H5atclose, void (*)(void*), void*)                                                     \
  X(Status, H5free_memory, void*)                                                                  \
  X(Hid, H5Acreate2, Hid, const char*, Hid, Hid, Hid, Hid)                                         \
  X(Status, H5Awrite, Hid, Hid, const void*)                                                       \
  X(Hid, H5Dcreate2, Hid, const char*, Hid, Hid, Hid, Hid, Hid)                                    \
  X(Status, H5Dfill, const void*, Hid, void*, Hid, Hid)                                            \
  X(Hid, H5Dget_create_plist, Hid)                                                                 \
  X(Hid, H5Dget_space, Hid)                                                                        \
  X(Size, H5Dget_storage_size, Hid)                                                                \
  X(Hid, H5Dget_type, Hid)                                                                         \
  X(Hid, H5Dopen2, Hid, const char*, Hid)                                                          \
  X(Status, H5Dread, Hid, Hid, Hid, Hid, Hid, void*)                                               \
  X(Status, H5Dwrite, Hid, Hid, Hid, Hid, Hid, const void*)                                        \
  X(Status, H5Eclear2, Hid)                                                                        \
  X(Status, H5Eget_auto2, Hid, Slot*, Slot*)                                                       \
  X(Hid, H5Eget_current_stack, void)                                                               \
  X(Status, H5Eset_auto2, Hid, Slot, Slot)                                                         \
  X(Status, H5Eset_current_stack, Hid)                                                             \
  X(Hid, H5FDregister, const DriverClass*)                                                         \
  X(Hid, H5Fcreate, const char*, unsigned, Hid, Hid)                                               \
  X(std::int64_t, H5Fget_obj_ids, Hid, unsigned, std::size_t, Hid*)                                \
  X(Hid, H5Fopen, const char*, unsigned, Hid)                                                      \
  X(int, H5Idec_ref, Hid)                                                                          \
  X(Status, H5Ldelete, Hid, const char*, Hid)                                                      \
  X(int, H5Lexists, Hid, const char*, Hid)                                                         \
  X(Status, H5Oget_info3, Hid, ObjectInfo*, unsigned)                                              \
  X(Status, H5Oincr_refcount, Hid)                                                                 \
  X(Hid, H5Oopen_by_token, Hid, Token)                                                             \
  X(Status, H5Ovisit3, Hid, int, int, Visitor, void*, unsigned)                                    \
  X(std::int64_t, H5PLget, unsigned, char*, std::size_t)                                           \
  X(Status, H5PLremove, unsigned)                                                                  \
  X(Hid, H5Pcopy, Hid)                                                                             \
  X(Hid, H5Pcreate, Hid)                                                                           \
  X(Status, H5Pfill_value_defined, Hid, int*)                                                      \
  X(Status, H5Pget, Hid, const char*, void*)                                                       \
  X(Status, H5Pget_alloc_time, Hid, int*)                                                          \
  X(Status, H5Pget_copy_object, Hid, unsigned*)                                                    \
  X(std::int64_t, H5Pget_data_transform, Hid, char*, std::size_t)                                  \
  X(Hid, H5Pget_driver, Hid)                                                                       \
  X(Hid, H5Pget_elink_fapl, Hid)                                                                   \
  X(int, H5Pget_external_count, Hid)                                                               \
  X(Status, H5Pget_fill_value, Hid, Hid, void*)                                                    \
  X(int, H5Pget_filter2, Hid, unsigned, unsigned*, std::size_t*, unsigned*, std::size_t, char*,    \
    unsigned*)                                                                                     \
  X(StorageLayout, H5Pget_layout, Hid)                                                                   \
  X(int, H5Pget_nfilters, Hid)                                                                     \
  X(Status, H5Pget_userblock, Hid, Size*)                                                          \
  X(Status, H5Pget_virtual_count, Hid, std::size_t*)                                               \
  X(std::int64_t, H5Pget_virtual_dsetname, Hid, std::size_t, char*, std::size_t)                   \
  X(std::int64_t, H5Pget_virtual_filename, Hid, std::size_t, char*, std::size_t)                   \
  X(std::int64_t, H5Pget_virtual_prefix, Hid, char*, std::size_t)                                  \
  X(Hid, H5Pget_virtual_srcspace, Hid, std::size_t)                                                \
  X(Hid, H5Pget_virtual_vspace, Hid, std::size_t)                                                  \
  X(Status, H5Pset_alloc_time, Hid, int)                                                           \
  X(Status, H5Pset_create_intermediate_group, Hid, unsigned)                                       \
  X(Status, H5Pset_data_transform, Hid, const char*)                                               \
  X(Status, H5Pset_driver, Hid, Hid, const void*)                                                  \
  X(Status, H5Pset_elink_fapl, Hid, Hid)                                                           \
  X(Status, H5Pset_fapl_core, Hid, std::size_t, bool)                                              \
  X(Status, H5Pset_file_locking, Hid, bool, bool)                                                  \
  X(Status, H5Pset_vol, Hid, Hid, const void*)                                                     \
  X(Status, H5Rcreate_object, Hid, const char*, Hid, Reference*)                                   \
  X(Status, H5Rdestroy, Reference*)                                                                \
  X(int, H5Rget_type, const Reference*)                                                            \
  X(Hid, H5Ropen_object, Reference*, Hid, Hid)                                                     \
  X(Hid, H5Screate_simple, int, const Size*, const Size*)                                          \
  X(Status, H5Sget_regular_hyperslab, Hid, Size*, Size*, Size*, Size*)                             \
  X(Status, H5Sget_select_bounds, Hid, Size*, Size*)                                               \
  X(Status, H5Sget_select_hyper_blocklist, Hid, Size, Size, Size*)                                 \
  X(std::int64_t, H5Sget_select_hyper_nblocks, Hid)                                                \
  X(std::int64_t, H5Sget_select_npoints, Hid)                                                      \
  X(SelectionType, H5Sget_select_type, Hid)                                                             \
  X(int, H5Sget_simple_extent_dims, Hid, Size*, Size*)                                             \
  X(std::int64_t, H5Sget_simple_extent_npoints, Hid)                                               \
  X(int, H5Sis_regular_hyperslab, Hid)                                                             \
  X(Hid, H5Ssel_iter_create, Hid, std::size_t, unsigned)                                           \
  X(Status, H5Ssel_iter_get_seq_list, Hid, std::size_t, std::size_t, std::size_t*, std::size_t*,   \
    Size*, std::size_t*)                                                                           \
  X(Status, H5Sselect_copy, Hid, Hid)                                                              \
  X(Status, H5Sselect_hyperslab, Hid, int, const Size*, const Size*, const Size*, const Size*)     \
  X(int, H5Sselect_intersect_block, Hid, const Size*, const Size*)                                 \
  X(Hid, H5Sselect_project_intersection, Hid, Hid, Hid)                                            \
  X(Hid, H5Tarray_create2, Hid, unsigned, const Size*)                                             \
  X(Status, H5Tconvert, Hid, Hid, std::size_t, void*, void*, Hid)                                  \
  X(Hid, H5Tcopy, Hid)                                                                             \
  X(Hid, H5Tcreate, TypeClass, std::size_t)                                                        \
  X(int, H5Tdetect_class, Hid, TypeClass)                                                          \
  X(Hid, H5Tenum_create, Hid)                                                                      \
  X(Status, H5Tenum_insert, Hid, const char*, const void*)                                         \
  X(int, H5Tequal, Hid, Hid)                                                                       \
  X(int, H5Tget_array_dims2, Hid, Size*)                                                           \
  X(TypeClass, H5Tget_class, Hid)                                                                  \
  X(char*, H5Tget_member_name, Hid, unsigned)                                                      \
  X(std::size_t, H5Tget_member_offset, Hid, unsigned)                                              \
  X(Hid, H5Tget_member_type, Hid, unsigned)                                                        \
  X(int, H5Tget_nmembers, Hid)                                                                     \
  X(std::size_t, H5Tget_size, Hid)                                                                 \
  X(Hid, H5Tget_super, Hid)                                                                        \
  X(Status, H5Tinsert, Hid, const char*, std::size_t, Hid)                                         \
  X(int, H5Tis_variable_str, Hid)                                                                  \
  X(Status, H5Tset_ebias, Hid, std::size_t)                                                        \
  X(Status, H5Tset_fields, Hid, std::size_t, std::size_t, std::size_t, std::size_t, std::size_t)   \
  X(Status, H5Tset_size, Hid, std::size_t)                                                         \
  X(Status, H5Tset_strpad, Hid, int)                                                               \
  X(Hid, H5VLget_connector_id_by_value, int)                                                       \
  X(Status, H5VLintrospect_get_conn_cls, void*, Hid, int, const ConnectorClass**)                  \
  X(void*, H5VLobject, Hid)
// clang-format on

}  // namespace hetstage::hdf5
