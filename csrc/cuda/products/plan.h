// How the work around the recurrence is cut into launches.
#pragma once

#include <optional>

#include "../pass.h"

namespace aalstm::cuda {

// The most entries of Lengths::table that travel in the arguments of the jobs that read it.
constexpr int kMostCarried = 320;

struct ProductsPlan {
  // The host takes longer to queue a small pass than the card to run it, so launches count for more
  // than arithmetic. The aspect's products are then jobs of launches that happen anyway, and one
  // product gives the gradients of weight_hh, weight_ha and weight_ih, with a block to spare.
  bool is_small;
  bool uploads;  // the table of lengths takes launches of its own
  // The products have rows for live tokens alone, one sequence after another.
  bool compacts;
};

inline bool is_small(const Request& request) {
  // By their counts of loads and of multiply-adds, each limit is some microseconds of an H100.
  constexpr Index kMostSequences = 64, kMostAspectRows = 4096;
  constexpr Index kMostAspectTerms = 10'000'000, kMostSpareTerms = 1 << 29;
  const Shape& shape = request.shape;
  const Index aspect_rows = shape.has_aspect() ? kAspectGates * shape.hidden : 0;
  // Without an aspect nothing is spare, but the joint result is still copied out.
  const Index spare = kAspectGates * shape.hidden * request.input_size;
  return shape.batch <= kMostSequences && aspect_rows <= kMostAspectRows &&
         shape.batch * aspect_rows * shape.hidden <= kMostAspectTerms &&
         shape.tokens() <= kMostSpareTerms / spare;
}

// The last two arguments are as in PlanOptions.
inline ProductsPlan plan_products(const Request& request, std::optional<bool> pinned_small,
                                  bool must_upload) {
  const Lengths& lengths = request.lengths;
  const bool small = pinned_small.value_or(is_small(request));
  return {small, lengths.table && (must_upload || lengths.table_size > kMostCarried),
          request.is_packed() || (lengths.table && !small && !request.shares_inputs())};
}

}  // namespace aalstm::cuda
