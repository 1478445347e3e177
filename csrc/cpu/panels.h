// The one matrix layout inside the kernel.
//
// A panel is a strip of columns one cache line wide, stored row after row. A matrix of panels can
// be the left factor of a product, its transpose, the right factor or the result, so no float or
// double intermediate is ever repacked; and two threads never write to one cache line of sums.
//
// A block is the columns of one line of sums. That is a panel, or in bfloat16 half of one. There a
// right or transposed factor fills its lines with a block of two rows, interleaved: see factors.h.
#pragma once

#include <algorithm>

#include "line.h"
#include "range.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class E>
constexpr Index kBlock = kLine<Sum<E>>;

template <class E>
constexpr Index panel_count(Index columns) {
  return ceil_div(columns, kLine<E>);
}

template <class E>
constexpr Index block_count(Index columns) {
  return ceil_div(columns, kBlock<E>);
}

// How many of a matrix's `columns` lie in this block: fewer than kBlock only in the last.
template <class E>
constexpr Index block_width(Index block, Index columns) {
  return std::min(kBlock<E>, columns - block * kBlock<E>);
}

template <class E>
struct Panels {
  E* data;
  Index stride;  // elements from one panel to the next

  E* line(Index panel, Index row) const { return data + panel * stride + row * kLine<E>; }
  Panels from(Index panel, Index row) const { return {line(panel, row), stride}; }

  E* block(Index index, Index row) const {
    return line(index / kTerms<E>, row) + index % kTerms<E> * kBlock<E>;
  }
  AALSTM_INLINE Line<Sum<E>> at(Index index, Index row) const {
    return Line<Sum<E>>::at(block(index, row));
  }
};

// Cuts matrices out of a workspace. Over a null workspace it only adds up their sizes.
class Arena {
 public:
  explicit Arena(void* workspace) : workspace_(static_cast<char*>(workspace)) {}

  template <class E>
  Panels<E> take(Index panels, Index rows) {
    // An odd number of lines keeps one row of successive panels out of one cache set.
    const Index lines = rows | 1;
    void* const data = workspace_ ? workspace_ + bytes_ : nullptr;
    bytes_ += panels * lines * kLineBytes;
    return {static_cast<E*>(data), lines * kLine<E>};
  }

  // Room for a (rows, columns) result or left factor.
  template <class E>
  Panels<E> matrix(Index rows, Index columns) {
    return take<E>(panel_count<E>(columns), rows);
  }

  // Room for a right factor.
  template <class E>
  Panels<E> right_factor(Index depth, Index blocks) {
    return take<E>(blocks, word_count<E>(depth));
  }

  Index bytes() const { return bytes_; }

 private:
  char* workspace_;
  Index bytes_ = 0;
};

}  // namespace aalstm::cpu::AALSTM_ISA
