// Copies between the caller's row-major arrays and panels.
#pragma once

#include "panels.h"
#include "prefetch.h"

namespace aalstm::cpu::AALSTM_ISA {

// `array + offset`, where an absent array stays absent.
template <class E>
AALSTM_INLINE E* offset_or_null(E* array, Index offset) {
  return array ? array + offset : nullptr;
}

// One block of a row of `columns` numbers, with zeros past its end. A null row is all zeros.
template <class E>
AALSTM_INLINE Line<Sum<E>> read_block(const E* row, Index block, Index columns) {
  if (!row) return 0;
  const E* const from = row + block * kBlock<E>;
  const Index width = block_width<E>(block, columns);
  if (width == kBlock<E>) return Line<Sum<E>>::at(from);
  E padded[kBlock<E>] = {};
  std::copy_n(from, width, padded);
  return Line<Sum<E>>::at(padded);
}

// Stores one block of a row of `columns` numbers, or adds to what is there.
template <class E>
AALSTM_INLINE void write_block(E* row, Index block, Index columns, Line<Sum<E>> line, bool add) {
  if (add) line += read_block(row, block, columns);
  E* const to = row + block * kBlock<E>;
  const Index width = block_width<E>(block, columns);
  if (width == kBlock<E>) return line.store_to(to);
  E padded[kBlock<E>];
  line.store_to(padded);
  std::copy_n(padded, width, to);
}

template <class To, class E>
void read_row(Panels<To> matrix, Index row, const E* from, Index columns) {
  for (Index block = 0; block < block_count<E>(columns); ++block) {
    prefetch(matrix.block(block, row), 4 * kLine<To>);
    read_block(from, block, columns).store_to(matrix.block(block, row));
  }
}

template <class E, class From>
void write_row(E* to, Panels<From> matrix, Index row, Index columns, bool add = false) {
  for (Index block = 0; block < block_count<E>(columns); ++block) {
    write_block(to, block, columns, matrix.at(block, row), add);
  }
}

// Fills some `words` rows of a (depth, columns) right factor, whose row k is at `row_at(k)`.
template <class E, class RowAt>
void pack_rows(Panels<E> right, Range words, Index depth, Index columns, RowAt row_at) {
  for (Index word = words.begin; word < words.end; ++word) {
    const Index k = word * kTerms<E>;
    if constexpr (kTerms<E> == 1) {
      read_row(right, word, row_at(k), columns);
    } else {
      const E *const first = row_at(k), *const second = k + 1 < depth ? row_at(k + 1) : nullptr;
      for (Index block = 0; block < block_count<E>(columns); ++block) {
        const Line<Sum<E>> a = read_block(first, block, columns);
        const Line<Sum<E>> b = read_block(second, block, columns);
        for (int i = 0; i < kLineVectors; ++i) {
          store_pairs(right.line(block, word) + i * kLanes<E>, a.part[i], b.part[i]);
        }
      }
    }
  }
}

// A row-major matrix in the caller's memory, or a rectangle of one.
template <class E>
struct Matrix {
  E* data;
  Index rows, columns, stride;

  E* row(Index index) const { return data + index * stride; }
  Matrix part(Range down, Range across) const {
    return {row(down.begin) + across.begin, down.size(), across.size(), stride};
  }
};

// The columns that these blocks hold, of `columns` in all.
template <class E>
Range columns_of(Range blocks, Index columns) {
  return {blocks.begin * kBlock<E>, std::min(columns, blocks.end * kBlock<E>)};
}

template <class E>
void pack(Panels<E> right, Matrix<const E> from) {
  pack_rows(right, {0, word_count<E>(from.rows)}, from.rows, from.columns, [&](Index k) {
    for (Index i = 0; i < from.columns + kLine<E>; i += kLine<E>) {
      prefetch(from.row(k), 8 * from.stride + i);
    }
    return from.row(k);
  });
}

// Makes up to a block of rows the columns of one panel of a right factor.
template <class E>
void pack_transposed_panel(E* panel, Matrix<const E> from) {
  using Words = Vector<Word<E>>;
  constexpr int n = kLanes<Word<E>>;
  constexpr Index kSquareDepth = n * kTerms<E>;
  // The last square overlaps the one before. What squares cannot cover is copied number by number.
  const Index in_squares = from.columns < kSquareDepth ? 0 : from.columns / kTerms<E> * kTerms<E>;
  for (Index next = 0; next < in_squares; next += kSquareDepth) {
    const Index k = std::min(next, in_squares - kSquareDepth);
    E* const to = panel + k * kBlock<E>;
    AALSTM_UNROLL
    for (int i = 0; i < n; ++i) {
      prefetch(from.data, kBlock<E> * (from.stride + k) + i * kLine<E>);  // the next panel's rows
      prefetch(to, (4 * n + i) * kLine<E>);
    }
    AALSTM_UNROLL
    for (Index first = 0; first < kBlock<E>; first += n) {
      Words square[n];
      AALSTM_UNROLL
      for (int i = 0; i < n; ++i) {
        square[i] = first + i < from.rows ? load_as<Words>(from.row(first + i) + k) : Words{};
      }
      transpose(square);
      AALSTM_UNROLL
      for (int i = 0; i < n; ++i) {
        std::memcpy(to + i * kLine<E> + first * kTerms<E>, &square[i], sizeof(Words));
      }
    }
  }
  for (Index k = in_squares; k < round_up(from.columns, kTerms<E>); ++k) {
    for (Index i = 0; i < kBlock<E>; ++i) {
      panel[k / kTerms<E> * kLine<E> + i * kTerms<E> + k % kTerms<E>] =
          i < from.rows && k < from.columns ? from.row(i)[k] : E{};
    }
  }
}

template <class E>
void pack_transposed(Panels<E> right, Matrix<const E> from) {
  for (Index block = 0; block < block_count<E>(from.rows); ++block) {
    pack_transposed_panel(
        right.line(block, 0),
        from.part(columns_of<E>({block, block + 1}, from.rows), {0, from.columns}));
  }
}

}  // namespace aalstm::cpu::AALSTM_ISA
