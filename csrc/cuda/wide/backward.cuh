// The backward recurrence for large batches.
//
// As in the register kernels, a block multiplies its rows of the weights by its own dz, and sends
// each term of dh to its unit's owner. Four lanes then share the adding up of four cells' terms, so
// dh needs no shared memory, and an item only one block barrier.
#pragma once

#include "../cell/backward.cuh"
#include "../registers/words.cuh"
#include "pipeline.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
class WideBackward {
  static constexpr Layout kSizes = kWideLayout<L>;
  static constexpr int kUnits = kSizes.units(), kWarps = kSizes.warps;
  static constexpr int kSequenceTiles = kSizes.sequence_tiles;
  static constexpr int kRowTiles = kSizes.row_tiles(kPerWord<P>);
  static constexpr int kDepthTiles = kSizes.depth_tiles(kPerWord<P>, Cell::kGates);
  static constexpr int kPitch =
      kSizes.dz_pitch(kPerWord<P>, Cell::kGates) / 2;  // in pairs of words
  static constexpr int kDzPairs = kSizes.sequences() * kPitch;
  // A buffer is (receivers, senders, 2 halves, 4 pairs of sequences, 8 pairs of units). A half is
  // one mma's result, so the second has either the block's other 16 units or its other 8 sequences.
  static constexpr int kBlockPacks = kWideThreads / 4, kUnitHalves = kUnits / 16;
  // A lane polls every fourth sender, this many at a time.
  static constexpr int kLoads = kUnitHalves == 2 ? 3 : 5;
  using OwnCell = BackwardCell<P, Cell, Extended>;
  using Round = cuda::Round<WordsOfDh::kTagBit>;

 public:
  AALSTM_DEVICE WideBackward(const BackwardArguments& call, const WidePlan& plan,
                             const WideBuffers& buffers)
      : call_(call),
        plan_(plan),
        buffers_(buffers),
        regions_(Layout{kWideLayout<L>}, Pass::kBackward, kPerWord<P>, Cell::kGates, plan.slots),
        dz_(shared_array<uint2>(regions_.operand)),
        slice_(blockIdx.x),
        inbox_(
            ptx::kept((slice_ * plan.slices + threadIdx.x % 4) * kBlockPacks + threadIdx.x / 4)) {}

  AALSTM_DEVICE void run() {
    const int pipelines = static_cast<int>(call_.shape.directions) * plan_.pipelines;
    for (int index = blockIdx.y; index < pipelines; index += plan_.teams) run(index);
  }

 private:
  AALSTM_DEVICE void run(int index) {
    // The cell whose terms are word `lane.pair` of this lane's packs.
    const Lane lane(threadIdx.x);
    const int half = lane.warp / 4;
    const int member = half / kUnitHalves * kSide + lane.warp % 4 * 2 + lane.pair % 2;
    const int local_unit = half % kUnitHalves * 16 + lane.row * 2 + lane.pair / 2;
    Pipeline<P, Cell::kGates, L, Pass::kBackward> pipeline(call_, plan_, buffers_, regions_, index,
                                                           member, slice_ * kUnits + local_unit);
    pipeline.template begin<OwnCell>(call_);
    load_weights<kWideThreads>(weights_, buffers_.weights,
                               pipeline.direction * plan_.slices + slice_);

    // A group's rounds count from its own last step.
    const Rounds<WordsOfDh::kTagBit> rounds(
        buffers_.exchange, Index{index} * plan_.slots,
        plan_.buffer_packs(Layout{kWideLayout<L>}, Pass::kBackward));
    Stored<P>* const own_dz = reinterpret_cast<Stored<P>*>(dz_ + member * kPitch) + local_unit;
    Place place = pipeline.place(0);
    OwnCell cell(call_, place);
    uint4 packs[kLoads] = {};
    WorkItem item = pipeline.first();
    if (item.exists()) pipeline.select(place, item.slot), cell.fetch(item.step);

    // A warp may write an item's dz while another still multiplies the last one's.
    for (int round = 0, dz_buffer = 0; item.exists(); dz_buffer ^= kDzPairs) {
      const int step = item.step, slot = item.slot;
      const float from_gates = round > 0 ? receive(rounds.of(slot, round - 1), packs) : 0;
      cell.resume(pipeline.template get<typename OwnCell::Carried>(slot));
      if (place.live(step + 1)) cell.dh = cell.earlier_dh(from_gates);
      cell.advance(step);
      AALSTM_UNROLL
      for (int g = 0; g < Cell::kGates; ++g) {
        own_dz[dz_buffer * 2 * kPerWord<P> + g * kUnits] =
            to_operand<P>(place.live(step) ? cell.dz[g] : 0);
      }
      cell.record(step);
      pipeline.put(slot, cell.carried(), OwnCell::kChangingPacks);

      // All that the next item reads is on its way during this one's product.
      const unsigned outgoing = ptx::kept(slot * 4 + (round & 3));  // in one register, not three
      if (item = pipeline.after(item); item.exists()) {
        pipeline.select(place, item.slot);
        cell.fetch(item.step);
        cell.prefetch(item.step - kPrefetchSteps);
        round = pipeline.steps(item.slot) - 1 - item.step;
      }
      request(rounds.of(item.slot, round - 1), packs,
              item.exists() && round > 0 ? 0 : plan_.slices);
      __syncthreads();  // dz is whole
      multiply_and_send(rounds.of(outgoing / 4, outgoing), dz_ + dz_buffer);
    }

    AALSTM_DO_NOT_UNROLL
    for (int slot = 0; slot < plan_.slots; ++slot) {
      const Place own = pipeline.place(slot);
      OwnCell last(call_, own);
      last.resume(pipeline.template get<typename OwnCell::Carried>(slot));
      if (const int steps = pipeline.steps(slot); steps > 0) {
        request(rounds.of(slot, steps - 1), packs, 0);
        const float from_gates = receive(rounds.of(slot, steps - 1), packs);
        if (own.live(0)) last.dh = last.earlier_dh(from_gates);
      }
      last.finish();
    }
  }

