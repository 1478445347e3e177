// The order in which the cluster kernels hold the recurrent weights.
#pragma once

#include "../products/pack_weights.cuh"
#include "plan.h"

namespace aalstm::cuda {

// See PackWeights. Fragments are (tiles, chunks, halves). A sum may take its terms in any order, so
// a lane's two fragments of a chunk are for 8 neighbouring terms, which it loads as one pack.
struct ClusterOrder {
  int chunks;
  Pass pass;

  AALSTM_DEVICE Fragment operator()(int, int slice, const Lane& lane, int index) const {
    using L = ClusterLayout;
    const int tile = index / 2 / chunks, chunk = index / 2 % chunks;
    const int first_unit = slice * L::kUnits, term = lane.pair * 8 + index % 2 * 4;
    if (pass == Pass::kForward) {  // a tile's rows are (gates, the warp's units)
      const int unit = first_unit + lane.warp * L::kWarpUnits + lane.row % L::kWarpUnits;
      return {{tile * 4 + lane.row / L::kWarpUnits, unit, chunk * L::kUnits + term},
              {2, 0, 0},
              {0, 0, 1}};
    }
    // Rows r and r + 8 are neighbouring units of h. The terms are (units, an LSTM's gates), so that
    // a cell publishes those four in one store, and then (the aspect's gates, units).
    const int column = (tile * L::kWarps + lane.warp) * 16 + lane.row * 2;
    if (chunk < kOwnGates)
      return {{0, first_unit + (chunk * 32 + term) / kOwnGates, column}, {0, 0, 1}, {1, 0, 0}};
    return {{chunk, first_unit + term, column}, {0, 0, 1}, {0, 1, 0}};
  }
};

}  // namespace aalstm::cuda
