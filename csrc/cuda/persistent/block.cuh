// What the forward and backward persistent kernels share: a block's place, and its weights.
#pragma once

#include "../cell/place.cuh"
#include "plan.h"

namespace aalstm::cuda {

// Row `unit` of a gate's (H, H) block of weight_hh or weight_ha; null where there is none.
template <Precision P>
AALSTM_DEVICE const Stored<P>* recurrent_row(const Call& call, int direction, int gate, int unit) {
  const Index hidden = call.shape.hidden;
  if (!call.shape.cell.takes_h(gate) || unit >= hidden) return nullptr;
  const Weights<const void>& weights = call.in.weights[direction];
  return static_cast<const Stored<P>*>(gate < kOwnGates ? weights.weight_hh : weights.weight_ha) +
         (call.shape.cell.place_of(gate) % kOwnGates * hidden + unit) * hidden;
}

struct PersistentBlock {
  const Index group;
  const int slice;
  // Sequences run fastest, as they do in a tile's result. From the last thread down, so that warp
  // 0, which polls the grid barrier, is the last to have cells' traffic to see to.
  const int cell = kThreads - 1 - threadIdx.x, row = cell % kTile, local_unit = cell / kTile;
  const bool has_cell;  // 16 * units threads do; the others only multiply and copy
  const Place place;

  AALSTM_DEVICE PersistentBlock(const Call& call, const PersistentPlan& plan, Index first_group)
      : group(first_group + blockIdx.x / plan.slices),
        slice(blockIdx.x % plan.slices),
        has_cell(local_unit < plan.units),
        place(call, group & (call.shape.directions - 1),
              (group >> (call.shape.directions - 1)) * kTile + row, slice * plan.units + local_unit,
              has_cell) {}

  // The whole block copies its slice of weight_hh and weight_ha into a (columns, depth) matrix of
  // operands, with zeros wherever there is no such gate or unit.
  template <Precision P>
  AALSTM_DEVICE void copy_weights(Stored<P>* to, const Call& call,
                                  const PersistentPlan& plan) const {
    constexpr int kInFlight = 10;  // loads that share one trip to memory: a whole row at H = 300
    for (int column = threadIdx.x / kWarpSize; column < plan.columns; column += kWarps) {
      const Stored<P>* const from = recurrent_row<P>(call, place.direction, column / plan.units,
                                                     slice * plan.units + column % plan.units);
      for (int k = threadIdx.x % kWarpSize; k < plan.depth; k += kInFlight * kWarpSize) {
        Stored<P> values[kInFlight] = {};
        AALSTM_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (const int at = k + i * kWarpSize; from && at < call.shape.hidden)
            values[i] = from[at];
        }
        AALSTM_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (const int at = k + i * kWarpSize; at < plan.depth) {
            to[column * plan.weight_pitch + at] = to_operand<P>(static_cast<Real<P>>(values[i]));
          }
        }
      }
    }
  }
};

}  // namespace aalstm::cuda
