// What the CPU kernel takes and gives: one layer, one or both directions.
#pragma once

#include <array>
#include <type_traits>

#include "../arguments.h"

namespace aalstm::cpu {

class Schedule;

enum class BFloat16 : std::uint16_t {};

// For tensors of type E: the type of sums, of c, of the reserve and of the inputs' gradients.
template <class E>
using Sum = std::conditional_t<std::is_same_v<E, BFloat16>, float, E>;

// Each direction's (P, H) weights, or their gradients. Without a projection they are null.
template <class T>
using Projections = std::array<T*, kMaxDirections>;

template <class E>
struct Call {
  Shape shape;
  Index input_size;  // I
  Index h_size;      // H, or with a projection P, which then stands for H wherever h has it
  Inputs<const E, const Sum<E>> in;
  Projections<const E> weight_hr;
  Extras<Sum<E>> extras;
  const Schedule* schedule;
  int threads;
  Strides x_strides;  // the columns of every such tensor are adjacent

  // Backward finds h again as o * tanh(c). Where it is something else, the reserve keeps it.
  bool reserves_h() const { return extras.regularises() || weight_hr[0]; }
  Index reserve_slots() const { return shape.cell.saved() + reserves_h(); }
};

template <class E>
struct ForwardCall : Call<E> {
  Outputs<E, Sum<E>> out;
  Strides y_strides;
  Sum<E>* reserve;  // null when no backward will follow
};

template <class E>
struct BackwardCall : Call<E> {
  const Sum<E>* reserve;
  Outputs<const E, const Sum<E>> grad_out;
  Inputs<Sum<E>> grad_in;
  Projections<Sum<E>> grad_weight_hr;
  Strides dy_strides, dx_strides;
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
