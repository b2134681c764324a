#include "client/data/get_operation.hpp"

#include "client/data/streamed_result.hpp"

namespace hetstage::client {
namespace {

wire::Get with_peers(wire::Get get, Session& session) {
  auto& gpus = get.form.gpus;
  if (const auto connection = gpus.empty() ? nullptr : session.connection_if_any()) {
    std::ranges::copy(connection->peers_of(gpus.front()), std::back_inserter(gpus));
  }
  return get;
}

}  // namespace

GetOperation::GetOperation(const std::shared_ptr<Session>& session, const wire::Get& get)
    : retryable_(std::in_place, session, with_peers(get, *session)),
      form_(get.form),
      is_view_(get.view) {}

GetOperation::GetOperation(const wire::Get& get, wire::GetReply reply,
                           std::shared_ptr<const ScratchBuffer> batch)
    : batch_(std::move(batch)), form_(get.form), is_view_(get.view), delivery_(std::move(reply)) {
  fields_ = form_.fields_of(delivery_.type);
}

void GetOperation::finish(const Wait& wait, FunctionRef<void(const GetResult&)> use) {
  if (batch_) return use(*this);
  bool is_streamed = false;
  call_.emplace(retryable_->run(wait, [&](Call& call) {
    if ((is_streamed = receive(call, wait))) use(StreamedResult(call, delivery_, fields_, wait));
  }));
  if (!is_streamed) use(*this);
}

void GetOperation::await(const Wait& wait) {
  if (call_ || batch_) return;
  call_.emplace(retryable_->run(wait, [&](Call& call) {
    if (!receive(call, wait)) return;
    download_planes(call, wait);
    call.follow_up(wire::EndRequest{});
    call.mark_finished();
  }));
}

bool GetOperation::receive(Call& call, const Wait& wait) {
  downloads_.clear();
  delivery_ = expect<wire::GetReply>(call.await(wait));
  fields_ = form_.fields_of(delivery_.type);
  if (delivery_.data) {
    call.mark_finished();
    const auto ndim = delivery_.shape.size();
    const Dims strides = dense_strides(delivery_.shape, c_order(ndim), delivery_.type.size_bytes);
    delivery_.pieces = {{Dims(ndim), delivery_.shape, false, {{.strides = strides}}}};
  } else if (call.connection()->over_tcp()) {
    return true;
  } else if (is_view_ && form_.gpus.empty()) {
    call.share_with_children();
  }
  return false;
}

void GetOperation::download_planes(const Call& call, const Wait& wait) {
  const auto element_bytes = [&](const wire::Piece& piece, std::size_t plane) {
    return plane_element_bytes(piece, plane);
  };
  std::vector<wire::Piece> local = delivery_.pieces;
  for (wire::Piece& piece : local) {
    piece.planes = downloaded_planes(piece, element_bytes);
    for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
      piece.planes[plane].place.segment = downloads_.size();
      downloads_.emplace_back(product(piece.shape) * element_bytes(piece, plane));
    }
  }
  const auto place = [&](const DownloadRun& run, std::size_t plane) {
    const auto& [place, strides] = local[run.piece].planes[plane];
    return downloads_[place.segment].data() + dot(run.box.lo, strides);
  };
  download(call, delivery_.pieces, {element_bytes, place, [](const DownloadRun&) {}}, wait);
  delivery_.pieces = std::move(local);
}

std::optional<std::vector<kernels::Source>> GetOperation::in_place() const {
  if (delivery_.data || delivery_.pieces.size() != 1) return std::nullopt;
  const wire::Piece& piece = delivery_.pieces.front();
  if (piece.split == fields_.empty()) return std::nullopt;
  const Dims order = form_.layout.order(piece.shape.size());
  std::vector<kernels::Source> sources;
  for (std::size_t plane = 0; plane < piece.planes.size(); ++plane) {
    const Dims& strides = piece.planes[plane].strides;
    if (!form_.as_stored && !follows_order(piece.shape, strides, order)) return std::nullopt;
    sources.push_back(source(piece, plane));
  }
  return sources;
}

std::optional<kernels::Source> GetOperation::in_place_on_gpu(const device::Context& context) {
  if (delivery_.pieces.size() != 1 || !fields_.empty()) return std::nullopt;
  const wire::Piece& piece = delivery_.pieces.front();
  const auto& [place, strides] = piece.planes.at(0);
  // PyTorch has no negative strides.
  if (!piece.on_gpu || call_->connection()->gpu_of(place) != form_.gpus.front() ||
      span_of(piece, 0).first < 0 ||
      !follows_order(piece.shape, strides, form_.layout.order(piece.shape.size()))) {
    return std::nullopt;
  }
  fence_ = std::make_unique<device::Fence>(context);
  kernels::Source array = source_on_gpu(piece, context);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    array.strides[axis] = std::abs(strides[axis]);  // Those of the axes with one element.
  }
  return array;
}

kernels::Source GetOperation::source(const wire::Piece& piece, std::size_t index) const {
  const auto& [place, strides] = piece.planes.at(index);
  if (delivery_.data) return {reinterpret_cast<const std::byte*>(delivery_.data->data()), strides};
  if (batch_) return {batch_->data() + place.offset, strides};
  if (!downloads_.empty()) return {downloads_[place.segment].data(), strides};
  const auto [first, last] = span_of(piece, index);
  return {call_->connection()->map(place, first, last, false), strides};
}

kernels::Source GetOperation::source_on_gpu(const wire::Piece& piece,
                                            const device::Context& context) const {
  const auto& [place, strides] = piece.planes.at(0);
  const auto [first, last] = span_of(piece, 0);
  return {call_->connection()->map_on_gpu(place, first, last, false, context), strides};
}

void GetOperation::try_other_gpus(const device::Context& context) const {
  for (const auto segment : delivery_.other_gpus) call_->connection()->try_peer(segment, context);
}

std::pair<std::int64_t, std::int64_t> GetOperation::span_of(const wire::Piece& piece,
                                                            std::size_t index) const {
  const Dims& strides = piece.planes[index].strides;
  std::int64_t first = 0;
  std::int64_t last = plane_element_bytes(piece, index);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    (strides[axis] < 0 ? first : last) += (piece.shape[axis] - 1) * strides[axis];
  }
  if (product(piece.shape) == 0) first = last = 0;
  return {first, last};
}

device::InSegment GetOperation::pinned(const wire::Place& place) const {
  const bool in_pool = !delivery_.data && !batch_ && downloads_.empty();
  return in_pool ? call_->connection()->pinned(place) : device::InSegment{};
}

}  // namespace hetstage::client
