// The part of CUDA that the kernels and their host code use, for g++. Stands in for
// csrc/cuda/platform/toolkit.cuh, and refuses what the real runtime would.
#pragma once

#include <math.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>

#include "emulated_ptx.h"
#include "emulated_wmma.h"
#include "runtime.h"

// Device code.

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __syncthreads() emulator::block_barrier(__LINE__)
#define __trap() emulator::fail("the kernel trapped")
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define AALSTM_ASSERT(condition) ((condition) ? void() : emulator::fail("assert(" #condition ")"))
#define AALSTM_DRIVER_FUNCTION(name) std::function(name)
#define AALSTM_RUNS_SM_80 (emulator::settings.architecture >= 80)
#define AALSTM_UNROLL
#define AALSTM_UNROLL_4
#define AALSTM_UNROLL_16
#define AALSTM_DO_NOT_UNROLL

inline int min(int a, int b) { return a < b ? a : b; }
inline float __fdividef(float a, float b) { return b > 0x1p126f ? 0 : a / b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return emulator::bits_of(value); }
inline float __uint_as_float(unsigned bits) { return emulator::from_bits(bits); }

// The kernels give every warp-wide function the full mask.

inline void __syncwarp(int line = __builtin_LINE()) {
  emulator::across_warp(line, {}, [](emulator::LaneWords(&)[32]) {});
}

inline unsigned __shfl_xor_sync(unsigned, unsigned value, unsigned flip,
                                int line = __builtin_LINE()) {
  const auto swap = [](emulator::LaneWords(&lanes)[32]) {
    for (unsigned i = 0; i < 32; ++i) lanes[i].at[2] = lanes[i ^ lanes[i].at[1]].at[0];
  };
  return emulator::across_warp(line, {{value, flip}}, swap).at[2];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip, int line = __builtin_LINE()) {
  unsigned words[sizeof value / 4];
  std::memcpy(words, &value, sizeof value);
  for (unsigned& word : words) word = __shfl_xor_sync(mask, word, flip, line);
  std::memcpy(&value, words, sizeof value);
  return value;
}

inline int __shfl_sync(unsigned, int value, unsigned source, int line = __builtin_LINE()) {
  const auto fetch = [](emulator::LaneWords(&lanes)[32]) {
    for (auto& lane : lanes) lane.at[2] = lanes[lane.at[1] % 32].at[0];
  };
  return emulator::across_warp(line, {{unsigned(value), source}}, fetch).at[2];
}

inline unsigned __ballot_sync(unsigned, bool vote, int line = __builtin_LINE()) {
  const auto gather = [](emulator::LaneWords(&lanes)[32]) {
    unsigned votes = 0;
    for (unsigned i = 0; i < 32; ++i) votes |= lanes[i].at[0] << i;
    for (auto& lane : lanes) lane.at[0] = votes;
  };
  return emulator::across_warp(line, {{vote}}, gather).at[0];
}

inline uint4 __ldcg(const uint4* from) { return emulator::words_of(from), *from; }
inline void __stcg(uint4* to, const uint4& pack) { emulator::words_of(to), *to = pack; }

namespace cooperative_groups {

struct grid_group {
  struct arrival_token {};

  arrival_token barrier_arrive() const { return emulator::grid_arrive(), arrival_token{}; }
  void barrier_wait(arrival_token&&, int line = __builtin_LINE()) const {
    emulator::grid_wait(line);
  }
  void sync(int line = __builtin_LINE()) const { barrier_wait(barrier_arrive(), line); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups

namespace aalstm::cuda {
constexpr bool kDevicesChange = true;
inline void* shared_memory(int offset, int bytes) { return emulator::shared_region(offset, bytes); }
}  // namespace aalstm::cuda

// Host code.

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorLaunchFailure,
  cudaErrorCooperativeLaunchTooLarge,
  cudaErrorInvalidClusterSize,
  cudaErrorAssert = 710
};
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrCooperativeLaunch,
  cudaDevAttrClusterLaunch
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributeNonPortableClusterSizeAllowed
};
enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore,
  cudaLaunchAttributeCooperative,
  cudaLaunchAttributeClusterDimension
};
using cudaStream_t = struct CUstream_st*;

struct dim3 {
  unsigned x, y;
  dim3(unsigned width = 1, unsigned height = 1) : x(width), y(height) {}
};
struct cudaFuncAttributes {
  int ptxVersion;
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union {
    int cooperative;
    struct {
      unsigned x, y, z;
    } clusterDim;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };

#ifdef AALSTM_SIMULATED_CARD
// The runtime that torch has, in tests/simulated_card, knows of its devices, captures and errors.
extern "C" {
cudaError_t cudaGetDevice(int* index);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaPeekAtLastError();
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
}
#else
inline cudaError_t cudaGetDevice(int* index) { return *index = 0, cudaSuccess; }
// There is one device, and setting the current one again would evict the caller's context.
inline cudaError_t cudaSetDevice(int) { return cudaErrorInvalidValue; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatus(emulator::settings.is_capturing), cudaSuccess;
}
#endif

inline cudaError_t cudaGetLastError() { return cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t count, cudaStream_t) {
  ++emulator::log.plain_launches;
  return std::memset(to, byte, count), cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorAssert) return "device-side assert triggered";
  return status == cudaErrorLaunchFailure ? emulator::log.fault.c_str() : "invalid argument";
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const int values[] = {emulator::settings.multiprocessors, emulator::settings.shared_bytes, 1,
                        emulator::settings.architecture >= 90};
  *value = values[which];
  return cudaSuccess;
}

// The driver's questions about a share of the card.

enum CUresult { CUDA_SUCCESS };
enum CUdevResourceType { CU_DEV_RESOURCE_TYPE_SM };
enum CUexecAffinityType { CU_EXEC_AFFINITY_TYPE_SM_COUNT };
using CUdevice = int;
using CUgreenCtx = emulator::Settings*;

struct CUdevResource {
  struct {
    unsigned smCount;
  } sm;
};
struct CUexecAffinityParam {
  struct {
    struct {
      unsigned val;
    } smCount;
  } param;
};

inline CUresult cuStreamGetGreenCtx(cudaStream_t stream, CUgreenCtx* green) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream) cudaStreamIsCapturing(stream, &status);
  if (status != cudaStreamCaptureStatusNone) throw std::runtime_error("asked in a capture");
  const bool is_green = emulator::settings.share == emulator::Share::kGreenContext;
  return *green = is_green ? &emulator::settings : nullptr, CUDA_SUCCESS;
}

