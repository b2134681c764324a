#pragma once

// Python's plain values as the front end's arguments. Those of the usual types cost no call into
// Python, and no allocation.

#include "client/frontend/arguments.hpp"
#include "python/arrays.hpp"

namespace hetstage::python {

/// Points into `name`.
std::string_view name_from(py::handle name);
/// One name or an iterable of them, each once.
std::vector<std::string> names_from(py::handle names);
/// An integer from 0 to 2**60.
std::int64_t count_from(py::handle value, const char* what);
/// One integer an axis. As in NumPy, a single one stands for a tuple of it.
Dims counts_from(py::handle values, const char* what);
/// Makes a wait yield to Ctrl-C. It needs no GIL.
client::Wait interruptible(client::Wait wait = {});
/// An interruptible wait for so many seconds, or for None without a limit.
client::Wait wait_from(py::handle timeout);

/// For a request that this thread is about to send.
wire::WaitMode wait_mode_for(const client::Wait& wait, bool blocking = true);
/// Whether the main thread, which need not hold the GIL, is all that could act once its
/// asynchronous puts are over.
bool is_alone_but_for_puts();

/// One of the Python objects that hetstage.stage has registered with `use_helpers`.
py::object helper(const char* name);

}  // namespace hetstage::python
