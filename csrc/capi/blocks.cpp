// The list of a step's blocks.

#include "capi/attributes.hpp"
#include "capi/stage.hpp"

using namespace hetstage;
using namespace hetstage::capi;

namespace {

/// Owns what its base points to.
struct ExportedBlocks : hetstage_block_list {
  explicit ExportedBlocks(BlockCache::List found) : list(std::move(found)) {
    const char* const dtype = dtype_of(list->type.text).text().c_str();
    infos.reserve(list->blocks.size());
    for (const BlockList::Block& block : list->blocks) {
      pointers.push_back(&infos.emplace_back(
          hetstage_block_info{.version = HETSTAGE_ABI,
                              .ndim = static_cast<std::int32_t>(block.shape.size()),
                              .dtype = dtype,
                              .shape = block.shape.begin(),
                              .start = block.start ? block.start->begin() : nullptr,
                              .attrs = list->attrs_of(block).c_str(),
                              .task = block.origin.task.c_str(),
                              .rank = block.origin.rank,
                              .index = block.origin.index,
                              .host = list->listed.puts[block.put].host.c_str()}));
    }
    hetstage_block_list::operator=({HETSTAGE_ABI, std::ssize(infos), pointers.data()});
  }

  const BlockCache::List list;
  std::vector<hetstage_block_info> infos;
  std::vector<const hetstage_block_info*> pointers;
};

}  // namespace

hetstage_status hetstage_blocks(hetstage_stage* stage, const char* name, int64_t step,
                                double timeout, const hetstage_block_list** list) {
  return guarded("blocks of", [&](Subject& subject) {
    result(list, "list") = nullptr;
    StageState& state = *state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    *list = new ExportedBlocks(state.client.blocks(name, step, state.wait_mode(wait), wait));
  });
}

hetstage_status hetstage_block_numbers(const hetstage_block_info* block, const char* key,
                                       int64_t count, double* numbers) {
  return guarded("attribute", [&](Subject& subject) {
    subject.name = name_of(key, "an attribute");
    const char* const attrs = given(given(block, "the block")->attrs, "its attrs");
    const Json object = Json::parse(attrs, "attrs");
    const Json* value = object.find(key);
    if (!value) {
      throw Error(ErrorCode::missing,
                  text("the block has no such attribute, only ", excerpt(attrs, 200), "."));
    }
    read_numbers(*value, count, numbers, "Read it from the block's `attrs`.");
  });
}

void hetstage_blocks_free(const hetstage_block_list* list) {
  delete static_cast<const ExportedBlocks*>(list);
}
