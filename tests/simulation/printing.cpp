#include "printing.hpp"

#include <cxxabi.h>

#include <memory>

#include "server/core/messages.hpp"

namespace hetstage::simulation {
namespace {

std::string name_of(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> full(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return std::strrchr(full.get(), ':') + 1;
}

/// Takes the first of the names that HETSTAGE_FIELDS has listed.
std::string_view take_name(std::string_view& names) {
  const auto name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(names.size(), name.size() + 2));
  return name;
}

template <class T>
void print(std::ostream& out, const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    out << '?';  // Real seconds, which no replay repeats.
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    out << static_cast<std::int64_t>(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const bool is_text = std::ranges::all_of(value, [](char c) { return c >= ' '; });
    out << (is_text ? in_quotes(value) : text('<', value.size(), " bytes>"));
  } else if constexpr (std::is_same_v<T, Box> || std::is_same_v<T, Dims>) {
    out << to_string(value);
  } else if constexpr (std::is_same_v<T, server::RequestKey>) {
    out << value.gateway() << '.' << value.session - server::own_session(value.gateway()) << '#'
        << value.request;
  } else if constexpr (std::is_same_v<T, server::ClientId>) {
    out << value.task << '/' << value.rank;
  } else if constexpr (wire::is_a<T, std::optional>) {
    value ? print(out, *value) : void(out << "none");
  } else if constexpr (wire::is_a<T, std::variant>) {
    std::visit([&](const auto& body) { print(out << name_of(typeid(body)), body); }, value);
  } else if constexpr (wire::is_a<T, std::vector>) {
    out << '[';
    for (const auto& item : value) print(out << (&item == value.data() ? "" : ", "), item);
    out << ']';
  } else if constexpr (wire::Record<T>) {
    std::string_view names = T::field_names;
    const auto print_member = [&](const auto& member) {
      const auto name = take_name(names);
      out << name << '=';
      name.ends_with("_ns") ? void(out << '?') : print(out, member);  // Files have real times.
      out << (names.empty() ? "" : " ");
    };
    out << '{';
    value.with_fields([&](const auto&... member) { (print_member(member), ...); });
    out << '}';
  } else {
    out << "{}";
  }
}

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  print(out, value);
  return out.str();
}

}  // namespace

std::string show(const wire::Request& request) { return printed(request); }
std::string show(const wire::Reply& reply) { return printed(reply); }

std::string show_message(std::string_view bytes) {
  return printed(wire::decode<server::Message>(bytes));
}

std::string show(const Scenario& scenario) {
  std::ostringstream out;
  out << "service " << printed(scenario.service) << "\nmishaps " << printed(scenario.mishaps);
  for (const Variable& variable : scenario.variables) {
    out << "\nvariable " << to_string(variable.shape)
        << (variable.gives_shape ? " " : " (not given) ") << variable.element_bytes << " B "
        << printed(variable.plan);
  }
  for (const wire::FilePlan& files : scenario.files) out << "\nfiles " << printed(files);
  for (const Task& task : scenario.tasks) {
    out << "\ntask " << printed(task.plan) << (task.outside ? " outside" : "") << " reads "
        << printed(task.reads) << " writes " << printed(task.writes);
  }
  return out.str();
}

std::string show(const Scenario& scenario, const Actor& actor) {
  return text(scenario.tasks[actor.task].name(), '/', actor.rank,
              actor.iteration ? text(" iteration ", actor.iteration) : "",
              actor.attempt ? text(" attempt ", actor.attempt) : "");
}

std::string show(const Scenario& scenario, const Record& record) {
  const auto result = record.end == never ? ""
                      : record.failure    ? " fails: " + record.failure->message
                      : record.offered    ? text(" gives ", *record.offered)
                                          : " returns";
  return text(show(scenario, record.actor), ": ", printed(record.call),
              record.resent ? " (resent)" : "", result);
}

}  // namespace hetstage::simulation
