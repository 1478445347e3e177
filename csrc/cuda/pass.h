// What the CUDA kernels take and give: a whole pass of one layer, in one or both directions, over
// tensors as the caller has them.
//
// Plain C++, so that the binding needs no CUDA compiler.
#pragma once

#include <cstddef>
#include <functional>

#include "../arguments.h"
#include "platform/device.h"
#include "products/blas.h"

namespace aalstm::cuda {

// A tensor in device memory. It holds the precision's stored type, unless autocast left it in
// float32, where the pass is in 16 bits.
template <class Void>
struct Array {
  Void* data = nullptr;
  bool is_full_precision = false;
};

// A dense batch has none of these.
struct Lengths {
  const Index* on_device;  // (B); clamped to [0, T] before use
  Index* checked_copy;     // (B): where to copy those, asserting their range
  // On the host: the count of tokens before each of the B sequences, and then of them all. If the
  // batch is packed they are in the order of its ranks, and the first row of each step follows.
  const int* table;
  Index table_size;
  const Index* ranks;  // (B) on the device, and clamped; null if the batch is in that order

  bool is_ragged() const { return table || on_device; }
};

struct Request {
  Shape shape;
  Index input_size;  // I
  Lengths lengths;
  InputsOf<Array<const void>> in;
  Extras<void> extras;  // its input_index is clamped too
  bool has_cells;
  Strides x_strides;
  bool has_float32_c;  // in a pass in 16 bits: c0, c_n and their gradients are float32

  bool is_packed() const { return x_strides.is_packed; }
  // That y and the reserve have rows for.
  Index tokens() const { return is_packed() ? lengths.table[shape.batch] : shape.tokens(); }

  // The reserve's bytes before its h, which is (tokens, D * H) in the stored type, as the cells
  // number their tokens.
  Index reserved_h_offset(Precision precision) const {
    return shape.directions * tokens() * shape.reserve_width() *
           record_bytes(precision, shape.cell.gates);
  }

  // Whether it takes the kernels that have the regularisers, and can write every step's c.
  bool is_extended() const { return has_cells || extras.regularises(); }
  // An empty index has no address.
  bool shares_inputs() const { return extras.input_index || extras.sentences != shape.batch; }
};

// Every algorithm lays out the reserve alike (see Reserve), so the two passes need not use the same
// one.
struct ForwardRequest : Request {
  static constexpr Pass kPass = Pass::kForward;
  Outputs<void> out;
  Strides y_strides;
  void* reserve;  // null when no backward will follow
};

struct BackwardRequest : Request {
  static constexpr Pass kPass = Pass::kBackward;
  const void* reserve;
  Outputs<const void> grad_out;
  InputsOf<Array<void>> grad_in;
  Strides dy_strides, dx_strides;
};

// Where one pass runs.
struct Context {
  Device device;
  void* stream;
  const Blas& blas;  // queues on `stream` too
  // Device memory, 256-byte aligned, that stays valid for the work queued on `stream`.
  std::function<void*(std::size_t bytes)> allocate;
};

struct Plan;

// Defined in pass.cuh, and compiled once for each precision. Each queues a pass, and never waits
// for the device. It is false if the device refused the recurrence's grid: no kernel writes an
// input, so another plan can then start again. Any other CUDA error throws std::runtime_error.
template <Precision P>
struct Launcher {
  static bool run(const ForwardRequest& request, const Plan& plan, const Context& context);
  static bool run(const BackwardRequest& request, const Plan& plan, const Context& context);
};

}  // namespace aalstm::cuda
