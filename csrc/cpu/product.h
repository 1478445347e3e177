// The matrix product behind every multiply-add of the kernel.
//
// Each element of the result is summed in the order of k, whatever the tile that holds it. Results
// therefore depend neither on the number of threads nor on a row's place in the batch.
#pragma once

#include "panels.h"

namespace aalstm::cpu::AALSTM_ISA {

// How the left factor is stored: as (rows, depth), or as (depth, rows) within a single panel.
enum class Left { kPlain, kTransposed };

// A tile holds rows x panels lines of sums, one row of the right factor, and one broadcast.
constexpr int kTileRows = std::min(8, (kRegisters - 1) / kLineVectors - 1);

constexpr int tile_panels(int rows) {
  return std::min(4, (kRegisters - 1) / ((rows + 1) * kLineVectors));
}

template <class T>
struct Product {
  Panels<T> result;  // (rows, panels)
  Panels<T> left;    // (rows, depth), or its transpose
  Panels<T> right;   // (depth, panels)
  Index depth;
  bool add;  // to what the result holds, instead of replacing it
  // Elements from this right factor to that of the caller's next product. If negative, the caller
  // is sweeping from the last panel to the first, and so does this product.
  Index onward = 0;
};

template <Left Layout, int Rows, int Width, class T>
void multiply_tile(const Product<T>& p, Index row, Index panel, Lookahead next) {
  constexpr int kVectors = Width * kLineVectors;
  constexpr bool kPlain = Layout == Left::kPlain;
  constexpr Index kRowStride = kPlain ? kLine<T> : 1, kDepthStride = kPlain ? 1 : kLine<T>;
  const auto vector_at = [](T* first, Index stride, int v) {
    return first + v / kLineVectors * stride + v % kLineVectors * kLanes<T>;
  };

  Vector<T> sums[Rows][kVectors] = {};
  const T* left = p.left.data + row * kRowStride;
  T* right = p.right.line(panel, 0);
  const auto add_term = [&](Index k) __attribute__((always_inline)) {
    Vector<T> factors[kVectors];
    AALSTM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      factors[v] = load(vector_at(right + k * kLine<T>, p.right.stride, v));
    }
    // With fewer rows, the tile's own reads already take all the bandwidth.
    if constexpr (kPlain && Rows > 2) next.fetch_next();
    AALSTM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const T scalar = left[r * kRowStride + k * kDepthStride];
      AALSTM_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] += scalar * factors[v];
    }
  };

  Index remaining = p.depth;
  for (; remaining > kLine<T>; remaining -= kLine<T>) {
    _Pragma("GCC unroll 4") for (Index k = 0; k < kLine<T>; ++k) add_term(k);
    left += kPlain ? p.left.stride : kLine<T> * kLine<T>;
    right += kLine<T> * kLine<T>;
  }
  _Pragma("GCC unroll 1") for (Index k = 0; k < remaining; ++k) add_term(k);

  T* const result = p.result.line(panel, row);
  const Index stride = p.result.stride;
  const bool add = p.add;
  AALSTM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    AALSTM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* const to = vector_at(result + r * kLine<T>, stride, v);
      store(to, add ? load(to) + sums[r][v] : sums[r][v]);
    }
  }
}

// Finds the instantiation for a tile whose size is known only at run time.
template <Left Layout, int Rows = kTileRows, int Width = tile_panels(Rows), class T>
AALSTM_INLINE void multiply_tile_of(Index rows, Index width, const Product<T>& p, Index row,
                                    Index panel, Lookahead next) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile_of<Layout, Rows - 1>(rows, width, p, row, panel, next);
  }
  if constexpr (Width > 1) {
    if (width < Width)
      return multiply_tile_of<Layout, Rows, Width - 1>(rows, width, p, row, panel, next);
  }
  multiply_tile<Layout, Rows, Width>(p, row, panel, next);
}

// Cuts `total` into the fewest parts of at most `most`, as evenly as possible: 16 rows as 6 + 5 + 5
// keep the multipliers busy, where the last of 6 + 6 + 4 would wait on its own sums.
struct EvenParts {
  Index count, small, large_count;

  EvenParts(Index total, Index most)
      : count(ceil_div(total, most)), small(total / count), large_count(total % count) {}

  Index size(Index part) const { return small + (part < large_count); }
  Index begin(Index part) const { return part * small + std::min(part, large_count); }
};

template <Left Layout = Left::kPlain, class T>
void multiply(const Product<T>& product, Index rows, Index panels) {
  if (rows <= 0) return;
  const EvenParts heights(rows, kTileRows);
  const EvenParts widths(panels, tile_panels(static_cast<int>(heights.size(0))));
  const auto strip = [&](Index turn) {
    return product.onward < 0 ? widths.count - 1 - turn : turn;
  };
  // Rows innermost, so that a strip of the right factor comes from far away only once. Its tiles
  // share the work of fetching the strip after it.
  for (Index turn = 0; turn < widths.count; ++turn) {
    const bool last = turn + 1 == widths.count;
    const Index now = strip(turn), then = strip(last ? 0 : turn + 1);
    Lookahead next(product.right.data,
                   widths.begin(then) * product.right.stride + (last ? product.onward : 0),
                   std::min<Index>(kLineBytes, widths.size(then) * kLineBytes / heights.count));
    for (Index i = 0, row = 0; i < heights.count; row += heights.size(i++)) {
      multiply_tile_of<Layout>(heights.size(i), widths.size(now), product, row, widths.begin(now),
                               next);
      next.skip(product.depth);
    }
  }
}

}  // namespace aalstm::cpu::AALSTM_ISA
