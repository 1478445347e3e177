// How the one-block kernels fill an mma, and the order of the weights that this needs.
//
// A warp has 8 units of 4 sequences, and an mma 16 rows by 8 columns. So each sequence takes two
// columns, one for each half of a chunk, and the 16 rows are filled in one of two ways. Either way,
// lane i ends with the whole sum for unit i / 4 of sequence i % 4, which is its own cell.
#pragma once

#include "../platform/warp.cuh"
#include "../products/pack_weights.cuh"
#include "plan.h"

namespace aalstm::cuda {

// One sum. Rows 0 to 7 count against the even columns, and rows 8 to 15 against the odd ones.
template <Precision P>
class SplitProduct {
 public:
  AALSTM_DEVICE SplitProduct(float start = 0) : sums_{start, 0, 0, 0} {}

  AALSTM_DEVICE void add(const uint4& weights, const uint2& words) {
    mma<P>(sums_, weights, words.x, words.y);
  }

  AALSTM_DEVICE float sum() const { return sums_[0] + sums_[3]; }

 private:
  float sums_[4];
};

// The sums of two gates, in half as many registers. Rows 0 to 7 are the first gate's, and only the
// even columns count, so each half of a chunk takes an mma.
template <Precision P>
class PairedProduct {
 public:
  PairedProduct() = default;
  AALSTM_DEVICE PairedProduct(float first, float second) : sums_{first, 0, second, 0} {}

  AALSTM_DEVICE void add(const uint4& weights, const uint2& words) {
    mma<P>(sums_, weights, words.x, words.y);
  }

  AALSTM_DEVICE float sum(int gate) const { return sums_[gate % 2 * 2]; }

 private:
  float sums_[4];
};

// See PackWeights. Fragments are (chunks, gates). Forward pairs all but the seventh gate, and
// backward, whose rows are units of h, has one split sum over all the gates.
template <Precision P>
struct OneBlockOrder {
  Pass pass;

  AALSTM_DEVICE Fragment operator()(int gates, int /*slice*/, const Lane& lane, int index) const {
    constexpr int kPerLane = 2 * kPerWord<P>, kHalf = 4 * kPerLane;
    const int gate = index % gates, own = lane.warp * OneBlockLayout::kWarpUnits + lane.row;
    const int term = index / gates * 2 * kHalf + lane.pair * kPerLane;
    if (pass == Pass::kBackward) return {{gate, term, own}, {0, kHalf, 0}, {0, 1, 0}};
    if (gate == gates / 2 * 2) return {{gate, own, term}, {0, 0, kHalf}, {0, 0, 1}};
    return {{gate / 2 * 2, own, term + gate % 2 * kHalf}, {1, 0, 0}, {0, 0, 1}};
  }
};

}  // namespace aalstm::cuda
