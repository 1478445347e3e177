// The arrays of one layer's call, as aalstm_cuda/_call.py names them.
//
// All are contiguous but those that have Strides, and no result overlaps another array. A null
// input is absent (zeros); a null gradient is not wanted, and is not computed.
#pragma once

#include "shape.h"

namespace aalstm {

// Where a tensor has each token's row, in elements. A packed tensor has rows for live tokens alone,
// `sequence` apart.
struct Strides {
  Index step, sequence, column;
  bool is_packed;
};

// One direction's parameters, or their gradients. A GRU has 3H for 4H.
template <class Array>
struct WeightsOf {
  Array weight_ih;  // (4H, I)
  Array weight_hh;  // (4H, H)
  Array bias_ih;    // (4H)
  Array bias_hh;    // (4H)
  Array weight_aa;  // (3H, H)
  Array weight_ha;  // (3H, H)
  Array bias_a;     // (3H)
};

// The differentiable arguments of a layer, or their gradients. Here and in Outputs, the cell state
// may have more bits than the rest.
template <class Array, class StateArray = Array>
struct InputsOf {
  Array x;        // (T, S, I), where S is B unless there is an input_index
  Array aspect;   // (B, H)
  Array h0;       // (D, B, H)
  StateArray c0;  // (D, B, H)
  WeightsOf<Array> weights[kMaxDirections];
};

template <class T>
using Weights = WeightsOf<T*>;
template <class T, class State = T>
using Inputs = InputsOf<T*, State*>;

// The results of a layer, or their gradients.
template <class T, class State = T>
struct Outputs {
  T* y;        // (T, B, D * H)
  T* h_n;      // (D, B, H)
  State* c_n;  // (D, B, H)
  T* cells;    // like y; null unless it was asked for
};

// What a call may add to the plain layer. `Real` is the type of the cell state.
template <class Real>
struct Extras {
  Index sentences;                     // S
  const Index* input_index;            // (B): the sentence of x that each sequence reads
  const Real* h_scale;                 // (D, B, H): multiplies h on its way into the gates
  const std::uint32_t* zoneout_seeds;  // (D, B, H), in training; see draw_kept
  double zoneout;
  std::int32_t zoneout_threshold;

  AALSTM_INLINE bool regularises() const { return h_scale || zoneout > 0; }
};

}  // namespace aalstm
