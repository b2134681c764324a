#pragma once

namespace hetstage::paging {

/// If SIGTERM would end the process, has it do so only after `last_work`, which runs on a thread of
/// its own. Pools end their workers that way. Not thread-safe.
void before_termination(void (*last_work)());
/// In the child of a fork, which lacks that thread.
void forget_termination();

}  // namespace hetstage::paging
