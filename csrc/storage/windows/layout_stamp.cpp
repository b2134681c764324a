#include "storage/windows/layout_stamp.hpp"

namespace hetstage::windows {
namespace {

constexpr std::string_view stamp_format = "1 ";

}  // namespace

LayoutStamp::LayoutStamp(const Part& own, const std::vector<Part>& all_parts) : start_(own.offset) {
  std::size_t total = 0;
  std::string layout;
  for (const Part& part : all_parts) {
    if (part.file != own.file || !part.stored_size) continue;
    start_ = std::min(start_, part.offset);
    end_ = std::max(end_, part.offset + part.stored_size);
    total += part.stored_size;
    layout += text(part.offset, ' ', part.size, ' ', part.stored_start, ';');
  }
  sizes_ = text(total, " bytes of a job of ", all_parts.size(), " ranks");
  value_ = text(stamp_format, sizes_, ", layout ", std::hex, fnv1a(layout));
}

std::string LayoutStamp::name() const { return text("window.", start_); }

bool LayoutStamp::matches(const storage::Extent& file) const {
  const std::string found = file.attribute(name());
  if (found.empty() || found == value_) return !found.empty();
  const storage::ExtentSpec& target = file.target();
  if (!found.starts_with(stamp_format)) {
    fail(ERANGE, in_quotes(target.path), " has its sizes noted in a format that this hetstage ",
         "does not know. Use the hetstage that wrote it, or another file.");
  }
  const std::string sizes = found.substr(0, found.find(',')).substr(stamp_format.size());
  fail(ERANGE, in_quotes(target.path), " is from a run with other sizes: ", sizes, ", not ",
       sizes == sizes_ ? "divided as now" : sizes_, ". ", target.remedy);
}

void LayoutStamp::write_to(storage::Extent& file) const {
  if (file.attribute(name()) != value_) file.set_attribute(name(), value_);
}

}  // namespace hetstage::windows
