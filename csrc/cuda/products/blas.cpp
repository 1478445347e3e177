#include "blas.h"

#include <dlfcn.h>

#include <limits>
#include <stdexcept>
#include <string>

namespace aalstm::cuda {

namespace {

// cudaDataType, cublasComputeType_t, cublasGemmAlgo_t and cublasMath_t.
enum { kReal32 = 0, kReal64 = 1, kRealHalf = 2, kRealBfloat = 14 };
enum { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };
enum { kDefaultAlgorithm = -1 };
enum { kDefaultMath = 0, kNoReducedPrecisionReduction = 16 };

int data_type(Precision precision) {
  if (precision == Precision::kFp16) return kRealHalf;
  if (precision == Precision::kBf16) return kRealBfloat;
  return precision == Precision::kFp64 ? kReal64 : kReal32;
}

int compute_type(Precision precision) {
  if (precision == Precision::kTf32) return kComputeTf32;
  return precision == Precision::kFp64 ? kCompute64 : kCompute32;
}

int to_int(Index size) {
  if (size <= std::numeric_limits<int>::max()) return static_cast<int>(size);
  throw std::runtime_error("a matrix has a side of " + std::to_string(size) +
                           ", which is too long for cuBLAS");
}

template <class Function>
void look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string("there is no ") + name);
}

}  // namespace

BlasLibrary BlasLibrary::find(const char* owner) {
  void* const library = dlopen(owner, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) throw std::runtime_error(std::string(owner) + " is not loaded");
  BlasLibrary found{};
  look_up(library, "cublasGetMathMode", found.get_math_mode);
  look_up(library, "cublasSetMathMode", found.set_math_mode);
  look_up(library, "cublasSetWorkspace_v2", found.set_workspace);
  look_up(library, "cublasGemmEx", found.gemm);
  look_up(library, "cublasGemmStridedBatchedEx", found.gemm_batched);
  look_up(library, "cublasGetStatusName", found.status_name);
  return found;
}

// torch's matmul switch sets the mode to TF32, which would override kCompute32. And by default,
// cuBLAS may add up the parts of a split sum in 16 bits. Each thread has a handle of its own.
Blas::Blas(const BlasLibrary& library, void* handle, Precision precision)
    : library_(library), handle_(handle), precision_(precision) {
  check(library.get_math_mode(handle, &callers_mode_), "cublasGetMathMode");
  check(library.set_math_mode(handle, kDefaultMath | kNoReducedPrecisionReduction),
        "cublasSetMathMode");
}

Blas::~Blas() { library_.set_math_mode(handle_, callers_mode_); }

void Blas::use_workspace(void* workspace, std::size_t bytes) const {
  check(library_.set_workspace(handle_, workspace, bytes), "cublasSetWorkspace");
}

void Blas::multiply(const Product& p) const {
  // The scalars have the type of the sums, and are read from the host before the call returns.
  const double doubles[] = {0, 1};
  const float floats[] = {0, 1};
  const bool is_double = precision_ == Precision::kFp64;
  const auto scalar = [&](int value) {
    return is_double ? static_cast<const void*>(doubles + value) : floats + value;
  };
  const int type = data_type(precision_), compute = compute_type(precision_);
  const int result_type = p.result.is_full_precision && !is_double ? kReal32 : type;

  // cuBLAS is column-major, so it sees every matrix transposed: result^T = right^T * left^T.
  const Factor &a = p.right, &b = p.left;
  const int m = to_int(p.columns), n = to_int(p.rows), k = to_int(p.depth);
  const int lda = to_int(a.pitch), ldb = to_int(b.pitch), ldc = to_int(p.result.pitch);
  if (p.batch == 1) {
    return check(library_.gemm(handle_, a.transposed, b.transposed, m, n, k, scalar(1), a.data,
                               type, lda, b.data, type, ldb, scalar(p.accumulates), p.result.data,
                               result_type, ldc, compute, kDefaultAlgorithm),
                 "cublasGemmEx");
  }
  check(library_.gemm_batched(handle_, a.transposed, b.transposed, m, n, k, scalar(1), a.data, type,
                              lda, a.stride, b.data, type, ldb, b.stride, scalar(p.accumulates),
                              p.result.data, result_type, ldc, p.result.stride, to_int(p.batch),
                              compute, kDefaultAlgorithm),
        "cublasGemmStridedBatchedEx");
}

void Blas::check(int status, const char* call) const {
  if (status)
    throw std::runtime_error(std::string(call) + " failed: " + library_.status_name(status));
}

}  // namespace aalstm::cuda
