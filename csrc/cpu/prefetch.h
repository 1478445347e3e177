// Asking for memory before it is needed. An address here need not be valid.
#pragma once

#include <algorithm>

#include "simd.h"

namespace aalstm::cpu::AALSTM_ISA {

template <class T>
AALSTM_INLINE std::uintptr_t address_of(const T* base, Index ahead) {
  return reinterpret_cast<std::uintptr_t>(base) + ahead * sizeof(T);
}

// Starts fetching the line `ahead` elements past `base`. The loops that use this touch many short
// runs of lines, which the processor does not predict.
template <class T>
AALSTM_INLINE void prefetch(const T* base, Index ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(address_of(base, ahead)));
}

// A run of memory that a product fetches for whatever follows it.
struct Upcoming {
  std::uintptr_t address;
  Index bytes;

  template <class T>
  static Upcoming at(const T* base, Index ahead, Index count) {
    return {address_of(base, ahead), count * Index{sizeof(T)}};
  }

  Upcoming part(Index index, Index parts) const {
    const Index size = ceil_div(bytes, parts);
    return {address + index * size, size};
  }
};

// Brings a run into the second-level cache in even steps, or as much of it as a line a turn covers.
// Bursts would take up the buffers through which the product's own operands arrive.
class Lookahead {
 public:
  Lookahead(Upcoming run, Index turns)
      : address_(run.address),
        step_(std::min<Index>(kLineBytes, ceil_div(run.bytes, std::max<Index>(turns, 1)))) {}

  AALSTM_INLINE void fetch_next() {
    __builtin_prefetch(reinterpret_cast<const void*>(address_), /*write=*/0, /*locality=*/2);
    skip(1);
  }
  AALSTM_INLINE void skip(Index turns) { address_ += turns * step_; }

 private:
  std::uintptr_t address_, step_;
};

}  // namespace aalstm::cpu::AALSTM_ISA
