// Matrix products: the order of their tiles, and what each fetches for the next.
//
// All of them work in strips: the few blocks of the right factor that fit a tile, against every row
// of the left. A strip then comes from far away only once.
#pragma once

#include "packing.h"
#include "tile.h"

namespace aalstm::cpu::AALSTM_ISA {

// How a product is cut into tiles: in the way that loads least. A tile loads each of its rows and
// blocks for every term, and prefetches once. Some processors manage one load for two
// multiply-adds.
struct Tiling {
  EvenParts rows, strips;

  Tiling(Index row_count, Range blocks) : Tiling(row_count, blocks, kTileRows) {
    for (int height = kTileRows - 1; height >= kLowestTallTile; --height) {
      if (tile_blocks(height) == tile_blocks(height + 1)) continue;
      const Tiling other(row_count, blocks, height);
      if (other.loads_ < loads_) *this = other;
    }
  }

 private:
  static constexpr int kLowestTallTile = 5;

  Tiling(Index row_count, Range blocks, int height)
      : rows({0, row_count}, height),
        strips(blocks, tile_blocks(static_cast<int>(rows[0].size()))),
        loads_(strips.count() * row_count + rows.count() * (blocks.size() + strips.count())) {}

  Index loads_;
};

template <Left Layout, class E>
void multiply_strip(const Product<E>& product, const EvenParts& rows, Range blocks, Upcoming one,
                    Upcoming other) {
  const Index turns = lookahead_turns(Layout) * (product.depth / kTerms<E> / kUnrolledWords);
  Lookaheads ahead{Lookahead(one, turns * rows.count()), Lookahead(other, turns * rows.count())};
  for (Index i = 0; i < rows.count(); ++i) {
    tile_of<Layout, E>(rows[i].size(), blocks.size())(product, rows[i].begin, blocks.begin, ahead);
    for (Lookahead& each : ahead) each.skip(turns);
  }
}

// With packed weights for the right factor. `onward` counts the elements from it to that of the
// caller's next product. If that is negative, the caller is sweeping from the last block to the
// first, and so does this product.
template <class E>
void multiply_packed(const Product<E>& product, Index rows, Index blocks, Index onward) {
  const Tiling tiling(rows, {0, blocks});
  const EvenParts& strips = tiling.strips;
  const Index stride = product.right.stride;
  for (Index turn = 0; turn < strips.count(); ++turn) {
    const bool last = turn + 1 == strips.count();
    const Range then = strips.in_sweep(onward, last ? 0 : turn + 1);
    const Upcoming next = Upcoming::at(
        product.right.data, then.begin * stride + (last ? onward : 0), then.size() * stride);
    multiply_strip<Left::kPlain>(product, tiling.rows, strips.in_sweep(onward, turn),
                                 next.part(0, 2), next.part(1, 2));
  }
}

// Operands that a product reads again and again are cut to this many lines a row. With a chunk's
// rows, that is half a megabyte, which stays in the second-level cache.
constexpr Index kCachedLines = 20;

// Whether the weights are the right factor, or its transpose.
enum class Right { kPlain, kTransposed };

// Some blocks of result (+)= left * weights, for weights that are used too seldom to keep packed.
// Each strip is packed just before its use, on the stack, and never leaves the cache.
template <Right Layout, class E>
void multiply_unpacked(Panels<Sum<E>> result, Panels<E> left, Matrix<const E> weights, Index rows,
                       Range blocks, bool add) {
  constexpr bool kPlain = Layout == Right::kPlain;
  constexpr Index kStride = (kCachedLines * kBlock<E> + 1) * kLine<E>;
  alignas(kLineBytes) E buffer[kTileBlocks * kStride];
  const Panels<E> packed{buffer, kStride};

  const Index depth = kPlain ? weights.rows : weights.columns;
  const Index columns = kPlain ? weights.columns : weights.rows;
  const EvenParts bands({0, panel_count<E>(depth)}, kCachedLines);
  const Tiling tiling(rows, blocks);
  const EvenParts& strips = tiling.strips;
  for (Index i = 0; i < bands.count(); ++i) {
    const Range terms{bands[i].begin * kLine<E>, std::min(depth, bands[i].end * kLine<E>)};
    for (Index j = 0; j < strips.count(); ++j) {
      const Range across = columns_of<E>(strips[j], columns);
      const Matrix<const E> part =
          kPlain ? weights.part(terms, across) : weights.part(across, terms);
      kPlain ? pack(packed, part) : pack_transposed(packed, part);
      const Index size = part.rows * part.stride;
      // The rows below the strip, or a share of those below the band: the next gate's, at the last.
      const Upcoming next =
          kPlain ? Upcoming::at(weights.row(terms.begin), size, size).part(j, strips.count())
                 : Upcoming::at(part.data, size, size);
      const Product<E> product{result.from(strips[j].begin, 0), left.from(bands[i].begin, 0),
                               packed, terms.size(), add || i > 0};
      multiply_strip<Left::kPlain>(product, tiling.rows, {0, strips[j].size()}, next.part(0, 2),
                                   next.part(1, 2));
    }
  }
}

// gradient (+)= left^T * right, for up to a block of the gradient's rows. It fetches the block of
// rows below, and `next_left`.
template <class E>
void multiply_transposed(Matrix<Sum<E>> gradient, Panels<E> left, Panels<E> right, Index depth,
                         bool add, Upcoming next_left) {
  using T = Sum<E>;
  const Tiling tiling(gradient.rows, {0, block_count<E>(gradient.columns)});
  const EvenParts& strips = tiling.strips;
  const Index size = kBlock<E> * gradient.stride;
  const Upcoming below = Upcoming::at(gradient.data, size, size);
  for (Index i = 0; i < strips.count(); ++i) {
    const Range across = columns_of<E>(strips[i], gradient.columns);
    const auto multiply_into = [&](Result<T> result, bool add_to_it) {
      multiply_strip<Left::kTransposed>(
          Product<E>{result, left, right.from(strips[i].begin, 0), depth, add_to_it}, tiling.rows,
          {0, strips[i].size()}, next_left.part(i, strips.count()), below.part(i, strips.count()));
    };
    if (across.size() % kBlock<E> == 0) {
      multiply_into({gradient.data + across.begin, gradient.stride}, add);
    } else {  // a whole block would spill into the next row
      alignas(kLineBytes) T buffer[kTileBlocks * kBlock<E> * kLine<T>];
      const Panels<T> sums{buffer, kBlock<E> * kLine<T>};
      multiply_into(sums, false);
      for (Index row = 0; row < gradient.rows; ++row) {
        write_row(gradient.row(row) + across.begin, sums, row, across.size(), add);
      }
    }
  }
}

}  // namespace aalstm::cpu::AALSTM_ISA
