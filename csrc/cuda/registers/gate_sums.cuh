// Forward's product, for 8 units of 8 sequences: from fragments, through shared memory, to cells.
#pragma once

#include "block.cuh"

namespace aalstm::cuda {

// One warp's part of the sum. In shared memory the parts are (parts, packs of gates, cells).
template <Precision P, int Gates>
class GateSums {
 public:
  static constexpr int kPacks = (Gates + 3) / 4;
  using Sums = Pack<float>;

  // A cell's place there: swizzled, so that neither an mma's lanes nor the cells' threads meet in a
  // bank.
  static AALSTM_DEVICE int place(int sequence, int unit, int units) {
    return sequence * units + (unit ^ (sequence & 6));
  }

  // A chunk's `Gates` fragments, times this lane's piece of h.
  AALSTM_DEVICE void add(const uint4* w, const uint4& h) {
    AALSTM_UNROLL
    for (int pair = 0; pair < Gates / 2; ++pair) mma<P>(sums_[pair], w[2 * pair], h.x, h.y);
    if constexpr (Gates % 2) {
      mma<P>(sums_[3], w[Gates - 1], h.x, h.y);
      mma<P>(sums_[4], w[Gates - 1], h.z, h.w);
    }
    AALSTM_UNROLL
    for (int pair = 0; pair < Gates / 2; ++pair) mma<P>(sums_[pair], w[2 * pair + 1], h.z, h.w);
  }

  // `first` is the tile's first cell in the warp's part.
  AALSTM_DEVICE void store(Sums* first, const Lane& lane, int units, int cells) const {
    AALSTM_UNROLL
    for (int j = 0; j < 2; ++j) {
      Sums* const to = first + place(2 * lane.pair + j, lane.row, units);
      to[0] = {{sums_[0][j], sums_[0][2 + j], sums_[1][j], sums_[1][2 + j]}};
      if constexpr (Gates % 2)
        to[cells] = {{sums_[2][j], sums_[2][2 + j], sums_[3][j], sums_[4][2 + j]}};
    }
  }

  // `own` is a cell's place in the first part.
  template <int Parts>
  static AALSTM_DEVICE void add_up(const Sums* own, int cells, float (&from_h)[Gates]) {
    float sums[4 * kPacks] = {};
    AALSTM_UNROLL
    for (int part = 0; part < Parts; ++part) {
      AALSTM_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        const Sums terms = own[(part * kPacks + pack) * cells];
        AALSTM_UNROLL
        for (int i = 0; i < 4; ++i)
          sums[4 * pack + i] = part ? sums[4 * pack + i] + terms.at[i] : terms.at[i];
      }
    }
    if constexpr (Gates % 2) sums[Gates - 1] += sums[Gates];
    AALSTM_UNROLL
    for (int g = 0; g < Gates; ++g) from_h[g] = sums[g];
  }

 private:
  // One for each pair of gates. The seventh gate has two: see RegisterOrder::forward. Its upper
  // rows count against the first half of a piece, and its lower rows against the second.
  float sums_[5][4] = {};
};

}  // namespace aalstm::cuda
