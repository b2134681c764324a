#include "client/blocks/block_batcher.hpp"

#include "client/frontend/arguments.hpp"
#include "client/frontend/attrs.hpp"

namespace hetstage::client {
namespace {

constexpr std::int64_t max_batched_block_bytes = 256 << 10;

/// How large a batch may grow with this block. It stays in the cache, and a reader of one small
/// block fetches all of it.
std::int64_t max_batch_bytes(std::int64_t block_bytes) {
  return std::clamp<std::int64_t>(32 * block_bytes, 512 << 10, 2 << 20);
}

/// The units and names of axes among these attrs. As attrs of the put, the server compares them.
std::string labels_among(const std::string& attrs) {
  if (attrs.find("units\"") == attrs.npos && attrs.find("dims\"") == attrs.npos) return {};
  const Json object = Json::parse(attrs, "attrs");
  MergedAttrs labels;
  for (std::size_t index = 0; index < object.keys.size(); ++index) {
    const std::string& key = object.keys[index];
    if (key == "dims" || key == "units" || key.ends_with(".units")) {
      labels.set(key, object.items[index]);
    }
  }
  return labels.keys().empty() ? "" : labels.dump();
}

}  // namespace

void BlockBatcher::add(const wire::Put& block, const BlockSource& source,
                       std::optional<BlockOrigin> origin, Send send) {
  const std::int64_t size_bytes = *sized(block).size_bytes();
  const DirectoryEntry entry{block.box.hi, block.attrs, std::move(origin)};
  Batch& batch = batch_for(block);
  std::string labels = labels_among(block.attrs);
  const bool is_on_host = !std::holds_alternative<DeviceSource>(source);
  const auto most_bytes = is_on_host ? max_batched_block_bytes : max_small_block_bytes;
  const bool is_alone = size_bytes > most_bytes && !entry.shape.empty();
  const auto batch_bytes = batch.size_bytes + std::ssize(batch.blocks.directory) + size_bytes;
  if (is_alone || labels != batch.labels || batch_bytes > max_batch_bytes(size_bytes)) {
    batch.flush(send);
  }
  batch.labels = std::move(labels);

  if (is_alone) {
    wire::Put put = batch.describe();
    wire::encode<wire::Style::stored>(put.local->directory, entry);
    put.box = block.box;
    put.order = block.order;
    put.gpu = block.gpu;
    send(std::move(put), source);
    batch.blocks.first_index = ++batch.next_index;
    return;
  }
  batch.buffer.resize(std::max(std::ssize(batch.buffer), batch.size_bytes + size_bytes));
  const auto element_bytes = block.header.type.size_bytes;
  const Dims strides = dense_strides(entry.shape, c_order(entry.shape.size()), element_bytes);
  copy_block({batch.buffer.data() + batch.size_bytes, strides}, source, entry.shape, element_bytes);
  batch.size_bytes += size_bytes;
  batch.append(entry);
}

void BlockBatcher::flush(Send send) {
  for (auto& [name, batch] : batches_) batch.flush(send);
}

BlockBatcher::Batch& BlockBatcher::batch_for(const wire::Put& block) {
  const auto& [name, step, type, shape] = block.header;
  const std::size_t ndim = std::max<std::size_t>(block.box.ndim(), 1);
  Batch& batch = batches_[name];
  if (batch.next_index == 0) {
    batch.header = {name, step, type};
    batch.ndim = ndim;
  } else if (type != batch.header.type) {
    refuse(BadArgument::type, "the earlier blocks of ", in_quotes(name), " have dtype ",
           batch.header.type.text, ", not ", type.text, ". Give all blocks of a step one dtype.");
  } else if (ndim != batch.ndim) {
    refuse(BadArgument::value, "the earlier blocks of ", in_quotes(name), " have ", batch.ndim,
           " dimensions, not ", block.box.ndim(), ". Give all blocks of a step as many.");
  }
  return batch;
}

// A block with no rows fits any others.
void BlockBatcher::Batch::append(const DirectoryEntry& entry) {
  const Dims added = stored_shape(entry.shape);
  if (blocks.directory.empty() || (shape[0] == 0 && added[0] > 0)) {
    shape = added;
  } else if (added[0] > 0) {
    blocks.is_flat |= !std::equal(added.begin() + 1, added.end(), shape.begin() + 1);
    shape[0] = std::min(shape[0] + added[0], 2 * max_extent);
  }
  wire::encode<wire::Style::stored>(blocks.directory, entry);
  ++next_index;
}

wire::Put BlockBatcher::Batch::describe() const {
  return {.header = header, .attrs = labels, .local = blocks};
}

void BlockBatcher::Batch::flush(Send send) {
  if (blocks.directory.empty()) return;
  Dims extents = shape;
  if (blocks.is_flat) {
    extents = Dims(ndim, 1);
    extents[0] = size_bytes / header.type.size_bytes;
  }
  wire::Put put = describe();
  put.box = Box::whole(extents);
  put.order = c_order(ndim);
  const kernels::Source source{buffer.data(), block_strides(sized(put))};
  send(std::move(put), source);
  blocks = {.first_index = next_index};
  size_bytes = 0;
}

}  // namespace hetstage::client
