#pragma once

#include "wire/messages.hpp"

namespace hetstage::server {

/// What a put's attrs say that its numbers mean: their units, those of a field, or an axis' name.
/// The blocks of a step must agree in these.
struct Label {
  std::string subject;  ///< Such as "units", "x.units" or "dims[0]".
  std::string value;    ///< JSON. "null" takes back what earlier puts have said.
  HETSTAGE_FIELDS(subject, value)
};

using Labels = std::vector<Label>;

Labels labels_of(std::string_view attrs);

/// Throws Error if a block's labels contradict those of its step.
void check_labels(const Labels& of_step, const Labels& of_block);
void merge_labels(Labels& of_step, const Labels& of_block);

}  // namespace hetstage::server
