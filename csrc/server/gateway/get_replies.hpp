#pragma once

// Builds the reply to a get, from parts of blocks or from a plugin's result.

#include "server/convert/plugin_cache.hpp"

namespace hetstage::server {

/// With `may_inline`, a small result comes with its data, and needs no lease.
wire::GetReply reply_with_parts(const Query& query, const std::vector<BlockPart>& parts,
                                const std::vector<wire::FieldSpan>& fields, bool may_inline);

/// See `GetReply::other_gpus`.
std::vector<wire::SegmentId> other_gpus(const std::vector<BlockPart>& parts);

wire::GetReply reply_with_result(const PluginResult& result);

}  // namespace hetstage::server
