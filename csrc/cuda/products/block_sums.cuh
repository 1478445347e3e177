// Many long sums, each shared out among some of a block's threads so that its loads overlap.
#pragma once

#include "../platform/numbers.cuh"

namespace aalstm::cuda {

constexpr int kMostParts = 32, kMostSumsOfTile = 4;
// Every launch of jobs has this much.
constexpr Region kJobShared{0, (kMostSumsOfTile * kJobThreads + kMostParts) * sizeof(double)};

// A *tile* is a few sums that one thread works on together. Each of `parts` threads adds up every
// `parts`th term of them.
struct Tiling {
  Index tiles;
  int parts = 1;

  // With the fewest parts that leave a thread at most `most_terms` of `depth`.
  AALSTM_INLINE Tiling(Index tile_count, Index depth, int most_terms) : tiles(tile_count) {
    while (parts < kMostParts && parts * most_terms < depth) parts *= 2;
  }

  AALSTM_INLINE Index blocks() const { return ceil_div(tiles * parts, kJobThreads); }
};

// A thread's place in that. Neighbouring lanes should read neighbouring addresses, so they have the
// same tile if a sum's terms lie side by side, and otherwise the same part.
class BlockSums {
 public:
  int part;
  Index tile;  // a thread past the last tile repeats it, so that every load is in bounds

  AALSTM_DEVICE BlockSums(const Tiling& tiling, unsigned block, bool terms_are_adjacent)
      : tiling_(tiling), width_(kJobThreads / tiling.parts), first_(Index{block} * width_) {
    part = terms_are_adjacent ? threadIdx.x % tiling.parts : threadIdx.x / width_;
    local_ = terms_are_adjacent ? threadIdx.x / tiling.parts : threadIdx.x % width_;
    tile = first_ + local_ < tiling.tiles ? first_ + local_ : tiling.tiles - 1;
  }

  // The whole block calls this, once. It adds up the parts in their order, and one thread calls
  // `store(tile, i, total)` for each sum.
  template <class R, int N, class Store>
  AALSTM_DEVICE void finish(const R (&sums)[N], Store store) const {
    static_assert(N <= kMostSumsOfTile);
    if (tiling_.parts == 1) {
      AALSTM_UNROLL
      for (int i = 0; i < N; ++i) {
        if (first_ + local_ < tiling_.tiles) store(tile, i, sums[i]);
      }
      return;
    }
    R* const partials = shared_array<R>(kJobShared);  // (parts, N, tiles)
    const int pitch = N * width_ + 1;                 // odd, to keep the parts in different banks
    AALSTM_UNROLL
    for (int i = 0; i < N; ++i) partials[part * pitch + i * width_ + local_] = sums[i];
    __syncthreads();  // the partial sums are whole
    AALSTM_DO_NOT_UNROLL
    for (int at = threadIdx.x; at < N * width_; at += kJobThreads) {
      R total = 0;
      AALSTM_UNROLL_4
      for (int i = 0; i < tiling_.parts; ++i) total += partials[i * pitch + at];
      if (const Index own = first_ + at % width_; own < tiling_.tiles)
        store(own, at / width_, total);
    }
  }

 private:
  const Tiling tiling_;
  const int width_;  // the block's tiles
  const Index first_;
  int local_;
};

}  // namespace aalstm::cuda
