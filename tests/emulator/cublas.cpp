// The functions of cuBLAS that the kernels' host code looks up, as its manual describes them.
// They refuse what it refuses. The handle is just its math mode and its workspace.
#include <algorithm>
#include <vector>

#include "emulated_wmma.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

enum { kSuccess = 0, kInvalidValue = 7, kNotSupported = 15 };
enum { kReal32 = 0, kReal64 = 1, kRealHalf = 2, kRealBfloat = 14 };
enum { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };
enum { kTf32Math = 3, kNoReducedPrecisionReduction = 16 };

std::size_t size_of(int type) { return type == kReal64 ? 8 : type == kReal32 ? 4 : 2; }

template <class Use>
void with_type(int type, Use use) {
  if (type == kReal64) use(double{});
  if (type == kReal32) use(float{});
  if (type == kRealHalf) use(__half{});
  if (type == kRealBfloat) use(__nv_bfloat16{});
}

// op(matrix), dense and column-major.
template <class Sum, class T>
std::vector<Sum> operand(const T* matrix, bool transposed, long rows, long columns, long ld,
                         bool tf32) {
  std::vector<Sum> dense(rows * columns);
  for (long column = 0; column < columns; ++column) {
    for (long row = 0; row < rows; ++row) {
      const Sum value = Sum(matrix[transposed ? row * ld + column : column * ld + row]);
      dense[column * rows + row] = tf32 ? nvcuda::wmma::__float_to_tf32(value) : value;
    }
  }
  return dense;
}

}  // namespace

extern "C" {
__attribute__((visibility("default"))) emulator::BlasHandle blas_handle;
}

using emulator::BlasHandle;

EXPORT int cublasSetWorkspace_v2(BlasHandle* handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return kInvalidValue;
  return handle->workspace = workspace, handle->workspace_bytes = bytes, kSuccess;
}

EXPORT int cublasGetMathMode(void* handle, int* mode) {
  return *mode = static_cast<BlasHandle*>(handle)->math_mode, kSuccess;
}
EXPORT int cublasSetMathMode(void* handle, int mode) {
  return static_cast<BlasHandle*>(handle)->math_mode = mode, kSuccess;
}

EXPORT const char* cublasGetStatusName(int status) {
  return status == kInvalidValue ? "CUBLAS_STATUS_INVALID_VALUE" : "CUBLAS_STATUS_NOT_SUPPORTED";
}

EXPORT int cublasGemmStridedBatchedEx(void* handle, int transpose_a, int transpose_b, int m, int n,
                                      int k, const void* alpha, const void* a, int a_type, int lda,
                                      long long stride_a, const void* b, int b_type, int ldb,
                                      long long stride_b, const void* beta, void* c, int c_type,
                                      int ldc, long long stride_c, int batch, int compute_type,
                                      int) {
  const auto [mode, workspace, workspace_bytes] = *static_cast<BlasHandle*>(handle);
  if (std::min({m, n, k, batch}) < 1 || lda < (transpose_a ? k : m) ||
      ldb < (transpose_b ? n : k) || ldc < m)
    return kInvalidValue;
  const bool is_16_bit = size_of(a_type) == 2;
  if (a_type != b_type || (c_type != a_type && !(is_16_bit && c_type == kReal32)) ||
      (compute_type == kCompute64) != (a_type == kReal64) ||
      (compute_type == kComputeTf32 && is_16_bit)) {
    return kNotSupported;
  }
  // The real one accepts this, and may then lose accuracy.
  if (size_of(c_type) == 2 && !(mode & kNoReducedPrecisionReduction)) return kNotSupported;

  ++emulator::log.products;
  emulator::log.multiply_adds += long{m} * n * k * batch;
  const auto bits = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  const int operand_sizes = lda | ldb | (transpose_a ? k : m) | (transpose_b ? n : k);
  const std::uintptr_t all =
      bits(a) | bits(b) | bits(c) | operand_sizes * size_of(a_type) | (ldc | m) * size_of(c_type);
  emulator::log.misaligned_products += all % 16 != 0;  // the manual's rule for full speed
  emulator::log.products_in_default_workspace += !workspace;
  if (emulator::settings.stubbed) return kSuccess;
  if (workspace) std::memset(workspace, 0xff, workspace_bytes);

  const bool tf32 = a_type == kReal32 && (compute_type == kComputeTf32 || mode % 16 == kTf32Math);
  with_type(a_type, [&](auto element) {
    using T = decltype(element);
    using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const Sum scale = *static_cast<const Sum*>(alpha), kept = *static_cast<const Sum*>(beta);
    for (long i = 0; i < batch; ++i) {
      const auto left =
          operand<Sum>(static_cast<const T*>(a) + i * stride_a, transpose_a, m, k, lda, tf32);
      const auto right =
          operand<Sum>(static_cast<const T*>(b) + i * stride_b, transpose_b, k, n, ldb, tf32);
      for (long column = 0; column < n; ++column) {
        std::vector<Sum> sums(m);
        for (long term = 0; term < k; ++term) {
          const Sum factor = right[column * k + term];
          for (long row = 0; row < m; ++row) sums[row] += left[term * m + row] * factor;
        }
        const auto store = [&](auto* result) {
          result += i * stride_c + column * ldc;
          for (long row = 0; row < m; ++row) {
            result[row] = std::decay_t<decltype(*result)>(
                scale * sums[row] + (kept == 0 ? 0 : kept * Sum(result[row])));
          }
        };
        c_type == a_type ? store(static_cast<T*>(c)) : store(static_cast<Sum*>(c));
      }
    }
  });
  return kSuccess;
}

EXPORT int cublasGemmEx(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                        const void* alpha, const void* a, int a_type, int lda, const void* b,
                        int b_type, int ldb, const void* beta, void* c, int c_type, int ldc,
                        int compute_type, int algorithm) {
  return cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1,
                                    compute_type, algorithm);
}
