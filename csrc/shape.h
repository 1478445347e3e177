// The sizes of one layer's call, and the index arithmetic that every kernel shares.
#pragma once

#include <cstdint>

#include "cell.h"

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
  bool has_aspect;

  AALSTM_INLINE Index tokens() const { return steps * batch; }
  AALSTM_INLINE Index state_size() const { return directions * batch * hidden; }

  // The reserve, which forward fills for backward, is (D, tokens, slots, reserve_width) in size.
  // Which tokens it has, in what order, and whether a slot is for h, is each backend's own.
  // Backward never reads y, which its owner may have edited by then.
  AALSTM_INLINE Index reserve_width() const { return (hidden + 15) & ~15; }
};

// The position that a direction reads at its `step`. The reverse direction starts at the sequence's
// own end, so in both directions a sequence is live for exactly the steps [0, length).
AALSTM_INLINE constexpr Index position(Index direction, Index step, Index length) {
  return direction == 0 ? step : length - 1 - step;
}

}  // namespace aalstm
