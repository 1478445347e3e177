// The GRU, as torch defines it.
//
// Its candidate needs the terms from x and from h apart, and their gradients differ, so they count
// as two gates. c is h again, with all the bits of a sum: it is what the update gate keeps. The
// caller passes h0 as c0 too, and adds their gradients.
#pragma once

#include "../cell.h"

namespace aalstm {

struct Gru {
  enum { kReset, kUpdate, kCandidate, kCandidateFromH };

  static constexpr int kGates = kOwnGates;
  static constexpr bool kHasAspect = false, kBoundsH = false, kTakesExtras = false;

  static AALSTM_INLINE constexpr CellLayout layout() { return {2, kGates, 3, kCandidate}; }
  static AALSTM_INLINE constexpr bool is_sigmoid(int gate) { return gate < kCandidate; }

  template <class Math, class V>
  static AALSTM_DEVICE V squash(V c) {
    return c;
  }

  template <class V>
  static AALSTM_DEVICE V h_of(V, V c) {
    return c;
  }

  template <class V>
  static AALSTM_DEVICE V next_c(const V (&gate)[kGates], V c_prev) {
    return gate[kCandidate] + gate[kUpdate] * (c_prev - gate[kCandidate]);
  }

  template <class Math, class V>
  static AALSTM_DEVICE State<V> forward(V (&gate)[kGates], V /*aspect*/, V c_prev) {
    gate[kReset] = Math::sigmoid(gate[kReset]);
    gate[kUpdate] = Math::sigmoid(gate[kUpdate]);
    gate[kCandidate] = Math::tanh(gate[kCandidate] + gate[kReset] * gate[kCandidateFromH]);
    const V c = next_c(gate, c_prev);
    return {c, c};
  }

  template <class V>
  static AALSTM_DEVICE void backward(V (&gate)[kGates], V /*aspect*/, V c_prev, V /*c*/, V dh,
                                     V& dc, V& /*d_aspect*/) {
    const V r = gate[kReset], z = gate[kUpdate], n = gate[kCandidate];
    dc += dh;
    gate[kCandidate] = dc * (1 - z) * (1 - n * n);
    gate[kReset] = gate[kCandidate] * gate[kCandidateFromH] * (r * (1 - r));
    gate[kUpdate] = dc * (c_prev - n) * (z * (1 - z));
    gate[kCandidateFromH] = gate[kCandidate] * r;
    dc *= z;
  }
};

}  // namespace aalstm
