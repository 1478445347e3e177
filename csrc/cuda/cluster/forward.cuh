// The forward recurrence in a cluster. Each block multiplies all of h by its own units' weights,
// and sends its part of the next h to every block.
#pragma once

#include "../cell/forward.cuh"
#include "../registers/words.cuh"
#include "block.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
AALSTM_DEVICE void run_cluster(const ForwardArguments& call, int slices,
                               const ClusterBuffers& buffers) {
  using Block = ClusterBlock<L, Pass::kForward>;
  using Sizes = ClusterLayout;
  constexpr int kGates = Block::kGates;
  const Block block(call, slices, buffers);
  // h0 stands in for a round before the first. These are the packs that this thread has zeroed.
  for (int i = threadIdx.x; i < Block::kInboxPacks && call.in.h0; i += Sizes::kThreads) {
    *block.in(-1, block.inbox + i) = WordsOfH<P, Extended>::initial_piece(
        call, block.direction(call), block.sequence_of(call, buffers, block.lane.row),
        i / kWarpSize * 4 + block.lane.pair);
  }
  const Place place = block.place(call, buffers);
  ForwardCell<P, Cell, Extended> cell(call, place);
  cell.begin();
  cell.fetch(0);
  block.begin();

  Stored<P>* const own_h = ptx::pinned_shared(reinterpret_cast<Stored<P>*>(block.own) +
                                              block.member * Sizes::kUnits + block.local_unit);
  const bool is_upper = block.member % 2;
  AALSTM_DO_NOT_UNROLL
  for (int step = 0; step < block.steps; ++step) {
    float affine[Block::kTiles * 4] = {};
    AALSTM_UNROLL
    for (int g = 0; g < kGates; ++g) affine[g] = cell.known_term(g);
    cell.fetch(step + 1);
    cell.prefetch(step + Block::kPrefetchSteps, place.unit % kOwnGates);
    if (step > 0) block.receive(step - 1);

    float sums[Block::kTiles][4];
    block.template multiply<P>(step - 1, sums);
    // Lanes 16 apart each have alternate gates of the same two cells, and swap for one whole cell.
    AALSTM_UNROLL
    for (int g = 0; g < kGates; g += 2) {
      const float first = sums[g / 4][g % 4], second = sums[g / 4][g % 4 + 1];
      const float other = __shfl_xor_sync(~0u, is_upper ? first : second, 16);
      affine[g] += is_upper ? other : first;
      affine[g + 1] += is_upper ? second : other;
    }
    if (place.live(step)) cell.activate(step, affine);

    *block.in(step, own_h) = to_operand<P>(place.live(step) ? cell.operand() : 0);
    __syncthreads();  // the block's h is whole
    if (step + 1 < block.steps) {
      const uint4 pack = block.operand(step, Block::kSlices);  // which follows the inbox
      AALSTM_UNROLL
      for (int first = 0; first < Block::kSlices; first += Sizes::kWarps)
        block.send(step, first + block.warp, pack);
    }
    cell.record(step);
  }
  cell.finish();
  block.end();
}

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(ClusterLayout::kThreads, kClusterLayout<L>.blocks(Extended))
    cluster_forward([[maybe_unused]] const __grid_constant__ ForwardArguments call,
                    [[maybe_unused]] int slices,
                    [[maybe_unused]] const __grid_constant__ ClusterBuffers buffers) {
#if AALSTM_HAS_SM_90
  run_cluster<P, Cell, Extended, L>(call, slices, buffers);
#else
  __trap();
#endif
}

}  // namespace aalstm::cuda
