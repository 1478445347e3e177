// What the forward and backward register kernels share: a block's place and its buffers.
#pragma once

#include "../cell/place.cuh"
#include "../products/pack_weights.cuh"
#include "plan.h"

namespace aalstm::cuda {

// Steps by which a cell's inputs are brought from memory into L2.
constexpr int kPrefetchSteps = 4;

struct RegisterBuffers {
  uint4* weights;   // (D, slices, fragments, threads)
  uint4* exchange;  // (teams, 2, buffer_packs)
};

// A block has one tile of units. Among its cells, units run fastest.
template <int L>
struct RegisterBlock {
  static constexpr Layout kSizes = kLayout<L>;
  static_assert(kSizes.unit_tiles == 1 && kSizes.cells() <= kSizes.threads());
  static_assert(kWarpSize % kSizes.sequences() == 0 && kSizes.warps * 16 % kSizes.units() == 0);

  const int team = blockIdx.y, slice = blockIdx.x;
  const int local_sequence = threadIdx.x / kSide, unit = slice * kSide + threadIdx.x % kSide;

  // The same in all of a warp.
  static AALSTM_DEVICE bool has_cell() {
    constexpr unsigned kCells = kLayout<L>.cells();
    return threadIdx.x < kCells;
  }

  static AALSTM_DEVICE Index first_sequence(const Call& call, int group) {
    return Index{group >> (call.shape.directions - 1)} * (kSizes.sequence_tiles * kSide);
  }

  AALSTM_DEVICE Place place(const Call& call, int group) const {
    const int direction = group & (call.shape.directions - 1);
    return {call, direction, first_sequence(call, group) + local_sequence, unit, has_cell()};
  }

  // The group's longest length, which all of the team agree on.
  static AALSTM_DEVICE int steps(const Call& call, int group) {
    const Index sequence =
        first_sequence(call, group) + threadIdx.x % (kSizes.sequence_tiles * kSide);
    return warp_max(length_of(call.shape, call.lengths, sequence));
  }
};

}  // namespace aalstm::cuda
