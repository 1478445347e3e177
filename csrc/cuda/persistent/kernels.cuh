// The persistent kernels: one cooperative launch runs every step.
//
// A block keeps its slice of the weights in shared memory and its cells in registers. Blocks meet
// once a step, through a double-buffered exchange in global memory. The grid barrier is split, and
// all traffic that the next step does not wait for goes between its two halves.
//
// Why two buffers are enough: a block writes a buffer again two steps later, after a barrier at
// which every block arrived only once it had read that buffer.
#pragma once

#include <utility>

#include "../cell/backward.cuh"
#include "../cell/forward.cuh"
#include "block.cuh"
#include "tile.cuh"

namespace aalstm::cuda {

// Loads that a thread issues before it uses the first, so that they share one trip to L2.
constexpr int kLoadsInFlight = 6;

// Reads what another block of this launch wrote before a grid barrier. It goes to L2, and cannot be
// compiled to the non-coherent load (LDG.CONSTANT) that would return an earlier step's data.
AALSTM_DEVICE uint4 load_exchanged(const void* from) {
  return __ldcg(static_cast<const uint4*>(from));
}

// The whole block copies the group's (16, depth) h into shared memory, 16 threads to a row.
template <class T>
AALSTM_DEVICE void gather_h(T* to, const T* exchange, const PersistentPlan& plan) {
  constexpr int kRowThreads = kThreads / kTile, kStride = kRowThreads * Pack<T>::kSize;
  const int row = threadIdx.x / kRowThreads;
  for (int first = threadIdx.x % kRowThreads * Pack<T>::kSize; first < plan.depth;
       first += kLoadsInFlight * kStride) {
    uint4 packs[kLoadsInFlight];
    AALSTM_UNROLL
    for (int i = 0; i < kLoadsInFlight; ++i) {
      // Clamped, not skipped: ptxas would put each conditional load next to its store.
      const int k = min(first + i * kStride, plan.depth - Pack<T>::kSize);
      packs[i] = load_exchanged(exchange + row * plan.depth + k);
    }
    AALSTM_UNROLL
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int k = first + i * kStride;
      if (k < plan.depth) *reinterpret_cast<uint4*>(to + row * plan.operand_pitch + k) = packs[i];
    }
  }
}

// A warp's share of partials (splits, columns, 16) = weights (columns, depth) * h (16, depth)^T.
// There may be none for the last warps.
template <Precision P>
AALSTM_DEVICE TileProduct<P> share_of_gates(Real<P>* partials, const Stored<P>* h,
                                            const Stored<P>* weights, const PersistentPlan& plan) {
  const int warp = threadIdx.x / kWarpSize, tile = warp % plan.tiles, split = warp / plan.tiles;
  return {h,
          plan.operand_pitch,
          weights + tile * kTile * plan.weight_pitch,
          plan.weight_pitch,
          split_point(plan.depth, split, plan.splits),
          split_point(plan.depth, split + 1, plan.splits),
          split < plan.splits ? partials + warp * kTile * kTile : nullptr};
}

// `exchange` is (groups, 2, 16, depth). A step reads one of the two, and writes the other.
template <Precision P, class Cell, bool Extended>
__global__ void __launch_bounds__(kThreads, 1)
    persistent_forward(const __grid_constant__ ForwardArguments call, PersistentPlan plan,
                       Index first_group, Stored<P>* exchange) {
  const auto grid = cooperative_groups::this_grid();
  const PersistentBlock block(call, plan, first_group);
  Stored<P>* const weights = shared_array<Stored<P>>(plan.weights);
  Stored<P>* const h = shared_array<Stored<P>>(plan.operand);
  Real<P>* const partials = shared_array<Real<P>>(plan.partials);
  const TileProduct<P> share = share_of_gates<P>(partials, h, weights, plan);

  ForwardCell<P, Cell, Extended> cell(call, block.place);
  const auto h_of = [&](int step) {
    return exchange + (block.group * 2 + (step & 1)) * kTile * plan.depth;
  };
  const auto publish = [&](int step) {
    if (block.has_cell)
      h_of(step)[block.row * plan.depth + block.place.unit] = to_operand<P>(cell.operand());
  };
  cell.begin();
  publish(0);
  cell.fetch(0);
  block.copy_weights<P>(weights, call, plan);
  grid.sync();  // h0 is published

  for (int step = 0; step < call.shape.steps; ++step) {
    gather_h(h, h_of(step), plan);
    __syncthreads();  // h is whole
    if (share.result) multiply_tile<Right::kColumnMajor>(share);
    __syncthreads();  // the gates' sums are whole
    if (block.place.live(step)) {
      Real<P> from_h[Cell::kGates] = {};
      AALSTM_DO_NOT_UNROLL
      for (int split = 0; split < plan.splits; ++split) {
        AALSTM_UNROLL
        for (int g = 0; g < Cell::kGates; ++g) {
          from_h[g] += partials[(split * plan.columns + g * plan.units) * kTile + block.cell];
        }
      }
      cell.advance(step, from_h);
    }
    publish(step + 1);

    auto arrival = grid.barrier_arrive();
    cell.record(step);
    cell.fetch(step + 1);
    grid.barrier_wait(std::move(arrival));  // every slice of the next h is published
  }
  cell.finish();
}

