// A pass as its cells see it, once staging has converted what they cannot read.
//
// Pointers are to contiguous device memory of the precision's stored type, steps first. An input
// that no cell reads is null.
#pragma once

#include "../../arguments.h"
#include "../products/blas.h"

namespace aalstm::cuda {

struct Call {
  Shape shape;
  const Index* lengths;  // (B), or null; clamped to [0, T] before use
  // (B): where each sequence starts among the products' rows, if those leave the padding out.
  // Otherwise they are laid out like x.
  const int* first_rows;
  // y, the cells, their gradients and the reserve then leave the padding out in the same way.
  bool is_packed;
  Index tokens;  // that those have rows for
  Inputs<const void> in;
  Extras<void> extras;
  bool has_float32_c;  // c0, c_n and their gradients are then of the state's type
};

struct ForwardArguments : Call {
  Outputs<void> out;
  void* reserve;          // null when no backward will follow
  Index y_to_reserved_h;  // in bytes. The two are laid out alike, so one address serves both.
  // The products that do not depend on h, without their biases; see Projected.
  Matrix<void> from_x;       // (D, rows, 4H)
  Matrix<void> from_aspect;  // (D, B, 3H), with an aspect
};

struct BackwardArguments : Call {
  const void* reserve;
  Outputs<const void> grad_out;
  void *grad_h0, *grad_c0;
  // What the recurrence leaves for the products after it. dz is the gradient of each gate's affine
  // part, and G the number of gates.
  Matrix<void> dz;             // (D, rows, G * H); the cells write only live tokens
  Matrix<void> dz_sums;        // (D, B, G * H), of the state's type: dz summed over the steps
  Matrix<void> d_from_aspect;  // (D, B, 3H): the last three of those sums, rounded
  Matrix<void> d_aspect;       // (D, B, H), of the state's type: through the products a * A alone
};

}  // namespace aalstm::cuda
