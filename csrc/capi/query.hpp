#pragma once

// A reader's arguments as a request, and what the answer must then be.

#include "capi/arrays.hpp"
#include "client/data/get_result.hpp"

namespace hetstage::capi {

/// A hetstage_selection, checked. The server clips a box as NumPy does; here that is an error.
class Query {
 public:
  /// `out`, if not null, supplies what the selection leaves out.
  Query(const hetstage_selection* what, const Array* out, wire::Form form);

  /// Sets all of `get` but `view`. It may be recycled.
  void describe(wire::Get& get, const Subject& subject, wire::WaitMode wait_mode) const;
  /// For messages; empty for the whole array.
  std::string box_text() const;
  const wire::Form& form() const { return form_; }

  /// Throws BadArgument if the box was not inside the array.
  void check_bounds(const wire::GetReply& delivery) const;
  /// The dtype of what was asked for: the step's, or its one field's.
  const Dtype& dtype(const wire::GetReply& delivery) const;
  /// Throws BadArgument, having written nothing, if the array does not fit.
  void fill(const Array& out, const GetResult& answer) const;

 private:
  void select(Selection& selection) const;
  std::int64_t halo_before(std::size_t axis) const;
  Dims offset_in(const Dims& out_shape, const Dims& found) const;

  Dims start_;  ///< Empty for the whole array, of any rank.
  std::optional<Dims> count_;
  Dims every_;
  Dims halo_;
  std::uint32_t periodic_ = 0;
  wire::Form form_;
};

/// The form in which to ask for elements that are to go into the array.
wire::Form form_for(const Array& out);

void check_dtype(const Dtype& given, const Dtype& staged);

}  // namespace hetstage::capi
