// What a warp's lanes do together. The whole warp calls each of these.
#pragma once

#include "numbers.cuh"

namespace aalstm::cuda {

// A thread's coordinates in an mma; see ptx::mma.
struct Lane {
  int warp, row, pair;

  AALSTM_DEVICE explicit Lane(unsigned thread)
      : warp(thread / kWarpSize), row(thread % kWarpSize / 4), pair(thread % 4) {}
};

// As ptx::mma, which sm_75 does in two halves, and only in float16.
template <Precision P>
AALSTM_DEVICE void mma(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1) {
  if (AALSTM_RUNS_SM_80) {
    ptx::mma<P>(sums, a, b0, b1);
  } else {
    ptx::mma_of_8_halves(sums, a.x, a.y, b0);
    ptx::mma_of_8_halves(sums, a.z, a.w, b1);
  }
}

AALSTM_DEVICE int warp_max(int value) {
  if (AALSTM_RUNS_SM_80) {
    value = ptx::warp_max(value);
  } else {
    AALSTM_UNROLL
    for (int flip = 1; flip < kWarpSize; flip *= 2) {
      const int other = __shfl_xor_sync(~0u, value, flip);
      value = other > value ? other : value;
    }
  }
  return value;
}

// Among N neighbouring lanes, lane i gets the sum of their `values[i]`. Two lanes at a time swap
// half of what they have left, and each adds up the half that it keeps.
template <int N, class R>
AALSTM_DEVICE R transposed_sum(const R (&values)[N]) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    const bool keeps_upper = threadIdx.x & N / 2;
    R kept[N / 2];
    AALSTM_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const R lower = values[i], upper = values[N / 2 + i];
      kept[i] =
          (keeps_upper ? upper : lower) + __shfl_xor_sync(~0u, keeps_upper ? lower : upper, N / 2);
    }
    return transposed_sum(kept);
  }
}

}  // namespace aalstm::cuda