inline CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* found,
                                         CUdevResourceType) {
  return found->sm.smCount = green->usable_multiprocessors, CUDA_SUCCESS;
}

inline CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }

inline CUresult cuDeviceGetExecAffinitySupport(int* is_supported, CUexecAffinityType, CUdevice) {
  return *is_supported = emulator::settings.share == emulator::Share::kAffinity, CUDA_SUCCESS;
}

// The driver would only return an error, but compute-sanitizer counts each of those.
inline CUresult cuCtxGetExecAffinity(CUexecAffinityParam* found, CUexecAffinityType) {
  if (emulator::settings.share != emulator::Share::kAffinity)
    throw std::runtime_error("asked for an execution affinity that the device does not support");
  return found->param.smCount.val = emulator::settings.usable_multiprocessors, CUDA_SUCCESS;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  attributes->ptxVersion = emulator::settings.architecture;
  return cudaPeekAtLastError();
}

namespace emulator {

// What a kernel may be launched with, until it opts in to more.
struct Limits {
  int shared_bytes = 48 * 1024, cluster = 8;
};

template <class Kernel>
Limits& limits_of(Kernel* kernel) {
  static std::mutex mutex;
  static std::map<Kernel*, Limits> limits;
  const std::lock_guard<std::mutex> lock(mutex);
  return limits[kernel];
}

template <class Kernel>
int largest_cluster(Kernel* kernel) {
  const int most = settings.architecture < 90 ? 0 : settings.architecture < 120 ? 16 : 8;
  return std::min({most, limits_of(kernel).cluster, settings.multiprocessors});
}

inline unsigned cluster_size(const cudaLaunchConfig_t* config) {
  const bool has_one =
      config->numAttrs == 1 && config->attrs->id == cudaLaunchAttributeClusterDimension;
  return has_one ? config->attrs->val.clusterDim.x : 0;
}

}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute which, int value) {
  if (which == cudaFuncAttributeNonPortableClusterSizeAllowed)
    return emulator::limits_of(kernel).cluster = value ? 16 : 8, cudaSuccess;
  if (value > emulator::settings.shared_bytes) return cudaErrorInvalidValue;
  return emulator::limits_of(kernel).shared_bytes = value, cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialClusterSize(int* size, Kernel* kernel,
                                                 const cudaLaunchConfig_t*) {
  return *size = emulator::largest_cluster(kernel), cudaSuccess;
}

// A cluster lies within one group of about 16 multiprocessors, and the groups are uneven. Leaving
// out one in 12 gives what an H100 answers: 30 clusters of 4 blocks, 15 of 8 and 7 of 16.
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveClusters(int* count, Kernel*, const cudaLaunchConfig_t* config) {
  const int all = emulator::settings.multiprocessors, usable = all - all / 12;
  const int each = (emulator::settings.shared_bytes + 1024) / (config->dynamicSmemBytes + 1024);
  const int size = emulator::cluster_size(config);
  return *count = usable / 16 * (16 * each / size) + usable % 16 * each / size, cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "kernel parameters are limited to 4 KiB");
  const unsigned blocks = config->gridDim.x * config->gridDim.y, threads = config->blockDim.x;
  const unsigned cluster = emulator::cluster_size(config);
  if (blocks == 0 || threads == 0 || threads > 1024 || (cluster && config->gridDim.x % cluster) ||
      config->dynamicSmemBytes > std::size_t(emulator::limits_of(kernel).shared_bytes)) {
    return cudaErrorInvalidValue;
  }
  if (int(cluster) >
      std::min(emulator::largest_cluster(kernel), emulator::settings.usable_multiprocessors))
    return ++emulator::log.refused_launches, cudaErrorInvalidClusterSize;
  emulator::log.cluster_launches += cluster > 0;
  const bool cooperative = config->numAttrs == 1 &&
                           config->attrs->id == cudaLaunchAttributeCooperative &&
                           config->attrs->val.cooperative;
  // Registers decide the true limit, and cuda/test_machine_code.py holds every plan to that.
  const unsigned most_blocks = emulator::settings.usable_multiprocessors * (threads < 256 ? 4 : 1);
  if (cooperative && blocks > most_blocks) {
    if (emulator::settings.share != emulator::Share::kRefusing) {
      emulator::log.fault = "the grid is not resident in this share of the card";
      return cudaErrorLaunchFailure;
    }
    ++emulator::log.refused_launches;
    return cudaErrorCooperativeLaunchTooLarge;
  }
  ++(cooperative ? emulator::log.cooperative_launches : emulator::log.plain_launches);
  if (cooperative) emulator::log.cooperative_threads = threads;
  emulator::log.last_stream = reinterpret_cast<std::uintptr_t>(config->stream);
  if (emulator::settings.stubbed) return cudaSuccess;
  const bool ran = emulator::run_grid(blocks, config->gridDim.x, threads, config->dynamicSmemBytes,
                                      cooperative, cluster, [&] { kernel(arguments...); });
  return ran ? cudaSuccess : cudaErrorLaunchFailure;
}
