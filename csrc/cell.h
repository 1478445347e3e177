// The Aspect-Aware LSTM cell and its derivative, for one hidden unit of one token.
//
// Every native kernel calls these functions. `V` is a scalar on the GPU and a SIMD vector on
// the CPU; `Math` supplies sigmoid and tanh for it. Equation numbers are Xing and Tsang's.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define AALSTM_INLINE __host__ __device__ __forceinline__
#define AALSTM_DEVICE __device__ __forceinline__
#elif defined(AALSTM_EMULATED) || defined(__SANITIZE_ADDRESS__)
// Forced inlining triples the time that these builds take, and they are not for speed.
#define AALSTM_INLINE inline
#define AALSTM_DEVICE inline
#else
#define AALSTM_INLINE inline __attribute__((always_inline))
#define AALSTM_DEVICE AALSTM_INLINE
#endif

namespace aalstm {

// The rows of weight_hh in nn.LSTM's order, then those of weight_ha.
enum Gate : int {
  kInput,
  kForget,
  kCandidate,
  kOutput,
  kAspectInput,
  kAspectForget,
  kAspectOutput
};

constexpr int kLstmGates = 4;
constexpr int kAspectGates = 3;

AALSTM_INLINE constexpr int gate_count(bool has_aspect) {
  return has_aspect ? kLstmGates + kAspectGates : kLstmGates;
}

// Forward keeps each activated gate for backward, and after them a cell state.
AALSTM_INLINE constexpr int saved_count(bool has_aspect) { return gate_count(has_aspect) + 1; }

template <class V>
struct State {
  V h, c;
};

// From the activated gates.
template <int Gates, class V>
AALSTM_DEVICE V next_c(const V (&gate)[Gates], V c_prev) {
  return gate[kForget] * c_prev + gate[kInput] * gate[kCandidate];  // (6)
}

// `gate` comes in holding the affine part of each gate, and leaves holding its activation.
template <class Math, int Gates, class V>
AALSTM_DEVICE State<V> cell_forward(V (&gate)[Gates], [[maybe_unused]] V aspect, V c_prev) {
  if constexpr (Gates > kLstmGates) {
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
  return {gate[kOutput] * Math::tanh(c), c};  // (9)
}

// `gate` comes in holding the activations, and leaves holding the gradient of each affine part.
// `dc` goes from the gradient of c to that of c_prev. `d_aspect` gains what flows through the three
// products a * A; the route through weight_aa is a matrix product, and is the caller's.
template <int Gates, class V>
AALSTM_DEVICE void cell_backward(V (&gate)[Gates], [[maybe_unused]] V aspect, V c_prev, V tanh_c,
                                 V dh, V& dc, V& d_aspect) {
  const V i = gate[kInput], f = gate[kForget], g = gate[kCandidate], o = gate[kOutput];
  dc += dh * o * (1 - tanh_c * tanh_c);
  gate[kInput] = dc * g * (i * (1 - i));
  gate[kForget] = dc * c_prev * (f * (1 - f));
  gate[kCandidate] = dc * i * (1 - g * g);
  gate[kOutput] = dh * tanh_c * (o * (1 - o));
  dc *= f;
  if constexpr (Gates > kLstmGates) {
    const V a_i = gate[kAspectInput], a_f = gate[kAspectForget], a_o = gate[kAspectOutput];
    d_aspect += gate[kInput] * a_i + gate[kForget] * a_f + gate[kOutput] * a_o;
    gate[kAspectInput] = gate[kInput] * aspect * (a_i * (1 - a_i));
    gate[kAspectForget] = gate[kForget] * aspect * (a_f * (1 - a_f));
    gate[kAspectOutput] = gate[kOutput] * aspect * (a_o * (1 - a_o));
  }
}

// Zoneout (Krueger et al., 2017). `kept` is the share of each old value that stays: 0 or 1 in
// training, and the probability itself afterwards.
template <class Math, int Gates, class V>
AALSTM_DEVICE State<V> zoned_forward(V (&gate)[Gates], V aspect, State<V> old, State<V> kept) {
  const State<V> fresh = cell_forward<Math>(gate, aspect, old.c);
  return {kept.h * old.h + (1 - kept.h) * fresh.h, kept.c * old.c + (1 - kept.c) * fresh.c};
}

// As cell_backward. `dh` leaves as the part of h_prev's gradient that passes the gates by.
template <class Math, int Gates, class V>
AALSTM_DEVICE void zoned_backward(V (&gate)[Gates], V aspect, V c_prev, State<V> kept, V& dh, V& dc,
                                  V& d_aspect) {
  V through = (1 - kept.c) * dc;
  cell_backward(gate, aspect, c_prev, Math::tanh(next_c(gate, c_prev)), (1 - kept.h) * dh, through,
                d_aspect);
  dh *= kept.h;
  dc = kept.c * dc + through;
}

// What a cell keeps at a step of training: 16 bits each of its own SplitMix32 stream, against the
// probability times 2^16. So no mask is ever stored. aalstm_cuda/backends/reference.py has its
// twin.
template <class T>
AALSTM_INLINE State<T> draw_kept(std::uint32_t seed, std::uint32_t step, std::int32_t threshold) {
  std::uint32_t word = seed + step * 0x9e3779b9u;
  word = (word ^ word >> 16) * 0x21f0aaadu;
  word = (word ^ word >> 15) * 0x735a2d97u;
  word ^= word >> 15;
  return {std::int32_t(word & 0xffff) < threshold ? T{1} : T{0},
          std::int32_t(word >> 16) < threshold ? T{1} : T{0}};
}

}  // namespace aalstm
