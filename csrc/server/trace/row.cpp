#include "server/trace/row.hpp"

#include <charconv>
#include <cmath>

namespace hetstage::server {
namespace {

// Not a stream, which would take longer for one line than the server does for a small put.
void append_number(std::string& line, std::int64_t value) {
  char digits[24];
  line.append(digits, std::to_chars(digits, std::end(digits), value).ptr - digits);
}

void append_cell(std::string& line, std::string_view value) {
  const auto is_special = [](char letter) {
    return letter == ',' || letter == '"' || letter == '\n' || letter == '\r';
  };
  if (std::ranges::none_of(value, is_special)) {
    line += value;
  } else {
    line += '"';
    for (const char letter : value) line.append(letter == '"' ? 2 : 1, letter);
    line += '"';
  }
  line += ',';
}

void append_cell(std::string& line, std::int64_t value) {
  append_number(line, value);
  line += ',';
}

void append_cell(std::string& line, double seconds) {
  const std::int64_t microseconds = std::llround(std::abs(seconds) * 1e6);
  if (seconds < 0) line += '-';
  append_number(line, microseconds / 1'000'000);
  if (microseconds > 0) {
    const auto point = line.size();
    append_number(line, 1'000'000 + microseconds % 1'000'000);
    line[point] = '.';
  }
  line += ',';
}

std::string order_text(const Dims& order) {
  if (order == c_order(order.size())) return "C";
  return order == f_order(order.size()) ? "F" : to_string(order);
}

}  // namespace

void TraceRow::append_to(std::string& lines, NodeId server) const {
  const auto append = [&](const auto&... cells) { (append_cell(lines, cells), ...); };
  append(task, std::int64_t{rank}, op, variable, step, bytes, layout, start, wait, copy, convert,
         fetched, box, detail, error, std::int64_t{server}, count, steps.value_or(count), span);
  lines.back() = '\n';
}

std::string trace_heading(double epoch) {
  return text("# hetstage trace 2 epoch ", std::fixed, epoch, "\n",
              "task,rank,op,variable,step,bytes,layout,start,wait,copy,convert,fetched,box,detail,"
              "error,server,count,steps,span\n");
}

std::string elements_text(const Hyperslab& hyperslab) {
  if (hyperslab.first.size() == 0) return "[()]";
  std::string slices = "[";
  for (std::size_t axis = 0; axis < hyperslab.first.size(); ++axis) {
    const auto first = hyperslab.first[axis], step = hyperslab.step[axis],
               count = hyperslab.count[axis];
    const auto last = first + std::max<std::int64_t>(count - 1, 0) * step;
    if (axis > 0) slices += ", ";
    append_number(slices, std::min(first, last));
    append_number(slices += ':', std::max(first, last) + (count > 0));
    if (std::abs(step) > 1 && count > 1) append_number(slices += ':', std::abs(step));
  }
  return slices += ']';
}

std::string names_text(const std::vector<std::string>& names) {
  std::string all;
  for (const auto& name : names) (all += all.empty() ? "" : " ") += name;
  return all;
}

std::string layout_text(const Arrangement& as) {
  if (as.fields.empty()) return order_text(as.order);
  return as.fields.size() == 1 ? "field " + as.fields[0].name : "soa";
}

std::string layout_text(const wire::Form& form) {
  if (!form.plugin.empty()) return form.plugin;
  if (!form.field.empty()) return "field " + form.field;
  if (form.soa) return "soa";
  return form.layout.fortran ? "F" : order_text(form.layout.axes);
}

std::string_view error_text(ErrorCode code) {
  switch (code) {
    case ErrorCode::timeout:
      return "timeout";
    case ErrorCode::missing:
      return "missing";
    case ErrorCode::peer_failed:
    case ErrorCode::server_failed:
      return "peer failed";
    case ErrorCode::full:
      return "full";
    case ErrorCode::plugin:
      return "plugin";
    default:
      return "refused";
  }
}

}  // namespace hetstage::server
