// The kernels' only contact with the toolkit's headers. The tests compile the same kernels for the
// CPU, with tests/emulator standing in for everything here.
#pragma once

#ifdef AALSTM_EMULATED
#include <emulated_cuda.h>
#else
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <mma.h>

#include "ptx.cuh"

#undef NDEBUG  // our one assertion is an error message, in every build
#include <cassert>

#define AALSTM_ASSERT assert
// Null if the driver, which the runtime has loaded by then, is too old to have it.
#define AALSTM_DRIVER_FUNCTION(name) reinterpret_cast<decltype(&name)>(driver_symbol(#name))
#define AALSTM_UNROLL _Pragma("unroll")
#define AALSTM_DO_NOT_UNROLL _Pragma("unroll 1")
#define AALSTM_UNROLL_4 _Pragma("unroll 4")

namespace aalstm::cuda {

constexpr bool kDevicesChange = false;  // as the emulator's do, between tests

inline void* driver_symbol(const char* name) {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver ? dlsym(driver, name) : nullptr;
}

__device__ __forceinline__ void* shared_memory(int offset, int /*bytes*/) {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return dynamic_shared + offset;
}

}  // namespace aalstm::cuda
#endif
