// The backward recurrence in one block. Each warp multiplies all of dz by its own units' columns of
// the weights, so every thread ends a step with its own cell's dh.
#pragma once

#include "../cell/backward.cuh"
#include "block.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int Units>
AALSTM_DEVICE void run_one_block(const BackwardArguments& call, const uint4* packed_weights) {
  constexpr int kChains = 2;  // of mma's, each of which waits for the one before
  OneBlock<P, Cell::kGates, Units, Pass::kBackward> block(call, packed_weights);
  const Place& place = block.place;
  BackwardCell<P, Cell, Extended> cell(call, place);
  cell.begin();
  if (place.live(block.steps - 1)) cell.load(block.steps - 1);
  AALSTM_DO_NOT_UNROLL
  for (int step = block.steps - 1; step >= 0; --step) {
    if (place.live(step)) cell.unpack(), cell.differentiate(step);
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) block.publish(cell.dz[g], g);
    if (place.live(step - 1)) cell.load(step - 1);
    block.exchange();

    SplitProduct<P> chains[kChains];
    AALSTM_UNROLL
    for (int i = 0; i < block.kChunks * Cell::kGates; ++i) {
      const int chunk = i / Cell::kGates, g = i % Cell::kGates;
      chains[i % kChains].add(block.weights(chunk, g), block.published(chunk, g));
    }
    cell.record(step);  // while the tensor cores work
    cell.prefetch(step - block.kPrefetchSteps);

    float from_gates = chains[0].sum();
    AALSTM_UNROLL
    for (int i = 1; i < kChains; ++i) from_gates += chains[i].sum();
    if (place.live(step)) cell.dh = cell.earlier_dh(from_gates);
  }
  cell.finish();
}

template <Precision P, class Cell, bool Extended, int Units>
__global__ void __launch_bounds__(OneBlockLayout{Units}.threads(), 1)
    one_block_backward([[maybe_unused]] const __grid_constant__ BackwardArguments call,
                       [[maybe_unused]] const uint4* packed_weights) {
  if constexpr (kCompiled<P>) {
    run_one_block<P, Cell, Extended, Units>(call, packed_weights);
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
