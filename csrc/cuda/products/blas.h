// Matrix products by torch's own cuBLAS, on torch's handle. The module links neither.
#pragma once

#include <cstddef>

#include "../../shape.h"
#include "../platform/precision.h"

namespace aalstm::cuda {

// Row-major. `stride` is from one matrix of a batch to the next; both are in elements.
template <class Void>
struct Matrix {
  Void* data;
  Index pitch;
  Index stride = 0;
  bool is_full_precision =
      false;  // it has the state's type, not the stored one; never a product's factor

  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const Void>>>
  operator Matrix<Const>() const {
    return {data, pitch, stride, is_full_precision};
  }
};

struct Factor : Matrix<const void> {
  bool transposed = false;
};

inline Factor plain(const Matrix<const void>& matrix) { return {matrix, false}; }
inline Factor transposed(const Matrix<const void>& matrix) { return {matrix, true}; }

// result (rows, columns) = left (rows, depth) * right (depth, columns), for each of a batch.
struct Product {
  Index rows, columns, depth;
  Factor left, right;
  Matrix<void> result;
  bool accumulates = false;  // adds to the result; otherwise never reads it
  Index batch = 1;
};

// The entry points, as cublas_api.h declares them; its enums are ints.
struct BlasLibrary {
  int (*get_math_mode)(void* handle, int* mode);
  int (*set_math_mode)(void* handle, int mode);
  int (*set_workspace)(void* handle, void* workspace, std::size_t bytes);
  int (*gemm)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
              const void* alpha, const void* a, int a_type, int lda, const void* b, int b_type,
              int ldb, const void* beta, void* c, int c_type, int ldc, int compute_type,
              int algorithm);
  int (*gemm_batched)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                      const void* alpha, const void* a, int a_type, int lda, long long stride_a,
                      const void* b, int b_type, int ldb, long long stride_b, const void* beta,
                      void* c, int c_type, int ldc, long long stride_c, int batch, int compute_type,
                      int algorithm);
  const char* (*status_name)(int status);

  // Looks in `owner`, a library that is loaded already, and in those that it links. Throws
  // std::runtime_error if one is missing.
  static BlasLibrary find(const char* owner);
};

// While it lives, the handle multiplies in `precision`, whatever torch had set it to.
class Blas {
 public:
  Blas(const BlasLibrary& library, void* handle, Precision precision);
  ~Blas();
  Blas(const Blas&) = delete;

  // Until the handle's stream is next set.
  void use_workspace(void* workspace, std::size_t bytes) const;

  // Queues the product, whose sizes must be positive.
  void multiply(const Product& product) const;

 private:
  void check(int status, const char* call) const;

  const BlasLibrary& library_;
  void* const handle_;
  const Precision precision_;
  int callers_mode_ = 0;
};

}  // namespace aalstm::cuda
