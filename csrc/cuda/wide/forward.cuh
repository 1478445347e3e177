// The forward recurrence for large batches.
//
// The block polls a group's h once, and pipelines it to its warps through shared memory. They split
// the units first, and the sum only as far as their registers require.
#pragma once

#include "../cell/forward.cuh"
#include "../registers/gate_sums.cuh"
#include "../registers/words.cuh"
#include "pipeline.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
class WideForward {
  static constexpr Layout kSizes = kWideLayout<L>;
  static constexpr int kUnits = kSizes.units(), kUnitTiles = kSizes.unit_tiles;
  static constexpr int kSequenceTiles = kSizes.sequence_tiles;
  static constexpr int kParts = kSizes.parts(), kChunks = kSizes.chunks;
  // A group's h, in its exchange as in shared memory, is (chunks of all parts, sequences, 4
  // pieces). So a warp's operands for an mma lie in the order of its lanes.
  static constexpr int kChunkPacks = kSizes.sequences() * 4;
  static constexpr int kPacks = kParts * kChunks * kChunkPacks,
                       kLoads = ceil_div(kPacks, kWideThreads);
  using Words = WordsOfH<P, Extended || !Cell::kBoundsH>;
  using Product = GateSums<P, Cell::kGates>;
  using OwnCell = ForwardCell<P, Cell, Extended>;
  using OwnPipeline = Pipeline<P, Cell::kGates, L, Pass::kForward>;

 public:
  AALSTM_DEVICE WideForward(const ForwardArguments& call, const WidePlan& plan,
                            const WideBuffers& buffers)
      : call_(call),
        plan_(plan),
        buffers_(buffers),
        regions_(Layout{kWideLayout<L>}, Pass::kForward, kPerWord<P>, Cell::kGates, plan.slots),
        h_(shared_array<uint4>(regions_.operand)),
        partials_(shared_array<Pack<float>>(regions_.partials)) {
    AALSTM_UNROLL
    for (int i = 0; i < kLoads; ++i)
      wanted_ |= unsigned{piece_at(threadIdx.x + i * kWideThreads) < plan.pieces} << i;
    wanted_ = ptx::kept(wanted_);
  }

  AALSTM_DEVICE void run() {
    const int pipelines = static_cast<int>(call_.shape.directions) * plan_.pipelines;
    for (int index = blockIdx.y; index < pipelines; index += plan_.teams) run(index);
  }

 private:
  AALSTM_DEVICE void run(int index) {
    const int slice = blockIdx.x, member = threadIdx.x / kUnits;
    const int unit = slice * kUnits + threadIdx.x % kUnits, piece = unit / Words::kPerPiece;
    OwnPipeline pipeline(call_, plan_, buffers_, regions_, index, member, unit);
    pipeline.template begin<OwnCell>(call_);
    load_weights<kWideThreads>(weights_, buffers_.weights,
                               pipeline.direction * plan_.slices + slice);

    const Rounds<Words::kTagBit> rounds(buffers_.exchange, Index{index} * plan_.slots,
                                        plan_.buffer_packs(Layout{kWideLayout<L>}, Pass::kForward));
    const unsigned own_word = ptx::kept((piece / 4 * kChunkPacks + member * 4 + piece % 4) * 4 +
                                        unit % Words::kPerPiece / kPerWord<P>);
    const auto own_packs = [](int i) { return i * kWideThreads; };
    Place place = pipeline.place(0);
    OwnCell cell(call_, place);
    uint4 packs[kLoads] = {};

    for (WorkItem item = pipeline.first(); item.exists();) {
      pipeline.select(place, item.slot);
      if (item.step == 0) {
        load_h0(pipeline, item.slot);
      } else {
        rounds.of(item.slot, item.step - 1).from(threadIdx.x).await(packs, wanted_, own_packs);
        AALSTM_UNROLL
        for (int i = 0; i < kLoads; ++i) {
          const int pack = threadIdx.x + own_packs(i);
          if (own_packs(i + 1) <= kPacks || pack < kPacks) h_[pack] = packs[i];
        }
      }
      // After the poll, which would otherwise wait for these loads too. They have the product's
      // time.
      cell.fetch(item.step);
      cell.prefetch(item.step + kPrefetchSteps);
      __syncthreads();  // h is whole, and the last item's partial sums have been read
      multiply();
      __syncthreads();  // the partial sums are whole, and h has been read

      float from_h[Cell::kGates];
      Product::template add_up<kParts>(
          partials_ + Product::place(member, threadIdx.x % kUnits, kUnits), kWideThreads, from_h);

      cell.resume(pipeline.template get<typename OwnCell::Carried>(item.slot));
      if (place.live(item.step)) cell.advance(item.step, from_h);

      // The next item's h is on its way while this one is sent and recorded.
      const WorkItem next = pipeline.after(item);
      AALSTM_UNROLL
      for (uint4& pack : packs) pack = {};
      if (next.exists() && next.step > 0)
        rounds.of(next.slot, next.step - 1).from(threadIdx.x).request(packs, wanted_, own_packs);

      const unsigned word = Words::word(place.live(item.step) ? cell.operand() : 0);
      if (threadIdx.x % kPerWord<P> == 0) rounds.of(item.slot, item.step).send(own_word, word);
      pipeline.put(item.slot, cell.carried(), OwnCell::kChangingPacks);
      cell.record(item.step);
      item = next;
    }

    AALSTM_DO_NOT_UNROLL
    for (int slot = 0; slot < plan_.slots; ++slot) {
      const Place own = pipeline.place(slot);
      OwnCell last(call_, own);
      last.resume(pipeline.template get<typename OwnCell::Carried>(slot));
      last.finish();
    }
  }