// Backward keeps the same slice of the weights as forward, and so holds only some terms of every
// unit's dh. Sending those partial sums to the units' owners moves 2H values a sequence through
// each block, where fetching all of dz would move 7H.

// The whole block: terms (depth, 16) = weights (columns, depth)^T * dz (16, columns)^T.
template <Precision P>
AALSTM_DEVICE void scatter_dh(Real<P>* terms, const Stored<P>* dz, const Stored<P>* weights,
                              const PersistentPlan& plan) {
  for (int unit = threadIdx.x / kWarpSize * kTile; unit < plan.depth; unit += kWarps * kTile) {
    multiply_tile<Right::kRowMajor, P>({dz, plan.operand_pitch, weights + unit, plan.weight_pitch,
                                        0, plan.columns, terms + unit * kTile});
  }
}

// Adds up the block's part of the group's (slices, depth, 16) terms, in two stages: every thread
// sums one pack over some of the slices, and after a barrier each cell sums what is left.
template <class T>
class TermSum {
 public:
  AALSTM_DEVICE TermSum(T* partials, const PersistentPlan& plan, int slice)
      : partials_(partials), plan_(plan), cells_(plan.units * kTile) {
    const int packs = cells_ / Pack<T>::kSize;
    parts_ = kThreads / packs;
    part_ = threadIdx.x / packs;
    offset_ = slice * cells_ + threadIdx.x % packs * Pack<T>::kSize;
  }

  AALSTM_DEVICE void gather(const T* terms) const {
    Pack<T> sum{};
    for (int first = part_; first < plan_.slices; first += kLoadsInFlight * parts_) {
      uint4 loaded[kLoadsInFlight];
      AALSTM_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const Index slice = min(first + i * parts_, plan_.slices - 1);  // as in gather_h
        loaded[i] = load_exchanged(terms + slice * plan_.depth * kTile + offset_);
      }
      AALSTM_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) {
        Pack<T> pack;
        memcpy(&pack, &loaded[i], sizeof pack);
        const bool counts = first + i * parts_ < plan_.slices;
        AALSTM_UNROLL
        for (int j = 0; j < Pack<T>::kSize; ++j) sum.at[j] += counts ? pack.at[j] : 0;
      }
    }
    reinterpret_cast<Pack<T>*>(partials_)[threadIdx.x] = sum;
  }

  AALSTM_DEVICE T total(int cell) const { return sum_partials(partials_ + cell, parts_, cells_); }

 private:
  T* const partials_;  // (parts, units, 16)
  const PersistentPlan& plan_;
  const int cells_;
  int parts_, part_, offset_;
};

// `exchange` is (groups, 2, slices, depth, 16).
template <Precision P, class Cell, bool Extended>
__global__ void __launch_bounds__(kThreads, 1)
    persistent_backward(const __grid_constant__ BackwardArguments call, PersistentPlan plan,
                        Index first_group, Real<P>* exchange) {
  const auto grid = cooperative_groups::this_grid();
  const PersistentBlock block(call, plan, first_group);
  Stored<P>* const weights = shared_array<Stored<P>>(plan.weights);
  Stored<P>* const dz = shared_array<Stored<P>>(plan.operand);
  Stored<P>* const own_dz = dz + block.row * plan.operand_pitch + block.local_unit;
  const TermSum<Real<P>> dh(shared_array<Real<P>>(plan.partials), plan, block.slice);
  const Index slice_terms = plan.depth * kTile;
  const int steps = static_cast<int>(call.shape.steps);

  BackwardCell<P, Cell, Extended> cell(call, block.place);
  cell.begin();
  cell.fetch(steps - 1);
  block.copy_weights<P>(weights, call, plan);
  // The columns after the last gate: fewer than 16, and no cell writes them.
  if (Cell::kGates * plan.units + block.local_unit < plan.columns)
    own_dz[Cell::kGates * plan.units] = to_operand<P>(0);

  for (int step = steps - 1; step >= 0; --step) {
    Real<P>* const terms = exchange + (block.group * 2 + (step & 1)) * plan.slices * slice_terms;
    cell.advance(step);
    if (block.has_cell) {
      AALSTM_UNROLL
      for (int g = 0; g < Cell::kGates; ++g) own_dz[g * plan.units] = to_operand<P>(cell.dz[g]);
    }
    __syncthreads();  // dz is whole, and the first time, the weights
    scatter_dh<P>(terms + block.slice * slice_terms, dz, weights, plan);

    auto arrival = grid.barrier_arrive();
    cell.record(step);
    cell.fetch(step - 1);
    grid.barrier_wait(std::move(arrival));  // every slice's terms are published

    dh.gather(terms);
    __syncthreads();  // dh's partial sums are whole
    if (block.place.live(step)) cell.dh = cell.earlier_dh(dh.total(block.cell));
  }
  cell.finish();
}

}  // namespace aalstm::cuda
