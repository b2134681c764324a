#pragma once

#include <sys/types.h>

#include "guard/fields.hpp"

namespace hetstage::guard {

/// Starts a program in a session of its own, with `output` for its standard output and error. It is
/// killed if this process is. Throws if it cannot be started.
///
/// The fields of `spec`:
///   arg       each word of the command
///   cwd       its folder
///   default   NAME=VALUE, unless the variable is set
///   env       NAME=VALUE
///   prepend   NAME=ENTRY, for a list that colons divide
///   ignore    a signal that it starts out ignoring
///   terminal  a pseudo-terminal that controls it, and is its input and output
pid_t start_program(const Fields& spec, int output);

}  // namespace hetstage::guard