  // Which of this lane's packs have a sender, if the first lane's are from `first` on.
  AALSTM_DEVICE unsigned wanted(int first) const {
    const int count = (plan_.slices - first - static_cast<int>(threadIdx.x % 4) + 3) >> 2;
    return ~(~0u << count);
  }

  static AALSTM_DEVICE int own_pack(int i) { return i * 4 * kBlockPacks; }

  AALSTM_DEVICE void request(const Round& round, uint4 (&packs)[kLoads], int first) const {
    AALSTM_UNROLL
    for (uint4& pack : packs) pack = {};
    round.from(inbox_ + first * kBlockPacks).request(packs, wanted(first), own_pack);
  }

  // This thread's cell's sum. Its first packs have been requested.
  AALSTM_DEVICE float receive(const Round& round, uint4 (&packs)[kLoads]) const {
    float sums[4] = {};
    AALSTM_DO_NOT_UNROLL
    for (int first = 0;;) {
      round.from(inbox_ + first * kBlockPacks).await(packs, wanted(first), own_pack);
      const Pack<float> terms = WordsOfDh::sum(packs);
      AALSTM_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += terms.at[i];
      if (first += 4 * kLoads; kUnitHalves == 2 || first >= plan_.slices) break;
      request(round, packs, first);
    }
    return transposed_sum(sums);
  }

  AALSTM_DEVICE void multiply_and_send(const Round& round, const uint2* dz) const {
    const Lane lane(threadIdx.x);
    const int first_owner = lane.warp / kUnitHalves;
    if (first_owner >= plan_.slices) return;
    const unsigned outbox = (first_owner * plan_.slices + slice_) * kBlockPacks +
                            lane.warp % kUnitHalves * kWarpSize + lane.pair * kSide + lane.row;
    AALSTM_DO_NOT_UNROLL  // or the tiles would be interleaved, in registers that are not there
        for (int tile = 0; tile < kSequenceTiles; ++tile) {
      float sums[kRowTiles][4] = {};
      AALSTM_UNROLL
      for (int k = 0; k < kDepthTiles; ++k) {
        const uint2 words = dz[(tile * kSide + lane.row) * kPitch + 4 * k + lane.pair];
        AALSTM_UNROLL
        for (int m = 0; m < kRowTiles; ++m)
          mma<P>(sums[m], weights_[m * kDepthTiles + k], words.x, words.y);
      }
      AALSTM_UNROLL
      for (int m = 0; m < kRowTiles; ++m) {
        const int later = m * kWarps / kUnitHalves;
        round.from(outbox + later * plan_.slices * kBlockPacks + tile * kWarpSize)
            .send(first_owner + later < plan_.slices, WordsOfDh::pack(sums[m]));
      }
    }
  }

  const BackwardArguments& call_;
  const WidePlan& plan_;
  const WideBuffers& buffers_;
  const WideRegions regions_;
  uint2* const dz_;  // (2, sequences, gates, units)
  const int slice_;
  const unsigned inbox_;  // this lane's first pack in a buffer
  uint4 weights_[kSizes.fragments(Cell::kGates)];
};

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_backward([[maybe_unused]] const __grid_constant__ BackwardArguments call,
                  [[maybe_unused]] const __grid_constant__ WidePlan plan,
                  [[maybe_unused]] const __grid_constant__ WideBuffers buffers) {
  if constexpr (kCompiled<P>) {
    WideBackward<P, Cell, Extended, L>(call, plan, buffers).run();
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
