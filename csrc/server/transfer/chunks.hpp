#pragma once

// Cuts what goes between two servers into the messages that movers send and receive.
//
// MPI is never given a spill file's mapping. RDMA pins the pages that it gets, and a file system
// may drop or replace those of a file without MPI's hearing of it.

#include "server/store/block.hpp"

namespace hetstage::server {

/// To send the part as an array of `layout`. Whatever lies in memory in that way already is sent
/// from there, and the rest is packed by the movers.
std::vector<Chunk> chunks_to_send(const Config& config, const BlockPart& part,
                                  const BoxLayout& layout);

/// To send all of a space in memory.
std::vector<Chunk> chunks_to_send(const Config& config, const Space& space);

std::vector<Chunk> chunks_to_receive(const Space& space, const std::vector<ByteRange>& ranges);

}  // namespace hetstage::server
