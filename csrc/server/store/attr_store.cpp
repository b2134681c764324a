#include "server/store/attr_store.hpp"

#include "server/core/heap_bytes.hpp"

namespace hetstage::server {
namespace {

/// One page, the least that anything takes on disk.
constexpr std::size_t least_kept_bytes = 4096;

}  // namespace

AttrStore::Text::Text(AttrStore& store, std::string text, std::size_t hash)
    : store_(store), serial_(++store.last_serial_), hash_(hash), text_(std::move(text)) {
  update_charge();
}

AttrStore::Text::~Text() {
  store_.texts_.erase({hash_, serial_});
  store_.spillable_.erase(serial_);
}

void AttrStore::Text::update_charge() {
  constexpr auto listing_bytes = 2 * tree_node_bytes<decltype(texts_)::value_type>;
  charge_.set(store_.heap_bytes_, shared_bytes<Text> + listing_bytes + heap_bytes(text_));
}

std::string AttrStore::Text::read() const {
  std::string text = text_, buffer;
  while (space_ && std::ssize(text) < space_->size_bytes())
    text += space_->read(text.size(), buffer);
  return text;
}

bool AttrStore::Text::equals(const std::string& other) const {
  try {
    return space_ ? read() == other : text_ == other;
  } catch (const SpillDamage&) {
    return false;
  }
}

std::shared_ptr<const AttrStore::Text> AttrStore::keep(const std::string& text) {
  if (!spills_ || text.size() < least_kept_bytes) return nullptr;
  const auto hash = std::hash<std::string>()(text);
  for (auto next = texts_.lower_bound({hash, 0}); next != texts_.end() && next->first.first == hash;
       ++next) {
    if (const auto known = next->second.lock(); known->equals(text)) return known;
  }
  const auto kept = std::make_shared<Text>(*this, text, hash);
  texts_[{hash, kept->serial_}] = spillable_[kept->serial_] = kept;
  has_failed_ = false;
  return kept;
}

void AttrStore::spill_excess() {
  while (!spillable_.empty() && !has_failed_ && memory_.excess_bytes() > spilling_bytes_) {
    const auto oldest = spillable_.begin()->second.lock();
    if (std::ssize(oldest->text_) > memory_.disk_room()) return;
    try {
      spill(oldest);
    } catch (const Error&) {
      has_failed_ = true;
    }
  }
}

void AttrStore::spill(const std::shared_ptr<Text>& text) {
  const SpacePtr space = memory_.take(text->text_.size(), Use::spill);
  const auto sums = std::make_shared<Checksums>();
  spillable_.erase(text->serial_);
  spilling_bytes_ += space->size_bytes();
  workers_.submit(
      WorkKind::io,
      [text, space, sums] {
        *sums = space->write(reinterpret_cast<const std::byte*>(text->text_.data()));
      },
      [this, text, space, sums](const Workers::Outcome& error) {
        spilling_bytes_ -= space->size_bytes();
        if (!error.empty()) {
          spillable_[text->serial_] = text;
          has_failed_ = true;
          return;
        }
        space->set_checksums(std::move(*sums));
        text->space_ = space;
        std::string().swap(text->text_);
        text->update_charge();
      });
}

void AttrStore::check_invariants() const {
  std::int64_t bytes = 0, spilling_bytes = 0;
  for (const auto& [key, entry] : texts_) {
    const auto text = entry.lock();
    HETSTAGE_INVARIANT(text->text_.empty() == bool(text->space_));
    bytes += text->charge_.bytes();
    if (!spillable_.contains(text->serial_)) spilling_bytes += text->text_.size();
  }
  HETSTAGE_INVARIANT(bytes == heap_bytes_ && spilling_bytes == spilling_bytes_);
}

}  // namespace hetstage::server
