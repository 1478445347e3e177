// The forward recurrence in one block.
#pragma once

#include "../cell/forward.cuh"
#include "block.cuh"

namespace aalstm::cuda {

template <Precision P, int Gates, bool Extended, int Units>
AALSTM_DEVICE void run_one_block(const ForwardArguments& call, const uint4* packed_weights) {
  OneBlock<P, Gates, Units, Pass::kForward> block(call, packed_weights);
  ForwardCell<P, Gates, Extended> cell(call, block.place);
  cell.begin();
  cell.fetch(0);
  AALSTM_DO_NOT_UNROLL
  for (int step = 0; step < block.steps; ++step) {
    block.publish(cell.operand());
    block.exchange();

    PairedProduct<P> pairs[Gates / 2];
    SplitProduct<P> seventh(cell.known_term(Gates - 1));
    AALSTM_UNROLL
    for (int i = 0; i < Gates / 2; ++i)
      pairs[i] = {cell.known_term(2 * i), cell.known_term(2 * i + 1)};
    AALSTM_UNROLL
    for (int chunk = 0; chunk < block.kChunks; ++chunk) {
      const uint2 halves[] = {block.published(chunk), block.second_half(chunk)};
      AALSTM_UNROLL
      for (int half = 0; half < 2; ++half) {
        AALSTM_UNROLL
        for (int i = Gates / 2 - 1; i >= 0; --i)  // the cell needs the aspect's gates first
          pairs[i].add(block.weights(chunk, 2 * i + half), halves[half]);
      }
      if constexpr (Gates > kLstmGates) seventh.add(block.weights(chunk, kAspectOutput), halves[0]);
    }
    // While the tensor cores work. The next step's inputs have all of this one to arrive in.
    cell.fetch(step + 1);
    cell.record(step - 1);
    cell.prefetch(step + block.kPrefetchSteps, block.place.unit % kLstmGates);

    float affine[Gates];
    AALSTM_UNROLL
    for (int g = 0; g < Gates; ++g)
      affine[g] = g == kAspectOutput ? seventh.sum() : pairs[g % kAspectOutput / 2].sum(g);
    if (block.place.live(step)) cell.activate(step, affine);
  }
  cell.record(block.steps - 1);

  // Found again, so that what only `finish` needs of it holds no register through the steps.
  const Place place = block.find_place(call);
  ForwardCell<P, Gates, Extended> last(call, place);
  last.state = cell.state;
  last.finish();
}

template <Precision P, int Gates, bool Extended, int Units>
__global__ void __launch_bounds__(OneBlockLayout{Units}.threads(), 1)
    one_block_forward([[maybe_unused]] const __grid_constant__ ForwardArguments call,
                      [[maybe_unused]] const uint4* packed_weights) {
  if constexpr (kCompiled<P>) {
    run_one_block<P, Gates, Extended, Units>(call, packed_weights);
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
