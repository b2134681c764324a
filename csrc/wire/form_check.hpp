#pragma once

#include "base/text.hpp"
#include "wire/messages.hpp"

namespace hetstage::wire {

/// Throws Error or std::invalid_argument if the elements cannot be had in that form.
inline void check_form(const Form& form, const ElementType& type, const Region& region) {
  form.layout.order(region.axes.size());
  if ((form.soa || !form.field.empty()) && type.members.empty()) {
    throw Error(ErrorCode::invalid, text("dtype ", type.text, " has no fields. Leave out `field` ",
                                         "and layout \"soa\", or put records."));
  }
  if (!form.field.empty() && !type.member(form.field)) {
    std::vector<std::string> names;
    for (const auto& member : type.members) names.push_back(member.name);
    throw Error(ErrorCode::invalid, text("the records have no field ", in_quotes(form.field),
                                         ". Use one of: ", listed(names), "."));
  }
}

}  // namespace hetstage::wire
