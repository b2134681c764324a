#include "capi/dtypes.hpp"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "capi/arguments.hpp"

namespace hetstage::capi {
namespace {

struct KnownDtype {
  KnownDtype(std::string_view spelling) : spelling(spelling), dtype(Dtype::parse(spelling)) {
    for (const auto& member : dtype.type().members) {
      const Dtype& format = dtype.format(member.name);
      fields.push_back({HETSTAGE_ABI, static_cast<std::int32_t>(format.shape().size()),
                        member.name.c_str(), format.base().text().c_str(), member.offset_bytes,
                        format.shape().begin()});
    }
  }

  const std::string spelling;
  const Dtype dtype;
  std::vector<hetstage_field> fields;
};

const KnownDtype& look_up(std::string_view spelling) {
  // Never destroyed, as exit handlers may still put.
  static auto& mutex = *new std::mutex;
  static auto& all = *new std::map<std::string, KnownDtype, std::less<>>;
  static std::atomic<const KnownDtype*> recent[64];  // Spares a loop of calls the lock.

  auto& slot = recent[std::hash<std::string_view>()(spelling) % std::size(recent)];
  const KnownDtype* known = slot.load(std::memory_order_acquire);
  if (known && known->spelling == spelling) return *known;
  const std::lock_guard lock(mutex);
  known = &all.try_emplace(std::string(spelling), spelling).first->second;
  slot.store(known, std::memory_order_release);
  return *known;
}

}  // namespace

const Dtype& dtype_of(std::string_view spelling) { return look_up(spelling).dtype; }

}  // namespace hetstage::capi

using namespace hetstage::capi;

hetstage_status hetstage_dtype_record(const hetstage_field* fields, int32_t count,
                                      int64_t size_bytes, const char** dtype) {
  return guarded("dtype_record", [&](Subject&) {
    result(dtype, "dtype") = nullptr;
    if (count < 1) refuse(BadArgument::value, "a record needs at least one field.");
    std::deque<Dtype> formats;
    std::vector<Dtype::Member> members;
    for (int index = 0; index < count; ++index) {
      const auto& field = versioned(given(fields, "fields") + index, "a field");
      const auto shape = counts(field.shape, check_ndim(field.ndim), "a field's shape");
      const std::string name(check_field_name(non_null_name(field.name, "a field")));
      formats.push_back(Dtype::sub_array(dtype_of(given(field.dtype, "a field's dtype")), shape));
      members.push_back({name, formats.back(), field.offset_bytes});
    }
    const Dtype record = Dtype::record(members, check_count(size_bytes, "size_bytes"));
    *dtype = dtype_of(record.text()).text().c_str();
  });
}

hetstage_status hetstage_dtype_resolve(const char* dtype, const char** canonical,
                                       int64_t* size_bytes) {
  return guarded("dtype_resolve", [&](Subject&) {
    const Dtype& found = dtype_of(given(dtype, "dtype"));
    if (canonical) *canonical = found.text().c_str();
    if (size_bytes) *size_bytes = found.size_bytes();
  });
}

hetstage_status hetstage_dtype_field(const char* dtype, int32_t index,
                                     const hetstage_field** field) {
  return guarded("dtype_field", [&](Subject&) {
    result(field, "field") = nullptr;
    const auto& fields = look_up(given(dtype, "dtype")).fields;
    if (check_count(index, "index") >= std::ssize(fields)) return HETSTAGE_END;
    *field = &fields[index];
    return HETSTAGE_OK;
  });
}
