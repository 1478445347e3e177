// The tile of sums, held in registers, behind every multiply-add of the kernel.
//
// Each element of a result is summed in the order of k, whatever the tile that holds it. Results
// therefore depend neither on the number of threads nor on a row's place in the batch.
#pragma once

#include <array>

#include "panels.h"
#include "prefetch.h"

namespace aalstm::cpu::AALSTM_ISA {

// How the left factor is stored: as (rows, depth), or as (depth, rows) within a single panel.
enum class Left { kPlain, kTransposed };

// A tile holds rows x blocks lines of sums, one row of the right factor, and one broadcast.
constexpr int kTileRows = std::min(8, (kRegisters - 1) / kLineVectors - 1);

constexpr int tile_blocks(int rows) {
  return std::min(5, (kRegisters - 1) / ((rows + 1) * kLineVectors));
}

constexpr int kTileBlocks = tile_blocks(1);

// Where sums go: panels, or whole blocks of a row-major matrix.
template <class T>
struct Result {
  T* data;
  Index block_stride, row_stride;

  Result(Panels<T> panels) : data(panels.data), block_stride(panels.stride), row_stride(kLine<T>) {}
  Result(T* first, Index columns) : data(first), block_stride(kLine<T>), row_stride(columns) {}
};

template <class E>
struct Product {
  Result<Sum<E>> result;  // (rows, blocks)
  Panels<E> left;         // (rows, depth), or its transpose
  Panels<E> right;        // (depth, blocks)
  Index depth;
  bool add;  // to what the result holds, instead of replacing it
};

// A tile takes terms four words at a time, and meanwhile gives each of two lookaheads this many
// turns. The transposed products have little to fetch.
using Lookaheads = std::array<Lookahead, 2>;
constexpr int kUnrolledWords = 4;
constexpr int lookahead_turns(Left layout) { return layout == Left::kPlain ? 2 : 1; }

// Vector `v` of a row of lines that lie `stride` apart.
template <class E>
AALSTM_INLINE E* vector_at(E* first, Index stride, int v) {
  return first + v / kLineVectors * stride + v % kLineVectors * kLanes<E>;
}

template <Left Layout, int Rows, int Width, class E>
void multiply_tile(const Product<E>& p, Index row, Index block, const Lookaheads& lookaheads) {
  using T = Sum<E>;
  constexpr int kVectors = Width * kLineVectors;
  constexpr bool kPlain = Layout == Left::kPlain;
  constexpr Index kRowStride = kPlain ? kLine<E> : kTerms<E>;
  constexpr Index kWordStride = kPlain ? kTerms<E> : kLine<E>;

  Lookaheads ahead = lookaheads;
  Vector<T> sums[Rows][kVectors] = {};
  const E* left = p.left.data + row * kRowStride;
  const E* right = p.right.line(block, 0);
  const auto add_word = [&](Index k, bool half) __attribute__((always_inline)) {
    Vector<Word<E>> factors[kVectors];
    AALSTM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      factors[v] = load_as<Vector<Word<E>>>(vector_at(right + k * kLine<E>, p.right.stride, v));
    }
    AALSTM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      Word<E> word = load_as<Word<E>>(left + r * kRowStride + k * kWordStride);
      if constexpr (kTerms<E> == 2) word &= half ? kFirstTerm : ~0u;  // the padding may be NaN
      AALSTM_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = multiply_add(word, factors[v], sums[r][v]);
    }
  };
  const auto add_unrolled = [&]() __attribute__((always_inline)) {
    constexpr int kWordsPerTurn = kUnrolledWords / (2 * lookahead_turns(Layout));
    AALSTM_UNROLL
    for (int k = 0; k < kUnrolledWords; ++k) {
      // With fewer rows, the tile's own reads already take all the bandwidth.
      if (Rows > 2 && k % kWordsPerTurn == 0) ahead[k / kWordsPerTurn % 2].fetch_next();
      add_word(k, false);
    }
    left += kUnrolledWords * kWordStride;
    right += kUnrolledWords * kLine<E>;
  };

  Index terms = p.depth;
  if constexpr (kPlain) {
    for (; terms >= kLine<E>; terms -= kLine<E>) {
      // The next panel, which may lie in the cache of the thread that wrote it.
      AALSTM_UNROLL
      for (int r = 0; r < Rows; ++r) prefetch(left, p.left.stride + r * kLine<E>);
      AALSTM_NO_UNROLL
      for (Index k = 0; k < kBlock<E>; k += kUnrolledWords) add_unrolled();
      left += p.left.stride - kLine<E>;
    }
  } else {
    AALSTM_NO_UNROLL
    for (; terms >= kUnrolledWords * kTerms<E>; terms -= kUnrolledWords * kTerms<E>) add_unrolled();
  }
  AALSTM_NO_UNROLL
  for (Index k = 0; terms > 0; ++k, terms -= kTerms<E>) add_word(k, terms < kTerms<E>);

  const Result<T> result = p.result;
  const bool add = p.add;
  AALSTM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    T* const first = result.data + (row + r) * result.row_stride + block * result.block_stride;
    AALSTM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* const to = vector_at(first, result.block_stride, v);
      store(to, add ? load(to) + sums[r][v] : sums[r][v]);
    }
  }
}

template <class E>
using Tile = void (*)(const Product<E>&, Index row, Index block, const Lookaheads&);

template <Left Layout, class E, int... I>
constexpr std::array<Tile<E>, sizeof...(I)> tile_table(std::integer_sequence<int, I...>) {
  return {multiply_tile<Layout, I / kTileBlocks + 1,
                        std::min(I % kTileBlocks + 1, tile_blocks(I / kTileBlocks + 1)), E>...};
}

// The instantiation for a tile whose size is known only at run time.
template <Left Layout, class E>
Tile<E> tile_of(Index rows, Index blocks) {
  static constexpr auto kTiles =
      tile_table<Layout, E>(std::make_integer_sequence<int, kTileRows * kTileBlocks>{});
  return kTiles[(rows - 1) * kTileBlocks + blocks - 1];
}

}  // namespace aalstm::cpu::AALSTM_ISA
