// Working in staging memory: reservations, views and reads.

#include <deque>

#include "capi/stage.hpp"

using namespace hetstage;
using namespace hetstage::capi;

struct hetstage_lease {
  Subject subject;
  std::optional<ExportedArray> array;

  std::optional<Reservation> reservation;
  bool open = false;  ///< Reserved, and not committed yet.

  std::optional<Query> query;
  std::optional<GetOperation> operation;
  std::optional<ScratchBuffer> copy;  ///< For a view that no single block holds in its layout.
  std::optional<device::Buffer> gpu_copy;
  bool in_pieces = false;
  std::deque<ExportedArray> pieces;
};

namespace {

using Gpu = std::optional<device::Context>;

/// Waits for a box, and checks it. The lease has no array yet.
std::unique_ptr<hetstage_lease> lease_box(Subject& subject, hetstage_stage* stage, const char* name,
                                          Step step, const hetstage_array& like,
                                          const hetstage_selection* what, double timeout,
                                          std::optional<std::int64_t> block = {},
                                          const Gpu& gpu = {}) {
  StageState& state = *state_of(stage);
  set_subject(subject, name, step);
  const auto wait = wait_for(timeout);
  if (like.next) refuse(BadArgument::value, "a lease has one array. Take one for each field.");
  const Dtype* wanted = like.dtype ? &dtype_of(like.dtype) : nullptr;
  auto lease = std::make_unique<hetstage_lease>();
  wire::Form form{.layout = parse_layout(like.layout),
                  .field = like.field ? std::string(check_field_name(like.field)) : ""};
  if (gpu) client::ask_for_gpu(form, *gpu);
  const Query& query = lease->query.emplace(what, nullptr, std::move(form));
  subject.set_box(query.box_text());
  lease->subject = subject.detached();
  wire::Get get;
  query.describe(get, subject, state.wait_mode(wait));
  get.view = true;
  auto& operation =
      lease->operation.emplace(block ? state.client.get_block(std::move(get), {*block}, wait)
                                     : state.client.get(std::move(get), wait));
  operation.await(wait);
  query.check_bounds(operation.delivery());
  if (wanted) check_dtype(*wanted, query.dtype(operation.delivery()));
  return lease;
}

/// Gives a lease of a box its array.
void make_view(hetstage_lease& lease, const hetstage_array& like, const Gpu& gpu = {}) {
  GetOperation& operation = *lease.operation;
  const Dims shape = operation.delivery().shape;
  const Dtype& dtype = lease.query->dtype(operation.delivery());
  const Dims order = parse_layout(like.layout).order(shape.size());
  std::optional<kernels::Source> in_place;
  if (gpu) {
    in_place = operation.in_place_on_gpu(*gpu);
  } else if (const auto planes = operation.in_place()) {
    in_place = planes->front();
  }
  if (in_place && follows_order(shape, in_place->strides, order)) {
    lease.array.emplace(dtype, shape, *in_place);
  } else {
    const auto size_bytes = product(shape) * dtype.size_bytes();
    const kernels::Target copy{gpu ? lease.gpu_copy.emplace(*gpu, size_bytes).data()
                                   : lease.copy.emplace(size_bytes).data(),
                               dense_strides(shape, order, dtype.size_bytes())};
    const auto transfer =
        gpu ? std::make_unique<device::Transfer>(*gpu, device::Access{}) : nullptr;
    operation.copy_to({&copy, 1}, transfer.get());
    lease.operation.reset();
    lease.array.emplace(dtype, shape, kernels::Source{copy.data, copy.strides});
  }
}

const hetstage_lease& in_pieces(const hetstage_lease* lease) {
  if (given(lease, "the lease")->in_pieces) return *lease;
  refuse(BadArgument::value, "the lease is not of hetstage_read. Use hetstage_lease_array.");
}

Gpu gpu_numbered(std::optional<int> number) {
  return number ? Gpu(device::primary_context(*number)) : std::nullopt;
}

hetstage_status reserve(hetstage_stage* stage, const char* name, Step step,
                        const hetstage_array* like, const hetstage_placement* where,
                        std::optional<int> device, double timeout, hetstage_lease** lease) {
  return guarded("reserve", [&](Subject& subject) {
    result(lease, "lease") = nullptr;
    StageState& state = *state_of(stage);
    set_subject(subject, name, step);
    const auto wait = wait_for(timeout);
    const Array block = check_array(like, Access::none);
    if (!block.fields.empty()) {
      refuse(BadArgument::value, "a reserved block has whole records. Leave out `field`.");
    }
    wire::Put put;
    describe_put(put, subject, block, where, state.wait_mode(wait));
    subject.set_box(box_text(put));
    auto made = std::make_unique<hetstage_lease>();
    made->subject = subject.detached();
    const auto& [data, strides] =
        made->reservation.emplace(state.client.reserve(std::move(put), wait, gpu_numbered(device)))
            .target();
    made->array.emplace(*block.whole.dtype, block.shape, kernels::Source{data, strides});
    made->open = true;
    *lease = made.release();
  });
}

hetstage_status commit(hetstage_lease* lease, bool protect) {
  return guarded("commit", [&](Subject& subject) {
    subject = given(lease, "the lease")->subject;
    subject.call = "commit";
    if (!std::exchange(lease->open, false)) {
      refuse(BadArgument::value, "only a reserved block can be committed, and only once.");
    }
    lease->reservation->commit(protect, {});
  });
}

hetstage_status view(hetstage_stage* stage, const char* name, Step step,
                     const hetstage_array* given_like, const hetstage_selection* what,
                     std::optional<int> device, double timeout, hetstage_lease** lease) {
  return guarded("view", [&](Subject& subject) {
    result(lease, "lease") = nullptr;
    const auto& like = versioned(given_like, "like");
    const Gpu gpu = gpu_numbered(device);
    auto made = lease_box(subject, stage, name, step, like, what, timeout, std::nullopt, gpu);
    make_view(*made, like, gpu);
    *lease = made.release();
  });
}

}  // namespace

