// The five precisions of the CUDA kernels.
#pragma once

#include <type_traits>

#include "../../cell.h"

namespace aalstm::cuda {

enum class Precision { kFp64, kFp32, kTf32, kFp16, kBf16 };

// Of the tensors' elements, which are also the products' operands.
AALSTM_INLINE constexpr int stored_bytes(Precision precision) {
  if (precision == Precision::kFp64) return 8;
  return precision == Precision::kFp32 || precision == Precision::kTf32 ? 4 : 2;
}

// Of sums and the cell state.
AALSTM_INLINE constexpr int state_bytes(Precision precision) {
  return precision == Precision::kFp64 ? 8 : 4;
}

AALSTM_INLINE constexpr int element_bytes(Precision precision, bool is_full_precision) {
  return is_full_precision ? state_bytes(precision) : stored_bytes(precision);
}

// That forward keeps of a cell, besides h: gates as they are stored, and c in the state's type.
AALSTM_INLINE constexpr int record_bytes(Precision precision, int gates) {
  return gates * stored_bytes(precision) + state_bytes(precision);
}

AALSTM_INLINE constexpr bool uses_tensor_cores(Precision precision) {
  return precision != Precision::kFp64 && precision != Precision::kFp32;
}

// Calls `use` with `precision` as a compile-time constant.
template <class Use>
void with_precision(Precision precision, Use use) {
  using P = Precision;
  if (precision == P::kFp64) use(std::integral_constant<P, P::kFp64>{});
  if (precision == P::kFp32) use(std::integral_constant<P, P::kFp32>{});
  if (precision == P::kTf32) use(std::integral_constant<P, P::kTf32>{});
  if (precision == P::kFp16) use(std::integral_constant<P, P::kFp16>{});
  if (precision == P::kBf16) use(std::integral_constant<P, P::kBf16>{});
}

}  // namespace aalstm::cuda
