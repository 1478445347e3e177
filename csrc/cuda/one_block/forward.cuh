// The forward recurrence in one block.
#pragma once

#include "../cell/forward.cuh"
#include "block.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int Units>
AALSTM_DEVICE void run_one_block(const ForwardArguments& call, const uint4* packed_weights) {
  constexpr int kPaired = Cell::kGates / 2 * 2;
  OneBlock<P, Cell::kGates, Units, Pass::kForward> block(call, packed_weights);
  ForwardCell<P, Cell, Extended> cell(call, block.place);
  cell.begin();
  cell.fetch(0);
  AALSTM_DO_NOT_UNROLL
  for (int step = 0; step < block.steps; ++step) {
    block.publish(cell.operand());
    block.exchange();

    PairedProduct<P> pairs[Cell::kGates / 2];
    SplitProduct<P> seventh(cell.known_term(Cell::kGates - 1));
    AALSTM_UNROLL
    for (int i = 0; i < Cell::kGates / 2; ++i)
      pairs[i] = {cell.known_term(2 * i), cell.known_term(2 * i + 1)};
    AALSTM_UNROLL
    for (int chunk = 0; chunk < block.kChunks; ++chunk) {
      const uint2 halves[] = {block.published(chunk), block.second_half(chunk)};
      AALSTM_UNROLL
      for (int half = 0; half < 2; ++half) {
        AALSTM_UNROLL
        for (int i = Cell::kGates / 2 - 1; i >= 0; --i)  // the cell needs the aspect's gates first
          pairs[i].add(block.weights(chunk, 2 * i + half), halves[half]);
      }
      if constexpr (kPaired < Cell::kGates) seventh.add(block.weights(chunk, kPaired), halves[0]);
    }
    // While the tensor cores work. The next step's inputs have all of this one to arrive in.
    cell.fetch(step + 1);
    cell.record(step - 1);
    cell.prefetch(step + block.kPrefetchSteps, block.place.unit % kOwnGates);

    float affine[Cell::kGates];
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g)
      affine[g] = g == kPaired ? seventh.sum() : pairs[g % kPaired / 2].sum(g);
    if (block.place.live(step)) cell.activate(step, affine);
  }
  cell.record(block.steps - 1);

  // Found again, so that what only `finish` needs of it holds no register through the steps.
  const Place place = block.find_place(call);
  ForwardCell<P, Cell, Extended> last(call, place);
  last.state = cell.state;
  last.finish();
}

template <Precision P, class Cell, bool Extended, int Units>
__global__ void __launch_bounds__(OneBlockLayout{Units}.threads(), 1)
    one_block_forward([[maybe_unused]] const __grid_constant__ ForwardArguments call,
                      [[maybe_unused]] const uint4* packed_weights) {
  if constexpr (kCompiled<P>) {
    run_one_block<P, Cell, Extended, Units>(call, packed_weights);
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
