#pragma once

// The wire's records as dicts, by the names of their members.

#include <pybind11/stl.h>

#include "python/arrays.hpp"
#include "wire/messages.hpp"

namespace hetstage::python {

/// Calls `visit` with the name of each member, and the member.
template <class Record, class Visit>
void for_each_member(Record& record, const Visit& visit) {
  std::string_view names = Record::field_names;
  const auto next_name = [&names] {
    const auto name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 2, names.size()));
    return py::str(name);
  };
  record.with_fields([&](auto&... member) { (visit(next_name(), member), ...); });
}

template <class T>
py::object to_python(const T& value) {
  if constexpr (std::is_same_v<T, Box>) {
    return py::make_tuple(value.lo, value.hi);
  } else if constexpr (wire::Record<T>) {
    py::dict members;
    for_each_member(value,
                    [&](py::str name, const auto& member) { members[name] = to_python(member); });
    return members;
  } else if constexpr (wire::is_a<T, std::vector>) {
    py::list items;
    for (const auto& item : value) items.append(to_python(item));
    return items;
  } else if constexpr (std::is_same_v<T, std::string>) {
    // Another client's name for a variable need not be UTF-8.
    return py::reinterpret_steal<py::object>(
        PyUnicode_DecodeUTF8(value.data(), value.size(), "replace"));
  } else if constexpr (std::is_empty_v<T>) {
    return py::none();
  } else {
    return py::cast(value);
  }
}

inline Policy policy_named(const std::string& name) {
  constexpr std::array names{"rad", "rasar", "rasia", "sahr"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw py::value_error("there is no policy named " + name);
  return static_cast<Policy>(found - names.begin());
}

/// Members that a dict lacks keep their defaults.
template <class T>
T from_python(py::handle source) {
  T value{};
  if constexpr (std::is_same_v<T, Policy>) {
    value = policy_named(source.cast<std::string>());
  } else if constexpr (wire::Record<T>) {
    const auto members = source.cast<py::dict>();
    for_each_member(value, [&]<class Member>(py::str name, Member& member) {
      if (members.contains(name)) member = from_python<Member>(members[name]);
    });
  } else if constexpr (wire::is_a<T, std::vector>) {
    for (const auto item : source) value.push_back(from_python<typename T::value_type>(item));
  } else if constexpr (wire::is_a<T, std::optional>) {
    if (!source.is_none()) value = from_python<typename T::value_type>(source);
  } else if constexpr (!std::is_empty_v<T>) {
    value = source.cast<T>();
  }
  return value;
}

}  // namespace hetstage::python
