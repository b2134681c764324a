#include "hdf5/arrays/prefetch.hpp"

#include <mutex>

#include "client/data/get_operation.hpp"
#include "hdf5/service/file_requests.hpp"

namespace hetstage::hdf5 {
namespace {

/// Beyond the first, a get's round trip is small beside its copy.
constexpr std::int64_t max_dataset_bytes = 1 << 20, max_file_bytes = 16 << 20;
constexpr std::size_t max_datasets = 128;

struct Prefetch {
  struct Dataset {
    std::int64_t step = 0;
    Box box;
    std::int64_t element_bytes = 0;
    bool is_read = false;
    std::optional<client::GetOperation> reading;
  };

  ~Prefetch() {
    const client::SendBatch drops(link && !link->inherited() ? link->connection_if_any() : nullptr);
    datasets.clear();
  }

  std::shared_ptr<client::Session> link;
  std::map<std::string, Dataset> datasets;
};

struct State {
  std::mutex mutex;
  std::unique_ptr<Prefetch> current;
  std::uint64_t serial = 0;
  std::int64_t unread = -1;  ///< Of the last file that had small datasets.
  std::shared_ptr<client::Session> link;
};

/// Never destroyed, as files are closed in exit handlers.
State& prefetch_state = *new State;

void send_gets(Prefetch& file, std::shared_ptr<client::Session>& link) {
  if (!link || link->inherited()) link = open_session();
  file.link = link;
  const client::SendBatch batch(link->connection_if_any());
  for (auto& [name, dataset] : file.datasets) {
    wire::Get get{.name = name, .step = dataset.step};
    for (std::size_t axis = 0; axis < dataset.box.ndim(); ++axis) {
      get.selection.items.push_back({.start = dataset.box.lo[axis], .stop = dataset.box.hi[axis]});
    }
    dataset.reading.emplace(link, get);
  }
}

}  // namespace

std::shared_ptr<const void> prefetch(const std::vector<StoredArray>& arrays) {
  auto file = std::make_unique<Prefetch>();
  std::int64_t file_bytes = 0;
  for (const auto& [address, dtype, source, boxes] : arrays) {
    if (source.on_disk || boxes.size() != 1) continue;
    const std::int64_t element_bytes = size_of_dtype(dtype);
    const std::int64_t size_bytes = boxes.front().volume() * element_bytes;
    if (size_bytes > max_dataset_bytes) continue;
    if ((file_bytes += size_bytes) > max_file_bytes || file->datasets.size() == max_datasets) break;
    file->datasets.emplace(source.name,
                           Prefetch::Dataset{source.step, boxes.front(), element_bytes});
  }
  if (file->datasets.empty()) return nullptr;

  State& state = prefetch_state;
  const std::lock_guard lock(state.mutex);
  if (std::exchange(state.unread, std::ssize(file->datasets)) == 0) send_gets(*file, state.link);
  state.current = std::move(file);
  return {&state, [serial = ++state.serial](State* state) {
            const std::lock_guard lock(state->mutex);
            if (state->serial == serial) state->current.reset();
          }};
}

bool take_prefetched(const ElementSource& from, const Hyperslab& what, const StridedView& to) {
  State& state = prefetch_state;
  const std::lock_guard lock(state.mutex);
  if (!state.current) return false;
  const auto found = state.current->datasets.find(from.name);
  if (found == state.current->datasets.end()) return false;
  auto& [step, box, element_bytes, is_read, reading] = found->second;
  if (step != from.step || is_read || !what.dense() || what.bounds() != box) return false;
  is_read = true;
  --state.unread;
  if (!reading || state.current->link->inherited()) return false;
  try {
    reading->await(client::Wait::for_seconds(10));
  } catch (const Error&) {  // The get that is made instead will tell the cause.
    return false;
  }
  const wire::GetReply& found_there = reading->delivery();
  if (found_there.type.size_bytes != element_bytes || found_there.shape != what.count) return false;
  reading->copy_to(kernels::Target{to.data, to.strides_bytes});
  return true;
}

}  // namespace hetstage::hdf5
