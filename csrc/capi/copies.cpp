#include "capi/copies.hpp"

namespace hetstage::capi {

client::Contents contents_of(const Array& array, const wire::ElementType& type) {
  const auto source = [](const Plane& plane) {
    return kernels::Source{plane.elements.data, plane.elements.strides};
  };
  if (!array.has_fields()) return source(array.planes.front());
  std::vector<kernels::Field<kernels::Source>> fields;
  for (const Plane& plane : array.planes) {
    const wire::FieldSpan& member = *type.member(plane.field);
    fields.push_back(
        {std::size_t(member.offset_bytes), std::size_t(member.size_bytes), source(plane)});
  }
  return fields;
}

wire::Form form_for(const Array& out) {
  wire::Form form{.soa = out.planes.size() > 1};
  if (!form.soa) form.field = out.planes.front().field;
  // A name suits any number of axes, so a wrong rank is reported as that, not as a wrong layout.
  if (out.order == c_order(out.order.size())) return form;
  form.layout.fortran = out.order == f_order(out.order.size());
  if (!form.layout.fortran) form.layout.axes = out.order;
  return form;
}

void copy_out(const client::Reading& reading, const std::vector<kernels::Target>& targets,
              const Array&) {
  reading.copy_to(targets);
}

}  // namespace hetstage::capi
