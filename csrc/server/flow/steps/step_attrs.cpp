#include "server/flow/steps/step_attrs.hpp"

#include <ranges>

#include "server/core/heap_bytes.hpp"

namespace hetstage::server {

void StepAttrs::add(const std::string& object, AttrStore& store) {
  if (object.empty()) return;
  const auto text = store.keep(object);
  if (!text) {
    std::erase(*this, object);
    return push_back(object);
  }
  auto place = rbegin();
  for (const auto& other : kept_) {
    place = std::next(std::find(place, rend(), ""));
    if (other != text) continue;
    erase(place.base());
    break;
  }
  kept_.remove(text);
  kept_.push_front(text);
  emplace_back();
}

std::vector<std::string> StepAttrs::objects() const {
  std::vector<std::string> all = *this;
  auto place = all.rbegin();
  try {
    for (const auto& text : kept_) *(place = std::find(place, all.rend(), "")) = text->read();
  } catch (const SpillDamage& damage) {
    throw Error(ErrorCode::unavailable, text("its attrs are damaged: ", damage.what(),
                                             ". Delete the step, and put it again."));
  }
  return all;
}

std::vector<Digest> StepAttrs::digests() const {
  try {
    return digest_attrs(objects());
  } catch (const Error&) {
    return {};
  }
}

std::int64_t StepAttrs::heap_bytes() const {
  constexpr auto link_bytes = allocation_bytes(8 + sizeof(decltype(kept_)::value_type));
  auto bytes = allocation_bytes(capacity() * sizeof(std::string));
  for (const auto& object : *this)
    bytes += object.empty() ? link_bytes : server::heap_bytes(object);
  return bytes;
}

}  // namespace hetstage::server
