// The backward recurrence in a cluster. Each block multiplies its own units' weights by their dz,
// which gives one term of every unit's dh, and sends each term to the unit's owner in float32.
#pragma once

#include "../cell/backward.cuh"
#include "block.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
AALSTM_DEVICE void run_cluster(const BackwardArguments& call, int slices,
                               const ClusterBuffers& buffers) {
  using Block = ClusterBlock<L, Pass::kBackward>;
  using Sizes = ClusterLayout;
  constexpr int kGates = Block::kGates;
  const Block block(call, slices, buffers);
  const Place place = block.place(call, buffers);
  BackwardCell<P, Cell, Extended> cell(call, place);
  cell.begin();
  float squashed_c = 0;
  if (const int last = block.steps - 1; place.live(last))
    cell.load(last), cell.unpack(), squashed_c = cell.squashed_c();
  block.begin();

  // Where this cell's dz goes; see ClusterOrder. And its place in a message, whose packs each have
  // 2 units of 2 sequences.
  // With the extras, the largest layout has no registers to pin them in.
  const auto pinned = [](auto* at) { return Extended ? at : ptx::pinned_shared(at); };
  const int unit = block.local_unit, member = block.member;
  uint2* const lstm_dz = pinned(reinterpret_cast<uint2*>(block.own) +
                                (unit / 8 * Sizes::kSequences + member) * 8 + unit % 8);
  Stored<P>* const aspect_dz =
      pinned(reinterpret_cast<Stored<P>*>(block.own) + member * Sizes::kUnits + unit);
  const float* const first_terms =
      pinned(reinterpret_cast<float*>(block.inbox) + (unit / 2 * 4 + member / 2) * 4 +
             unit % 2 * 2 + member % 2);

  AALSTM_DO_NOT_UNROLL
  for (int round = 0, step = block.steps - 1; step >= 0; ++round, --step) {
    if (place.live(step)) cell.differentiate(step, squashed_c);
    *block.in(round, lstm_dz) = {pair_of<P>(cell.dz[0], cell.dz[1]),
                                 pair_of<P>(cell.dz[2], cell.dz[3])};
    AALSTM_UNROLL
    for (int g = kOwnGates; g < kGates; ++g)
      block.in(round, aspect_dz)[g * Sizes::kThreads] = to_operand<P>(cell.dz[g]);
    if (place.live(step - 1)) cell.load(step - 1);
    __syncthreads();  // the block's dz is whole

    float sums[Block::kTiles][4];
    block.template multiply<P>(round, sums);
    AALSTM_UNROLL
    for (int tile = 0; tile < Block::kTiles; ++tile) {  // two warps' tiles make up a slice
      const auto bits = [&](int i) { return __float_as_uint(sums[tile][i]); };
      block.send(round, tile * Sizes::kWarps / 2 + block.warp / 2,
                 {bits(0), bits(1), bits(2), bits(3)});
    }

    // All that does not wait for dh, while its terms travel.
    cell.record(step);
    cell.prefetch(step - Block::kPrefetchSteps);
    if (place.live(step - 1)) cell.unpack(), squashed_c = cell.squashed_c();
    block.receive(round);
    const float* const terms = block.in(round, first_terms);
    float halves[2] = {terms[0], terms[Sizes::kThreads]};
    AALSTM_UNROLL
    for (int from = 2; from < Block::kSlices; ++from)
      halves[from % 2] += terms[from * Sizes::kThreads];
    if (place.live(step)) cell.dh = cell.earlier_dh(halves[0] + halves[1]);
  }
  cell.finish();
  block.end();
}

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(ClusterLayout::kThreads, kClusterLayout<L>.blocks(Extended))
    cluster_backward([[maybe_unused]] const __grid_constant__ BackwardArguments call,
                     [[maybe_unused]] int slices,
                     [[maybe_unused]] const __grid_constant__ ClusterBuffers buffers) {
#if AALSTM_HAS_SM_90
  run_cluster<P, Cell, Extended, L>(call, slices, buffers);
#else
  __trap();
#endif
}

}  // namespace aalstm::cuda