  static AALSTM_DEVICE int piece_at(int pack) { return pack / kChunkPacks * 4 + pack % 4; }

  AALSTM_DEVICE void load_h0(const OwnPipeline& pipeline, int slot) const {
    const Index sequence = pipeline.sequence(slot, threadIdx.x % kChunkPacks / 4);
    AALSTM_DO_NOT_UNROLL
    for (int pack = threadIdx.x; pack < kPacks; pack += kWideThreads) {
      h_[pack] = call_.in.h0
                     ? Words::initial_piece(call_, pipeline.direction, sequence, piece_at(pack))
                     : uint4{};
    }
  }

  AALSTM_DEVICE void multiply() const {
    const Lane lane(threadIdx.x);
    const int part = lane.warp / kUnitTiles;
    const uint4* const operands = h_ + part * kChunkPacks + threadIdx.x % kWarpSize;
    AALSTM_DO_NOT_UNROLL  // or the tiles would be interleaved, in registers that are not there
        for (int tile = 0; tile < kSequenceTiles; ++tile) {
      Product sums;
      uint4 h = operands[tile * kWarpSize];
      AALSTM_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const uint4 now = h;  // the next is loaded ahead of the branch
        if (chunk + 1 < kChunks)
          h = ptx::load_shared_here(operands + (chunk + 1) * kParts * kChunkPacks +
                                    tile * kWarpSize);
        if (chunk * kParts * 4 >= plan_.pieces) break;
        sums.add(weights_ + chunk * Cell::kGates, now);
      }
      sums.store(partials_ + part * Product::kPacks * kWideThreads + tile * kSide * kUnits +
                     lane.warp % kUnitTiles * kSide,
                 lane, kUnits, kWideThreads);
    }
  }

  const ForwardArguments& call_;
  const WidePlan& plan_;
  const WideBuffers& buffers_;
  const WideRegions regions_;
  uint4* const h_;
  Pack<float>* const partials_;
  unsigned wanted_ = 0;  // which of a thread's packs hold units that some block owns
  uint4 weights_[kSizes.fragments(Cell::kGates)];
};

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_forward([[maybe_unused]] const __grid_constant__ ForwardArguments call,
                 [[maybe_unused]] const __grid_constant__ WidePlan plan,
                 [[maybe_unused]] const __grid_constant__ WideBuffers buffers) {
  if constexpr (kCompiled<P>) {
    WideForward<P, Cell, Extended, L>(call, plan, buffers).run();
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
