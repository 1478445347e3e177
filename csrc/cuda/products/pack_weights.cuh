// The job that puts the recurrent weights in the order in which a kernel holds them in registers.
// It spares the recurrent kernels a long and scattered start.
#pragma once

#include "../platform/warp.cuh"
#include "staging.cuh"

namespace aalstm::cuda {

// Which weights make up a thread's four words of the left operand of an mma; see ptx::mma.
struct Fragment {
  struct Weight {
    int gate, unit, column;  // the column is a unit of h
  };

  Weight first;
  Weight to_lower_row;  // the distance to the weight 8 rows below
  Weight to_next;       // and to the lane's next weight in the same row

  AALSTM_DEVICE Weight at(int lower, int next) const {
    return {first.gate + lower * to_lower_row.gate + next * to_next.gate,
            first.unit + lower * to_lower_row.unit + next * to_next.unit,
            first.column + lower * to_lower_row.column + next * to_next.column};
  }
};

// Writes (D, slices, fragments, threads), a fragment to a thread, with zeros wherever there is no
// such gate or unit. `order(gates, slice, lane, index)` describes each.
template <Precision P, class Order>
class PackWeights {
 public:
  uint4* to = nullptr;

  PackWeights() = default;

  PackWeights(Staging<P>& staging, const Request& request, const Order& order, int slices,
              int fragments, int threads)
      : order_(order),
        slices_(slices),
        fragments_(fragments),
        threads_(threads),
        count_(request.shape.directions * slices * fragments * threads) {
    to = staging.template array<uint4>(count_, kUntilRecurrenceEnds);
    for (int d = 0; d < kMaxDirections; ++d) {
      weight_hh_[d] = request.in.weights[d].weight_hh;
      weight_ha_[d] = request.in.weights[d].weight_ha;
    }
  }

  AALSTM_INLINE Index blocks() const { return ceil_div(count_, kJobThreads); }

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    if constexpr (uses_tensor_cores(P)) {
      const unsigned at = block * kJobThreads + threadIdx.x;
      if (at >= count_) return;
      const int hidden = static_cast<int>(batch.shape.hidden);
      const CellLayout cell = batch.shape.cell;
      const unsigned owner = at / threads_ / fragments_;
      const Fragment fragment =
          order_(cell.gates, owner % slices_, Lane(at % threads_), at / threads_ % fragments_);
      const Array<const void> lstm = weight_hh_[owner / slices_],
                              aspect = weight_ha_[owner / slices_];

      // No value is used until all have been asked for, so the loads share one trip to memory.
      constexpr int kPerRow = 2 * kPerWord<P>;
      Stored<P> stored[2 * kPerRow] = {};
      float unconverted[2 * kPerRow] = {};
      AALSTM_UNROLL
      for (int i = 0; i < 2 * kPerRow; ++i) {
        const Fragment::Weight w = fragment.at(i / kPerRow, i % kPerRow);
        const bool exists = cell.takes_h(w.gate) & (w.unit < hidden) & (w.column < hidden);
        const Array<const void> from = w.gate < kOwnGates ? lstm : aspect;
        const bool converts = kPerWord<P> == 2 && from.is_full_precision;
        const int offset =
            (cell.place_of(w.gate) % kOwnGates * hidden + w.unit) * hidden + w.column;
        if (exists & converts) unconverted[i] = static_cast<const float*>(from.data)[offset];
        if (exists & !converts) stored[i] = static_cast<const Stored<P>*>(from.data)[offset];
      }
      const auto word = [&](int lower, int second) {
        return operand_word<P>([&](int element) {
          const int i = lower * kPerRow + second * kPerWord<P> + element;
          return static_cast<float>(stored[i]) + unconverted[i];
        });
      };
      to[at] = {word(0, 0), word(1, 0), word(0, 1), word(1, 1)};
    }
  }

 private:
  Order order_{};
  unsigned slices_ = 0, fragments_ = 0, threads_ = 0;
  Index count_ = 0;  // of fragments in all
  Array<const void> weight_hh_[kMaxDirections], weight_ha_[kMaxDirections];
};

// A thread's fragments, from there. `owner` counts the slices of both directions.
template <int Threads, int N>
AALSTM_DEVICE void load_weights(uint4 (&fragments)[N], const uint4* packed, int owner) {
  const uint4* const first = packed + (owner * (N * Threads) + ptx::kept(threadIdx.x));
  AALSTM_UNROLL
  for (int i = 0; i < N; ++i) fragments[i] = first[i * Threads];
}

}  // namespace aalstm::cuda
