#pragma once

// A history in words.

#include "history.hpp"

namespace hetstage::simulation {

std::string show(const wire::Request& request);
std::string show(const wire::Reply& reply);
/// What one server has sent to another.
std::string show_message(std::string_view bytes);

std::string show(const Scenario& scenario);
std::string show(const Scenario& scenario, const Actor& actor);
/// Who has called what, and its result so far.
std::string show(const Scenario& scenario, const Record& record);

}  // namespace hetstage::simulation
