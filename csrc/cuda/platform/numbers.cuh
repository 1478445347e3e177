// The types and scalar maths of each precision.
#pragma once

#include <cstring>

#include "geometry.h"
#include "precision.h"
#include "toolkit.cuh"

namespace aalstm::cuda {

namespace wmma = nvcuda::wmma;

template <Precision P>
using Stored = std::conditional_t<
    P == Precision::kFp16, __half,
    std::conditional_t<P == Precision::kBf16, __nv_bfloat16,
                       std::conditional_t<P == Precision::kFp64, double, float>>>;

template <Precision P>
using Real = std::conditional_t<P == Precision::kFp64, double, float>;

// The type of the products with x and with the aspect. Rounding them to bfloat16's 8 bits would be
// a quarter of the error in a long sequence's gradients.
template <Precision P>
using Projected = std::conditional_t<P == Precision::kBf16, float, Stored<P>>;

// TF32 and bf16 tensor cores came with sm_80. The host never launches those kernels on older code.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define AALSTM_HAS_SM_80 0
#else
#define AALSTM_HAS_SM_80 1
#endif

// And clusters with sm_90.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define AALSTM_HAS_SM_90 0
#else
#define AALSTM_HAS_SM_90 1
#endif

#ifndef AALSTM_RUNS_SM_80  // the emulator decides as it runs
#define AALSTM_RUNS_SM_80 AALSTM_HAS_SM_80
#endif

template <Precision P>
constexpr bool kCompiled = AALSTM_HAS_SM_80 || (P != Precision::kTf32 && P != Precision::kBf16);

// A value as a product may read it. Tensor cores leave the rounding to TF32 to their caller.
template <Precision P>
AALSTM_DEVICE Stored<P> to_operand(Real<P> value) {
#if AALSTM_HAS_SM_80
  if constexpr (P == Precision::kTf32) value = wmma::__float_to_tf32(value);
#endif
  return static_cast<Stored<P>>(value);
}

// An element of an array of the stored type, where an absent array is zeros.
template <Precision P>
AALSTM_DEVICE Real<P> read(const void* array, Index at) {
  return array ? static_cast<Real<P>>(static_cast<const Stored<P>*>(array)[at]) : 0;
}

// An absent array is not wanted.
template <Precision P>
AALSTM_DEVICE void write(void* array, Index at, Real<P> value) {
  if (array) static_cast<Stored<P>*>(array)[at] = static_cast<Stored<P>>(value);
}

// The same, for an array that may instead be of the state's type.
template <Precision P>
AALSTM_DEVICE Real<P> read(const void* array, Index at, bool is_full_precision) {
  return sizeof(Stored<P>) == 2 && is_full_precision ? read<Precision::kFp32>(array, at)
                                                     : read<P>(array, at);
}

template <Precision P>
AALSTM_DEVICE void write(void* array, Index at, Real<P> value, bool is_full_precision) {
  if (sizeof(Stored<P>) == 2 && is_full_precision)
    return write<Precision::kFp32>(array, at, static_cast<float>(value));
  write<P>(array, at, value);
}

struct ExactActivations {
  // Within 2 ulp, and 0 for a huge divisor. `/` branches to a slow path, which would keep the six
  // sigmoids of a cell from overlapping.
  static AALSTM_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + ::expf(-x)); }
  static AALSTM_DEVICE double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
  static AALSTM_DEVICE float tanh(float x) { return ::tanhf(x); }
  static AALSTM_DEVICE double tanh(double x) { return ::tanh(x); }
};

// Within 5e-5 of the value, a tenth of what rounding to TF32 or float16 costs.
struct FastActivations {
  static constexpr float kLog2E = 1.4426950408889634f;

  static AALSTM_DEVICE float sigmoid(float x) {
    return ptx::reciprocal(1 + ptx::exp2(-kLog2E * x));
  }
  static AALSTM_DEVICE float tanh(float x) {
    // Near 0 the difference cancels, and x itself is the closer.
    const float far = 1 - 2 * ptx::reciprocal(1 + ptx::exp2(2 * kLog2E * x));
    return ::fabsf(x) < 0x1p-7f ? x : far;
  }
};

template <Precision P>
using Activations = std::conditional_t<uses_tensor_cores(P), FastActivations, ExactActivations>;

// Elements that move in loads and stores of the widest kind.
template <class T, int N = kPackBytes / sizeof(T)>
struct alignas(kPackBytes) Pack {
  static constexpr int kSize = N;
  T at[N];
};

// Registers and the exchange hold operands in 32-bit words, the first in the lowest bits.
template <Precision P>
constexpr int kPerWord = 4 / stored_bytes(P);

template <Precision P>
AALSTM_DEVICE unsigned operand_bits(Stored<P> operand) {
  std::conditional_t<kPerWord<P> == 1, unsigned, unsigned short> bits;
  memcpy(&bits, &operand, sizeof bits);
  return bits;
}

// The word made of `element(0)` and, in 16 bits, `element(1)`.
template <Precision P, class Element>
AALSTM_DEVICE unsigned operand_word(Element element) {
  unsigned word = operand_bits<P>(to_operand<P>(element(0)));
  if constexpr (kPerWord<P> == 2) word |= operand_bits<P>(to_operand<P>(element(1))) << 16;
  return word;
}

// Two values of 16 bits, rounded to nearest.
template <Precision P>
AALSTM_DEVICE unsigned pair_of(float lower, float upper) {
  return AALSTM_RUNS_SM_80 ? ptx::pair_of<P>(lower, upper)
                           : operand_word<P>([&](int element) { return element ? upper : lower; });
}

template <Precision P>
AALSTM_DEVICE void split_pair(unsigned word, float& lower, float& upper) {
  Stored<P> halves[2];
  memcpy(static_cast<void*>(halves), &word, sizeof word);
  lower = static_cast<float>(halves[0]), upper = static_cast<float>(halves[1]);
}

template <class T>
AALSTM_DEVICE T* shared_array(Region region) {
  return static_cast<T*>(shared_memory(region.offset, region.bytes));
}

}  // namespace aalstm::cuda
