// The sizes of one layer's call, and the index arithmetic that every kernel shares.
#pragma once

#include <cstdint>

#include "cells/all.h"

namespace aalstm {

using Index = std::int64_t;

constexpr int kMaxDirections = 2;

AALSTM_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
AALSTM_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Shape {
  Index steps;       // T
  Index batch;       // B
  Index hidden;      // H
  Index directions;  // D
  CellLayout cell;

  AALSTM_INLINE bool has_aspect() const { return cell.has_aspect(); }
  // Of weight_ih and weight_hh.
  AALSTM_INLINE Index weight_rows() const { return cell.weight_gates * hidden; }
  AALSTM_INLINE Index tokens() const { return steps * batch; }
  AALSTM_INLINE Index state_size() const { return directions * batch * hidden; }

  // The reserve, which forward fills for backward, is (D, tokens, slots, reserve_width) in size.
  // Which tokens it has, in what order, and whether a slot is for h, is each backend's own.
  // Backward never reads y, which its owner may have edited by then.
  AALSTM_INLINE Index reserve_width() const { return (hidden + 15) & ~15; }
};

// Calls `use(first among the gates' rows, first in weight_hh, rows, rows of no weights after them)`
// for each run of the own gates that h enters.
template <class Use>
void for_each_run_with_h(const Shape& shape, Use use) {
  const Index hidden = shape.hidden, rows = shape.weight_rows(),
              gap = shape.cell.without_h * hidden;
  if (shape.cell.without_h == CellLayout::kNone) return use(0, 0, rows, 0);
  use(0, 0, gap, hidden), use(gap + hidden, gap, rows - gap, 0);
}

// The position that a direction reads at its `step`. The reverse direction starts at the sequence's
// own end, so in both directions a sequence is live for exactly the steps [0, length).
AALSTM_INLINE constexpr Index position(Index direction, Index step, Index length) {
  return direction == 0 ? step : length - 1 - step;
}

}  // namespace aalstm
