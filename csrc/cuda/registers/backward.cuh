// The backward recurrence with its weights in registers.
//
// A block has the same rows of the weights as in forward. It multiplies them by its own dz, which
// gives one term of every unit's dh, and sends each term to the unit's owner in float32.
#pragma once

#include "../cell/backward.cuh"
#include "block.cuh"
#include "exchange.cuh"
#include "words.cuh"

namespace aalstm::cuda {

template <Precision P, class Cell, bool Extended, int L>
class RegisterBackward {
  static constexpr Layout kSizes = kLayout<L>;
  static constexpr int kWarps = kSizes.warps, kBlockThreads = kSizes.threads(),
                       kUnits = kSizes.units();
  static constexpr int kSequenceTiles = kSizes.sequence_tiles;
  static constexpr int kRowTiles = kSizes.row_tiles(kPerWord<P>);
  static constexpr int kDepthTiles = kSizes.depth_tiles(kPerWord<P>, Cell::kGates);
  // Of a row tile's sum, in pairs of words: four to a fragment. Where two row tiles share a
  // fragment, the zeros on either side of a sequence's dz cancel the other's half.
  static constexpr int kDepthPairs = Cell::kGates * kUnits / kPerWord<P> / 2,
                       kMargin = kDepthPairs % 4;
  static constexpr int kPitch = kSizes.dz_pitch(kPerWord<P>, Cell::kGates);
  // A buffer is (receivers, senders, tiles, 16), and a pack has 2 units of 2 sequences. A thread
  // adds up one pack from every kParts-th sender.
  static constexpr int kTilePacks = kTileCells / 4, kBlockPacks = kSizes.tiles() * kTilePacks;
  static constexpr int kParts = kBlockThreads / kBlockPacks;
  static constexpr int kLoads = ceil_div(kWarps * kRowTiles * 16 / kUnits, kParts);
  static_assert(kParts * kBlockPacks == kBlockThreads);
  using Terms = Pack<float>;

 public:
  AALSTM_DEVICE RegisterBackward(const BackwardArguments& call, const RegisterPlan& plan,
                                 const RegisterBuffers& buffers)
      : call_(call),
        plan_(plan),
        packed_(buffers.weights),
        inbox_packs_(plan.slices * kBlockPacks) {
    constexpr Region kPartials = kLayout<L>.partials(Pass::kBackward, Cell::kGates);
    constexpr Region kDz = kLayout<L>.dz(kPerWord<P>, Cell::kGates);
    const int unit = threadIdx.x % kSide, sequence = threadIdx.x / kSide % kSide;
    Terms* const partials = shared_array<Terms>(kPartials);  // (parts, tiles, 16)
    gathered_ = ptx::kept_shared(partials + threadIdx.x);
    own_partials_ = ptx::kept_shared(
        partials[threadIdx.x / kTileCells * kTilePacks + unit / 2 * 4 + sequence / 2].at +
        unit % 2 * 2 + sequence % 2);
    uint2* const dz = shared_array<uint2>(kDz) + kMargin;  // (sequences, gates, units)
    dz_operands_ = ptx::kept_shared(dz + lane_.row * (kPitch / 2) + lane_.pair);
    own_dz_ = ptx::kept_shared(
        reinterpret_cast<Stored<P>*>(dz + block_.local_sequence * (kPitch / 2)) + unit);

    uint4* const first = buffers.exchange + Index{block_.team} * 2 * plan.slices * inbox_packs_;
    // Half a warp's sums are one tile of units.
    const int first_owner = threadIdx.x / kTilePacks;
    exchange_ = {
        first + first_owner * inbox_packs_ + block_.slice * kBlockPacks + threadIdx.x % kTilePacks,
        first + block_.slice * inbox_packs_ + threadIdx.x,
        plan.slices * static_cast<int>(inbox_packs_)};
    owners_left_ = ptx::kept(plan.slices - first_owner);
    AALSTM_UNROLL
    for (int i = 0; i < kLoads; ++i)
      wanted_ |= unsigned{i * kBlockThreads + threadIdx.x < inbox_packs_} << i;
    wanted_ = ptx::kept(wanted_);
  }

