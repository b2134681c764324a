#include "server/core/labels.hpp"

#include "base/text.hpp"
#include "server/core/json_items.hpp"

namespace hetstage::server {
namespace {

constexpr std::string_view axis_prefix = "dims[";
constexpr std::string_view withdrawn = "null";

/// A longer one is no unit or name, and a step's labels must stay small.
constexpr std::size_t max_label_bytes = 1 << 10;

}  // namespace

Labels labels_of(std::string_view attrs) {
  Labels labels;
  for_each_json_item(attrs, [&](std::string_view key, std::string_view value) {
    if (value.size() > max_label_bytes) return;
    if (key == "units" || key.ends_with(".units")) {
      labels.push_back({std::string(key), std::string(value)});
    } else if (key == "dims" && value == withdrawn) {
      labels.push_back({std::string(axis_prefix), std::string(withdrawn)});
    } else if (key == "dims") {
      int axis = 0;
      for_each_json_item(value, [&](std::string_view name, std::string_view) {
        const auto number = std::to_string(axis++);
        // A block that lacks an axis leaves its name to the others.
        if (name == "dim_" + number) return;
        labels.push_back({std::string(axis_prefix) + number + ']', '"' + std::string(name) + '"'});
      });
    }
  });
  return labels;
}

void check_labels(const Labels& of_step, const Labels& of_block) {
  for (const auto& [subject, value] : of_block) {
    const auto known = std::ranges::find(of_step, subject, &Label::subject);
    if (known == of_step.end() || known->value == value || value == withdrawn) continue;
    throw Error(ErrorCode::invalid,
                text("the step's other blocks have ", subject, " ", known->value, ", not ", value,
                     ". Transpose or convert them alike, or delete the step first."));
  }
}

void merge_labels(Labels& of_step, const Labels& of_block) {
  for (const Label& label : of_block) {
    std::erase_if(of_step, [&](const Label& known) {
      return label.subject == axis_prefix ? known.subject.starts_with(axis_prefix)
                                          : known.subject == label.subject;
    });
    if (label.value != withdrawn) of_step.push_back(label);
  }
}

}  // namespace hetstage::server
