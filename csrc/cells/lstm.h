// The LSTM and the Aspect-Aware LSTM. Equation numbers are Xing and Tsang's.
#pragma once

#include "../cell.h"

namespace aalstm {

template <bool HasAspect>
struct LstmOf {
  // The rows of weight_hh in nn.LSTM's order, then those of weight_ha.
  enum { kInput, kForget, kCandidate, kOutput, kAspectInput, kAspectForget, kAspectOutput };

  static constexpr int kGates = kOwnGates + HasAspect * kAspectGates;
  static constexpr bool kHasAspect = HasAspect, kBoundsH = true, kTakesExtras = true;

  static AALSTM_INLINE constexpr CellLayout layout() {
    return {HasAspect, kGates, kOwnGates, CellLayout::kNone};
  }
  static AALSTM_INLINE constexpr bool is_sigmoid(int gate) { return gate != kCandidate; }

  template <class Math, class V>
  static AALSTM_DEVICE V squash(V c) {
    return Math::tanh(c);
  }

  template <class V>
  static AALSTM_DEVICE V h_of(V output_gate, V tanh_c) {
    return output_gate * tanh_c;  // (9)
  }

  template <class V>
  static AALSTM_DEVICE V next_c(const V (&gate)[kGates], V c_prev) {
    return gate[kForget] * c_prev + gate[kInput] * gate[kCandidate];  // (6)
  }

  template <class Math, class V>
  static AALSTM_DEVICE State<V> forward(V (&gate)[kGates], [[maybe_unused]] V aspect, V c_prev) {
    if constexpr (HasAspect) {
      gate[kAspectInput] = Math::sigmoid(gate[kAspectInput]);    // (1)
      gate[kAspectForget] = Math::sigmoid(gate[kAspectForget]);  // (3)
      gate[kAspectOutput] = Math::sigmoid(gate[kAspectOutput]);  // (7)
      gate[kInput] += gate[kAspectInput] * aspect;
      gate[kForget] += gate[kAspectForget] * aspect;
      gate[kOutput] += gate[kAspectOutput] * aspect;
    }
    gate[kInput] = Math::sigmoid(gate[kInput]);       // (2)
    gate[kForget] = Math::sigmoid(gate[kForget]);     // (4)
    gate[kCandidate] = Math::tanh(gate[kCandidate]);  // (5)
    gate[kOutput] = Math::sigmoid(gate[kOutput]);     // (8)
    const V c = next_c(gate, c_prev);
    return {h_of(gate[kOutput], squash<Math>(c)), c};
  }

  template <class V>
  static AALSTM_DEVICE void backward(V (&gate)[kGates], [[maybe_unused]] V aspect, V c_prev,
                                     V tanh_c, V dh, V& dc, V& d_aspect) {
    const V i = gate[kInput], f = gate[kForget], g = gate[kCandidate], o = gate[kOutput];
    dc += dh * o * (1 - tanh_c * tanh_c);
    gate[kInput] = dc * g * (i * (1 - i));
    gate[kForget] = dc * c_prev * (f * (1 - f));
    gate[kCandidate] = dc * i * (1 - g * g);
    gate[kOutput] = dh * tanh_c * (o * (1 - o));
    dc *= f;
    if constexpr (HasAspect) {
      const V a_i = gate[kAspectInput], a_f = gate[kAspectForget], a_o = gate[kAspectOutput];
      d_aspect += gate[kInput] * a_i + gate[kForget] * a_f + gate[kOutput] * a_o;
      gate[kAspectInput] = gate[kInput] * aspect * (a_i * (1 - a_i));
      gate[kAspectForget] = gate[kForget] * aspect * (a_f * (1 - a_f));
      gate[kAspectOutput] = gate[kOutput] * aspect * (a_o * (1 - a_o));
    }
  }
};

struct Lstm : LstmOf<false> {};
struct AspectLstm : LstmOf<true> {};

}  // namespace aalstm
