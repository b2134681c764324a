#include "hdf5/library/dtypes.hpp"

#include <list>

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {
namespace {

Id predefined(const std::string& name) { return Id(h5().H5Tcopy(h5().constant(name.c_str()))); }

Id number_type(char order, char kind, int size_bytes) {
  const char* ending = order == '>' ? "BE_g" : "LE_g";
  if (kind != 'f')
    return predefined(text("H5T_STD_", kind == 'i' ? 'I' : 'U', 8 * size_bytes, ending));
  if (size_bytes > 8) return predefined("H5T_NATIVE_LDOUBLE_g");
  Id type = predefined(text("H5T_IEEE_F", size_bytes == 8 ? 64 : 32, ending));
  if (size_bytes == 2) {
    ok(h5().H5Tset_fields(type, 15, 10, 5, 0, 10));
    ok(h5().H5Tset_size(type, 2));
    ok(h5().H5Tset_ebias(type, 15));
  }
  return type;
}

Id bool_type() {
  Id type(h5().H5Tenum_create(number_type('<', 'i', 1)));
  for (const char value : {0, 1}) ok(h5().H5Tenum_insert(type, value ? "TRUE" : "FALSE", &value));
  return type;
}

Id complex_type(char order, int size_bytes) {
  Id type(h5().H5Tcreate(TypeClass::compound, size_bytes));
  const Id part = number_type(order, 'f', size_bytes / 2);
  ok(h5().H5Tinsert(type, "r", 0, part));
  ok(h5().H5Tinsert(type, "i", size_bytes / 2, part));
  return type;
}

std::string bare_bytes(Hid type) { return 'V' + std::to_string(h5().H5Tget_size(type)); }
bool equal(Hid a, Hid b) { return ok(h5().H5Tequal(a, b)); }

std::string number_dtype(Hid type, std::string_view kinds) {
  const int size = h5().H5Tget_size(type);
  const bool is_float = kinds == "f";
  if (size == 2 || size == 4 || size == 8 || size == (is_float ? int{sizeof(long double)} : 1)) {
    for (const char order : {'<', '>'}) {
      for (const char kind : kinds) {
        if (equal(type, number_type(order, kind, size))) return text(order, kind, size);
      }
    }
  }
  return bare_bytes(type);
}

std::string complex_dtype(Hid type, const std::string& part) {
  const auto size = h5().H5Tget_size(type);
  return part[1] == 'f' && size >= 8 ? text(part[0], 'c', size) : bare_bytes(type);
}

/// A member that is an array has its `shape` apart from its dtype.
std::optional<std::string> member_dtype(Hid type, std::vector<std::int64_t>& shape,
                                        bool addresses) {
  if (h5().H5Tget_class(type) != TypeClass::array) return dtype_for(type, addresses);
  Size extents[32];
  shape.insert(shape.end(), extents, extents + ok(h5().H5Tget_array_dims2(type, extents)));
  return member_dtype(Id(h5().H5Tget_super(type)), shape, addresses);
}

std::optional<std::string> record_dtype(Hid type, bool addresses) {
  struct Member {
    std::string name, dtype;
    std::vector<std::int64_t> shape;
  };
  std::list<Member> members;
  std::vector<hetstage_field> fields;
  for (int index = 0, count = ok(h5().H5Tget_nmembers(type)); index < count; ++index) {
    Member& member = members.emplace_back();
    const auto dtype =
        member_dtype(Id(h5().H5Tget_member_type(type, index)), member.shape, addresses);
    if (!dtype) return std::nullopt;
    char* name = ok(h5().H5Tget_member_name(type, index));
    member.name = name;
    h5().H5free_memory(name);
    member.dtype = *dtype;
    fields.push_back({HETSTAGE_ABI, static_cast<std::int32_t>(member.shape.size()),
                      member.name.c_str(), member.dtype.c_str(),
                      static_cast<std::int64_t>(h5().H5Tget_member_offset(type, index)),
                      member.shape.data()});
  }
  const auto size = h5().H5Tget_size(type);
  if (members.size() == 2 && members.front().dtype[1] == 'f' && (size == 8 || size == 16) &&
      equal(type, complex_type(members.front().dtype[0], size))) {
    return complex_dtype(type, members.front().dtype);
  }
  const char* record = nullptr;
  const auto status = hetstage_dtype_record(fields.data(), fields.size(), size, &record);
  return status == HETSTAGE_OK ? record : bare_bytes(type);
}

Id record_type(const std::string& dtype, std::int64_t size_bytes) {
  Id type(h5().H5Tcreate(TypeClass::compound, size_bytes));
  const hetstage_field* field = nullptr;
  for (int index = 0; check_status(hetstage_dtype_field(dtype.c_str(), index, &field)) == 0;
       ++index) {
    Id member = datatype_for(field->dtype);
    const std::vector<Size> shape(field->shape, field->shape + field->ndim);
    if (field->ndim > 0) member = Id(h5().H5Tarray_create2(member, field->ndim, shape.data()));
    ok(h5().H5Tinsert(type, field->name, field->offset_bytes, member));
  }
  return type;
}

}  // namespace

bool has_references(Hid type) { return ok(h5().H5Tdetect_class(type, TypeClass::reference)); }

std::optional<std::string> dtype_for(Hid type, bool addresses) {
  switch (ok(h5().H5Tget_class(type))) {
    case TypeClass::integer:
      return number_dtype(type, "iu");
    case TypeClass::floating:
      return number_dtype(type, "f");
    case TypeClass::complex:
      return complex_dtype(type, number_dtype(Id(h5().H5Tget_super(type)), "f"));
    case TypeClass::enumeration:
      return equal(type, bool_type()) ? "b1" : dtype_for(Id(h5().H5Tget_super(type)));
    case TypeClass::string:
      if (ok(h5().H5Tis_variable_str(type))) return std::nullopt;
      return 'S' + std::to_string(h5().H5Tget_size(type));
    case TypeClass::compound:
      return record_dtype(type, addresses);
    case TypeClass::array:
      if (!dtype_for(Id(h5().H5Tget_super(type)), addresses)) return std::nullopt;
      return bare_bytes(type);
    case TypeClass::reference:
      if (!addresses || !equal(type, h5().constant("H5T_STD_REF_OBJ_g"))) return std::nullopt;
      return bare_bytes(type);
    case TypeClass::time:
    case TypeClass::bitfield:
    case TypeClass::opaque:
      return bare_bytes(type);
    default:
      return std::nullopt;
  }
}

Id datatype_for(const std::string& dtype) {
  const auto size_bytes = size_of_dtype(dtype);
  if (dtype.starts_with('{')) return record_type(dtype, size_bytes);
  const char order = dtype[0], kind = dtype[1];
  if (kind == 'i' || kind == 'u' || kind == 'f') return number_type(order, kind, size_bytes);
  if (kind == 'b') return bool_type();
  if (kind == 'c') return complex_type(order, size_bytes);
  if (kind == 'V') return Id(h5().H5Tcreate(TypeClass::opaque, size_bytes));
  if (kind != 'S') refuse("HDF5 has no type for dtype ", dtype, ". Put numbers or bytes.");
  constexpr int pad_with_zeros = 1;
  Id type = predefined("H5T_C_S1_g");
  ok(h5().H5Tset_size(type, size_bytes));
  ok(h5().H5Tset_strpad(type, pad_with_zeros));
  return type;
}

}  // namespace hetstage::hdf5
