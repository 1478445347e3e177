// What a cell is: the arithmetic of one hidden unit at one token. Each is a header in cells/.
//
// `V` is a scalar on the GPU and a SIMD vector on the CPU; `Math` supplies sigmoid and tanh for it.
// A cell has these static members:
//
//   layout(), kGates     see CellLayout
//   kHasAspect
//   kBoundsH             |h| <= 1 after any step, which leaves a GPU's exchange a bit to spare
//   kTakesExtras         the regularisers, an input_index, every step's c, and a projection
//   is_sigmoid(gate)     what forward leaves there lies from 0 to 1
//   forward<Math>(gate, aspect, c_prev)
//       Returns the next state. `gate` comes in holding the affine part of each gate, and leaves
//       holding what backward needs of it.
//   next_c(gate, c_prev), squash<Math>(c), h_of(last own gate, squashed c)
//       The parts of that, from which backward works the state out again.
//   backward(gate, aspect, c_prev, squashed c, dh, dc, d_aspect)
//       `gate` leaves holding the gradient of each affine part. `dc` goes from the gradient of c to
//       that of c_prev. `d_aspect` gains what reaches the aspect through no matrix.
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

// Every cell has four gates of its own, and with an aspect three more.
constexpr int kOwnGates = 4;
constexpr int kAspectGates = 3;

// All that the products around the recurrence know of a cell.
struct CellLayout {
  static constexpr std::int8_t kNone = 127;

  std::int8_t number;  // in cells/all.h
  std::int8_t gates;
  std::int8_t weight_gates;  // of H rows each in weight_ih and weight_hh. x enters the first gates.
  std::int8_t without_h;     // the gate that h does not enter, or kNone

  AALSTM_INLINE constexpr bool has_aspect() const { return gates > kOwnGates; }
  AALSTM_INLINE constexpr int gates_with_h() const { return gates - (without_h != kNone); }
  AALSTM_INLINE constexpr bool takes_h(int gate) const { return gate < gates && gate != without_h; }

  // Such a gate's place in weight_hh, with weight_ha beneath it.
  AALSTM_INLINE constexpr int place_of(int gate) const { return gate - (gate > without_h); }

  // Forward keeps each gate for backward, and after them a cell state.
  AALSTM_INLINE constexpr int saved() const { return gates + 1; }
};

template <class V>
struct State {
  V h, c;
};

template <class Cell, class Math, int Gates, class V>
AALSTM_DEVICE V squashed_c(const V (&gate)[Gates], V c_prev) {
  return Cell::template squash<Math>(Cell::next_c(gate, c_prev));
}

// Zoneout (Krueger et al., 2017). `kept` is the share of each old value that stays: 0 or 1 in
// training, and the probability itself afterwards.
template <class Cell, class Math, int Gates, class V>
AALSTM_DEVICE State<V> zoned_forward(V (&gate)[Gates], V aspect, State<V> old, State<V> kept) {
  const State<V> fresh = Cell::template forward<Math>(gate, aspect, old.c);
  return {kept.h * old.h + (1 - kept.h) * fresh.h, kept.c * old.c + (1 - kept.c) * fresh.c};
}

// As a cell's backward. `dh` leaves as the part of h_prev's gradient that passes the gates by.
template <class Cell, class Math, int Gates, class V>
AALSTM_DEVICE void zoned_backward(V (&gate)[Gates], V aspect, V c_prev, State<V> kept, V& dh, V& dc,
                                  V& d_aspect) {
  V through = (1 - kept.c) * dc;
  Cell::backward(gate, aspect, c_prev, squashed_c<Cell, Math>(gate, c_prev), (1 - kept.h) * dh,
                 through, d_aspect);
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
