#include "client/blocks/block_list.hpp"

#include "base/text.hpp"
#include "client/frontend/attrs.hpp"

namespace hetstage::client {

BlockList::BlockList(wire::Description description)
    : type(std::move(description.type)), listed(std::move(description.list.value())) {
  if (!description.is_local) common_attrs_ = MergedAttrs(description.attrs).dump();
  std::ranges::sort(listed.puts, {}, [](const wire::ListedPut& put) {
    return std::tuple(put.writer, put.rank,
                      put.local ? std::uint64_t(put.local->first_index) : put.id);
  });
  std::map<std::uint32_t, std::string> tasks;
  for (auto& [number, task] : listed.writers) tasks[number] = std::move(task);

  Block next;
  if (listed.has_shape) next.start = Dims(description.shape.size());
  for (std::size_t index = 0; index < listed.puts.size(); ++index) {
    const wire::ListedPut& put = listed.puts[index];
    const std::string& task = tasks[put.writer];
    if (next.origin.task != task || next.origin.rank != put.rank) next.origin = {task, put.rank};
    if (put.local) {
      add_local(index, next);
    } else {
      blocks.push_back({next.origin, put.box.shape(), put.box.lo, {}, index});
      ++next.origin.index;
    }
  }
  for (std::size_t position = 0; position < blocks.size(); ++position) {
    const auto& [task, rank, index] = blocks[position].origin;
    if (index == 0) first_of_rank_.emplace(std::pair(task, rank), position);
  }
}

void BlockList::add_local(std::size_t index, Block& next) {
  wire::ListedPut& put = listed.puts[index];
  const std::string directory = std::move(put.local->directory);
  const auto first = blocks.size();
  const auto put_bytes = put.box.volume() * type.size_bytes;
  std::int64_t offset_bytes = 0;
  for (std::string_view rest = directory; !rest.empty(); ++next.origin.index) {
    DirectoryEntry entry;
    wire::decode<wire::Style::stored>(rest, entry);
    const Dims stored = stored_shape(entry.shape);
    if (stored.size() != put.box.ndim() || !fits(stored, type.size_bytes) ||
        offset_bytes > put_bytes) {
      wire::throw_malformed();
    }
    blocks.push_back({entry.origin.value_or(next.origin), entry.shape, next.start,
                      std::move(entry.attrs), index, offset_bytes});
    offset_bytes += product(stored) * type.size_bytes;
    if (next.start) (*next.start)[0] += stored[0];
  }
  if (offset_bytes != put_bytes) wire::throw_malformed();
  if (blocks.size() == first + 1 && blocks.back().shape == put.box.shape()) {
    blocks.back().batch_offset_bytes.reset();
  }
}

const BlockList::Block& BlockList::at(const BlockChoice& choice) const {
  const auto count = std::ssize(blocks);
  if (const auto* position = std::get_if<std::int64_t>(&choice)) {
    if (*position >= -count && *position < count) {
      return blocks[*position < 0 ? *position + count : *position];
    }
    throw Error(ErrorCode::bad_index, text("the step has ", count, " blocks, and none at position ",
                                           *position, ". Take one that `blocks` lists."));
  }
  const auto& [task, rank, index] = std::get<BlockOrigin>(choice);
  const auto first = first_of_rank_.find({task, rank});
  if (first != first_of_rank_.end() && index >= 0 && index < count - std::int64_t(first->second)) {
    const Block& found = blocks[first->second + index];
    if (found.origin.tied() == std::tie(task, rank, index)) return found;
  }
  throw Error(ErrorCode::missing,
              text("rank ", rank, " of ", in_quotes(task), " has put no block with index ", index,
                   " here. Take one that `blocks` lists for this variable and step."));
}

}  // namespace hetstage::client