  AALSTM_DEVICE void run() {
    if (kMargin > 0 && block_.has_cell()) {
      own_dz_[-kUnits] = own_dz_[Cell::kGates * kUnits] = to_operand<P>(0);
    }
    for (int group = block_.team; group < plan_.groups; group += plan_.teams) run(group);
  }

 private:
  AALSTM_DEVICE void run(int group) {
    const Place place = block_.place(call_, group);
    load_weights<kBlockThreads>(weights_, packed_, place.direction * plan_.slices + block_.slice);
    BackwardCell<P, Cell, Extended> cell(call_, place);
    const int steps = block_.steps(call_, group);
    cell.begin();
    cell.fetch(steps - 1);

    for (int step = steps - 1; step >= 0; --step) {
      if (block_.has_cell()) {
        if (place.live(step)) {
          // With no branch, so that it overlaps the cell's tanh.
          const float from_next = cell.earlier_dh(add_up());
          cell.dh = place.live(step + 1) ? from_next : cell.dh;
          cell.advance(step);
        }
        AALSTM_UNROLL
        for (int g = 0; g < Cell::kGates; ++g) own_dz_[g * kUnits] = to_operand<P>(cell.dz[g]);
      }
      __syncthreads();  // dz is whole
      multiply_and_send();

      cell.record(step);
      cell.fetch(step - 1);
      cell.prefetch(step - kPrefetchSteps);
      receive();
      __syncthreads();  // dh's partial sums are whole
    }
    if (place.live(0)) cell.dh = cell.earlier_dh(add_up());
    cell.finish();
  }

  AALSTM_DEVICE void multiply_and_send() const {
    AALSTM_UNROLL
    for (int tile = 0; tile < kSequenceTiles; ++tile) {
      float sums[kRowTiles][4] = {};
      AALSTM_UNROLL
      for (int k = 0; k < kDepthTiles; ++k) {
        AALSTM_UNROLL
        for (int m = 0; m < kRowTiles; ++m) {
          const int first = m * kDepthPairs;
          const uint2 words = dz_operands_[tile * kSide * (kPitch / 2) + 4 * k - first % 4];
          mma<P>(sums[m], weights_[first / 4 + k], words.x, words.y);
        }
      }
      AALSTM_UNROLL
      for (int m = 0; m < kRowTiles; ++m) {
        const int later = m * kWarps * 16 / kUnits;
        exchange_.send(later < owners_left_, later, inbox_packs_, tile * kTilePacks,
                       WordsOfDh::pack(sums[m]));
      }
    }
  }

  AALSTM_DEVICE void receive() {
    uint4 packs[kLoads] = {};
    exchange_.receive(packs, wanted_, [](int i) { return i * kBlockThreads; });
    *gathered_ = WordsOfDh::sum(packs);
  }

  AALSTM_DEVICE float add_up() const {
    float sum = *own_partials_;
    AALSTM_UNROLL
    for (int part = 1; part < kParts; ++part) sum += own_partials_[part * kBlockPacks * 4];
    return sum;
  }

  const BackwardArguments& call_;
  const RegisterPlan& plan_;
  const uint4* const packed_;
  const RegisterBlock<L> block_{};
  const Lane lane_{threadIdx.x};
  const unsigned inbox_packs_;
  Exchange<WordsOfDh::kTagBit> exchange_;
  Terms* gathered_;
  const float* own_partials_;
  const uint2* dz_operands_;
  Stored<P>* own_dz_;
  int owners_left_;      // from this thread's first
  unsigned wanted_ = 0;  // which of a thread's packs have a sender
  uint4 weights_[kSizes.fragments(Cell::kGates)];
};

template <Precision P, class Cell, bool Extended, int L>
__global__ void __launch_bounds__(kLayout<L>.threads(), kLayout<L>.blocks)
    register_backward([[maybe_unused]] const __grid_constant__ BackwardArguments call,
                      [[maybe_unused]] const __grid_constant__ RegisterPlan plan,
                      [[maybe_unused]] RegisterBuffers buffers) {
  if constexpr (kCompiled<P>) {
    RegisterBackward<P, Cell, Extended, L>(call, plan, buffers).run();
  } else {
    __trap();
  }
}

}  // namespace aalstm::cuda
