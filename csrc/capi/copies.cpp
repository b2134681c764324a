#include "capi/copies.hpp"

#include "capi/arguments.hpp"

namespace hetstage::capi {

std::shared_ptr<const device::Transfer> transfer_for(const hetstage_array& array) {
  const auto context = device::context_of(array.data);
  for (const auto* next = array.next; next; next = next->next) {
    if (device::context_of(next->data) == context) continue;
    refuse(HETSTAGE_ERR_ARGUMENT, "the fields are not all on the host, or all on one device.");
  }
  if (!context) return nullptr;
  device::Access access;
  for (const auto* next = &array; next; next = next->next) access.streams.push_back(next->stream);
  if (std::ranges::count(access.streams, nullptr) > 0) access.streams.clear();
  if (array.kernel) {
    access.kernel = [run = array.kernel,
                     given = array.kernel_context](const kernels::SimpleCopy& copy) {
      const hetstage_copy described{HETSTAGE_ABI,
                                    static_cast<std::int32_t>(copy.shape.size()),
                                    copy.to.data,
                                    copy.from.data,
                                    copy.shape.begin(),
                                    copy.to.strides.begin(),
                                    copy.from.strides.begin(),
                                    copy.element_bytes};
      if (const char* cause = run(&described, given)) {
        throw Error(ErrorCode::invalid, std::string("the array's kernel failed: ") + cause);
      }
    };
  }
  return std::make_shared<device::Transfer>(*context, std::move(access));
}

client::BlockSource contents_of(const Array& array, const wire::ElementType& type) {
  const auto source = [](const Plane& plane) {
    return kernels::Source{plane.elements.data, plane.elements.strides};
  };
  if (!array.has_fields()) {
    const kernels::Source whole = source(array.planes.front());
    if (!array.transfer) return whole;
    return client::DeviceSource{array.transfer, {{0, std::size_t(type.size_bytes), whole}}};
  }
  std::vector<kernels::Field<kernels::Source>> fields;
  for (const Plane& plane : array.planes) {
    const wire::FieldSpan& member = *type.member(plane.field);
    fields.push_back(
        {std::size_t(member.offset_bytes), std::size_t(member.size_bytes), source(plane)});
  }
  if (array.transfer) return client::DeviceSource{array.transfer, std::move(fields)};
  return fields;
}

wire::Form form_for(const Array& out) {
  wire::Form form{.soa = out.planes.size() > 1, .as_stored = out.transfer != nullptr};
  if (!form.soa) form.field = out.planes.front().field;
  // A name suits any number of axes, so a wrong rank is reported as that, not as a wrong layout.
  if (out.order == c_order(out.order.size())) return form;
  form.layout.fortran = out.order == f_order(out.order.size());
  if (!form.layout.fortran) form.layout.axes = out.order;
  return form;
}

}  // namespace hetstage::capi
