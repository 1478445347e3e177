// What the CPU kernel takes and gives: one layer, one or both directions.
//
// All arrays are contiguous and none overlaps another. A null input is absent (zeros); a null
// gradient is not wanted, and is not computed.
#pragma once

#include <type_traits>

#include "../shape.h"

namespace aalstm::cpu {

class Schedule;

enum class BFloat16 : std::uint16_t {};

// For tensors of type E: the type of sums, of the reserve and of the inputs' gradients.
template <class E>
using Sum = std::conditional_t<std::is_same_v<E, BFloat16>, float, E>;

// One direction's parameters, or their gradients.
template <class T>
struct Weights {
  T* weight_ih;  // (4H, I)
  T* weight_hh;  // (4H, H)
  T* bias_ih;    // (4H)
  T* bias_hh;    // (4H)
  T* weight_aa;  // (3H, H)
  T* weight_ha;  // (3H, H)
  T* bias_a;     // (3H)
};

// The differentiable arguments of a layer, or their gradients.
template <class T>
struct Inputs {
  T* x;       // (T, B, I)
  T* aspect;  // (B, H)
  T* h0;      // (D, B, H)
  T* c0;      // (D, B, H)
  Weights<T> weights[kMaxDirections];
};

// The results of a layer, or their gradients.
template <class T>
struct Outputs {
  T* y;    // (T, B, D * H)
  T* h_n;  // (D, B, H)
  T* c_n;  // (D, B, H)
};

template <class E>
struct Call {
  Shape shape;
  Index input_size;  // I
  Inputs<const E> in;
  const Schedule* schedule;
  int threads;
};

template <class E>
struct ForwardCall : Call<E> {
  Outputs<E> out;
  Sum<E>* reserve;  // null when no backward will follow
};

template <class E>
struct BackwardCall : Call<E> {
  const E* y;
  const Sum<E>* reserve;
  Outputs<const E> grad_out;
  Inputs<Sum<E>> grad_in;
};

// One pass compiled for one instruction set. `workspace` is 64-byte aligned scratch memory.
template <class PassCall>
struct Pass {
  Index (*workspace_bytes)(const PassCall&);
  void (*run)(const PassCall&, void* workspace);
};

template <class E>
struct Kernel {
  Pass<ForwardCall<E>> forward;
  Pass<BackwardCall<E>> backward;
};

}  // namespace aalstm::cpu
