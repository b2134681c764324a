#pragma once

#include "wire/messages.hpp"

namespace hetstage::server {

/// An attr that gives the numbers their meaning: units, a field's units, or an axis' name. All
/// blocks of a step must agree on these.
struct Label {
  std::string subject;  ///< Such as "units", "x.units" or "dims[0]".
  std::string value;    ///< JSON. "null" removes the label.
  HETSTAGE_FIELDS(subject, value)
};

using Labels = std::vector<Label>;

Labels labels_of(std::string_view attrs);

/// Throws Error if a block's labels contradict those of its step.
void check_labels(const Labels& of_step, const Labels& of_block);
void merge_labels(Labels& of_step, const Labels& of_block);

}  // namespace hetstage::server