hetstage_status hetstage_reserve(hetstage_stage* stage, const char* name, int64_t step,
                                 const hetstage_array* like, const hetstage_placement* where,
                                 double timeout, hetstage_lease** lease) {
  return reserve(stage, name, step, like, where, std::nullopt, timeout, lease);
}

hetstage_status hetstage_reserve_device(hetstage_stage* stage, const char* name, int64_t step,
                                        const hetstage_array* like, const hetstage_placement* where,
                                        int32_t device, double timeout, hetstage_lease** lease) {
  return reserve(stage, name, step, like, where, device, timeout, lease);
}

hetstage_status hetstage_commit(hetstage_lease* lease) { return commit(lease, true); }

hetstage_status hetstage_commit_and_free(hetstage_lease* lease) {
  const hetstage_status status = commit(lease, false);
  hetstage_lease_free(lease);
  return status;
}

hetstage_status hetstage_view(hetstage_stage* stage, const char* name, int64_t step,
                              const hetstage_array* like, const hetstage_selection* what,
                              double timeout, hetstage_lease** lease) {
  return view(stage, name, step, like, what, std::nullopt, timeout, lease);
}

hetstage_status hetstage_view_device(hetstage_stage* stage, const char* name, int64_t step,
                                     const hetstage_array* like, const hetstage_selection* what,
                                     int32_t device, double timeout, hetstage_lease** lease) {
  return view(stage, name, step, like, what, device, timeout, lease);
}

hetstage_status hetstage_view_block(hetstage_stage* stage, const char* name, int64_t step,
                                    int64_t position, const hetstage_array* given_like,
                                    const hetstage_selection* what, double timeout,
                                    hetstage_lease** lease) {
  return guarded("view_block", [&](Subject& subject) {
    result(lease, "lease") = nullptr;
    const auto& like = versioned(given_like, "like");
    auto made = lease_box(subject, stage, name, step, like, what, timeout,
                          check_count(position, "position"));
    make_view(*made, like);
    *lease = made.release();
  });
}

hetstage_status hetstage_read(hetstage_stage* stage, const char* name, int64_t step,
                              const hetstage_array* like, const hetstage_selection* what,
                              double timeout, hetstage_lease** lease) {
  return guarded("read", [&](Subject& subject) {
    result(lease, "lease") = nullptr;
    auto made = lease_box(subject, stage, name, step, versioned(like, "like"), what, timeout);
    const wire::GetReply& delivery = made->operation->delivery();
    const Dtype& dtype = made->query->dtype(delivery);
    const auto field = made->query->form().fields_of(delivery.type);
    for (const wire::Piece& piece : delivery.pieces) {
      auto elements = made->operation->source(piece, 0);
      if (!field.empty() && !piece.split) elements.data += field.front().offset_bytes;
      made->pieces.emplace_back(dtype, piece.shape, elements);
    }
    made->array.emplace(dtype, delivery.shape);
    made->in_pieces = true;
    *lease = made.release();
  });
}

const hetstage_array* hetstage_lease_array(const hetstage_lease* lease) {
  return lease ? lease->array->described() : nullptr;
}

hetstage_status hetstage_lease_piece(const hetstage_lease* lease, int64_t index,
                                     const hetstage_array** piece, const int64_t** position) {
  return guarded("lease_piece", [&](Subject&) {
    result(piece, "piece") = nullptr;
    result(position, "position") = nullptr;
    if (check_count(index, "index") >= std::ssize(in_pieces(lease).pieces)) return HETSTAGE_END;
    *piece = lease->pieces[index].described();
    *position = lease->operation->delivery().pieces[index].at.begin();
    return HETSTAGE_OK;
  });
}

hetstage_status hetstage_lease_copy(const hetstage_lease* lease, const hetstage_array* out) {
  return guarded("lease_copy", [&](Subject& subject) {
    subject = in_pieces(lease).subject;
    lease->query->fill(check_array(out, Access::write), *lease->operation);
  });
}

void hetstage_lease_free(hetstage_lease* lease) {
  const std::unique_ptr<hetstage_lease> owned(lease);
  try {
    if (lease && lease->open) lease->reservation->abandon();
  } catch (const std::exception&) {  // The server takes the block back when the lease goes.
  }
}
