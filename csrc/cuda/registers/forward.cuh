// The forward recurrence with its weights in registers.
//
// Each warp takes its own chunks of h from the exchange, straight into the operands of its mma's.
// The warps' partial sums meet in shared memory, where the cells' threads add them up.
#pragma once

#include "../cell/forward.cuh"
#include "exchange.cuh"
#include "gate_sums.cuh"
#include "words.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
class RegisterForward {
  static constexpr Layout kSizes = kLayout<L>;
  static constexpr int kWarps = kSizes.warps, kChunks = kSizes.chunks, kCells = kSizes.cells();
  static constexpr int kSequenceTiles = kSizes.sequence_tiles;
  static constexpr int kPieces = kSizes.pieces(), kPerPiece = 4 * kPerWord<P>;
  static constexpr int kCopyPacks = kSizes.sequences() * kPieces;  // (sequence tiles, pieces, 8)
  using Words = WordsOfH<P, Extended || !Cell::kBoundsH>;
  using Product = GateSums<P, Cell::kGates>;
  using Sums = Pack<float>;

 public:
  AALSTM_DEVICE RegisterForward(const ForwardArguments& call, const RegisterPlan& plan,
                                const RegisterBuffers& buffers)
      : call_(call), plan_(plan), packed_(buffers.weights) {
    constexpr Region kPartials = kLayout<L>.partials(Pass::kForward, Cell::kGates);
    Sums* const partials = shared_array<Sums>(kPartials);  // (warps, packs of gates, cells)
    own_partials_ = ptx::kept_shared(
        partials + Product::place(block_.local_sequence, threadIdx.x % kSide, kSide));
    warps_partials_ = partials + lane_.warp * Product::kPacks * kCells;
    uint4* const first = buffers.exchange + Index{block_.team} * 2 * plan.copies * kCopyPacks;
    const int sequence = block_.local_sequence, unit = block_.unit;
    uint4* const own =
        first + (sequence / kSide * kPieces + unit / kPerPiece) * kSide + sequence % kSide;
    // The threads that share a word share out its copies.
    exchange_ = {reinterpret_cast<unsigned*>(own + unit % kPerWord<P> * kCopyPacks) +
                     unit % kPerPiece / kPerWord<P>,
                 first + block_.slice % plan.copies * kCopyPacks + piece(0) * kSide + lane_.row,
                 plan.copies * kCopyPacks};
    own_copies_ = ptx::kept(ceil_div(plan.copies - unit % kPerWord<P>, kPerWord<P>));
    AALSTM_UNROLL
    for (int i = 0; i < kChunks * kSequenceTiles; ++i) {
      wanted_ |= unsigned{piece(i / kSequenceTiles) * kPerPiece < plan.slices * kSide} << i;
    }
    wanted_ = ptx::kept(wanted_);
  }

  AALSTM_DEVICE void run() {
    for (int group = block_.team; group < plan_.groups; group += plan_.teams) run(group);
  }

 private:
  AALSTM_DEVICE void run(int group) {
    const Place place = block_.place(call_, group);
    load_weights<kWarps * kWarpSize>(weights_, packed_,
                                     place.direction * plan_.slices + block_.slice);
    load_h0(place.direction, block_.first_sequence(call_, group));
    ForwardCell<P, Cell, Extended> cell(call_, place);
    cell.begin();
    cell.fetch(0);

    const int steps = block_.steps(call_, group);
    for (int step = 0; step < steps; ++step) {
      const bool is_last = step + 1 == steps;
      multiply();
      __syncthreads();  // the partial sums are whole
      if (block_.has_cell()) {
        float from_h[Cell::kGates];
        Product::template add_up<kWarps>(own_partials_, kCells, from_h);
        if (place.live(step)) cell.advance(step, from_h);
        if (!is_last) send(place.live(step) ? cell.operand() : 0);
      }
      __syncthreads();  // the partial sums have been read

      cell.record(step);
      if (is_last) break;
      cell.fetch(step + 1);
      cell.prefetch(step + kPrefetchSteps);
      // A pack that no block sends stays zero. Setting it again frees its registers for the cells.
      AALSTM_UNROLL
      for (int i = kSequenceTiles; kChunks > 3 && i < kChunks * kSequenceTiles; ++i) h_[i] = {};
      exchange_.receive(h_, wanted_, [](int i) {
        return (i % kSequenceTiles * kPieces + i / kSequenceTiles * kWarps * 4) * kSide;
      });
    }
    cell.finish();
  }

  AALSTM_DEVICE int piece(int chunk) const {
    return (chunk * kWarps + lane_.warp) * 4 + lane_.pair;
  }

  AALSTM_DEVICE void load_h0(int direction, Index first_sequence) {
    AALSTM_UNROLL
    for (uint4& words : h_) words = {};
    if (!call_.in.h0) return;
    AALSTM_UNROLL
    for (int i = 0; i < kChunks * kSequenceTiles; ++i) {
      const Index sequence = first_sequence + i % kSequenceTiles * kSide + lane_.row;
      h_[i] = Words::initial_piece(call_, direction, sequence, piece(i / kSequenceTiles));
    }
  }

  AALSTM_DEVICE void multiply() const {
    AALSTM_UNROLL
    for (int tile = 0; tile < kSequenceTiles; ++tile) {
      Product sums;
      AALSTM_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk)
        sums.add(weights_ + chunk * Cell::kGates, h_[chunk * kSequenceTiles + tile]);
      sums.store(warps_partials_ + tile * kTileCells, lane_, kSide, kCells);
    }
  }

  AALSTM_DEVICE void send(float h) const {
    const unsigned word = Words::word(h);
    AALSTM_UNROLL
    for (int i = 0; i < kMostCopies / kPerWord<P>; ++i) {
      if (i < own_copies_) exchange_.send(i * kPerWord<P> * kCopyPacks, word);
    }
  }

  const ForwardArguments& call_;
  const RegisterPlan& plan_;
  const uint4* const packed_;
  const RegisterBlock<L> block_{};
  const Lane lane_{threadIdx.x};
  Exchange<Words::kTagBit> exchange_;
  Sums *own_partials_, *warps_partials_;
  int own_copies_;
  unsigned wanted_ = 0;  // which of h_ hold units that some block owns
  uint4 weights_[kSizes.fragments(Cell::kGates)];
  uint4 h_[kChunks * kSequenceTiles];
};

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(kLayout<L>.threads(), kLayout<L>.blocks)
    register_forward([[maybe_unused]] const __grid_constant__ ForwardArguments call,
                     [[maybe_unused]] const __grid_constant__ RegisterPlan plan,
                     [[maybe_unused]] RegisterBuffers buffers) {
  if constexpr (kCompiled<P>) {
    RegisterForward<P, Cell, Extended, L>(call, plan, buffers).run();
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
