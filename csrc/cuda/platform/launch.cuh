// Queues a kernel, and turns CUDA's errors into exceptions.
#pragma once

#include <limits>
#include <stdexcept>
#include <string>

#include "device.h"
#include "toolkit.cuh"

namespace aalstm::cuda {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so clear it
  throw std::runtime_error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

struct Grid {
  Index blocks;
  int threads;
  int shared_bytes = 0;
  bool cooperative = false;  // its blocks wait for each other, so all must be resident
  // Along y, each of `blocks` along x. A quotient of one index would not be kept in the registers
  // that a warp shares, and the register kernels have none of their own to spare.
  int teams = 1;
  int cluster = 0;  // neighbouring blocks that run together, and share their shared memory
};

struct Configuration {
  cudaLaunchAttribute attribute{};
  cudaLaunchConfig_t config{};

  Configuration(const Grid& grid, void* stream) {
    if (grid.blocks > std::numeric_limits<int>::max()) {
      throw std::runtime_error("the batch needs more thread blocks than a grid can hold");
    }
    if (grid.cluster) {
      attribute.id = cudaLaunchAttributeClusterDimension;
      attribute.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    } else {
      attribute.id = cudaLaunchAttributeCooperative;
      attribute.val.cooperative = 1;
    }
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.teams));
    config.blockDim = dim3(static_cast<unsigned>(grid.threads));
    config.dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes);
    config.stream = static_cast<cudaStream_t>(stream);
    config.attrs = &attribute;
    config.numAttrs = grid.cooperative || grid.cluster ? 1 : 0;
  }
  Configuration(const Configuration&) = delete;
};

// Of more than the 8 blocks that every card with clusters can run.
template <class Kernel>
cudaError_t allow_large_clusters(Kernel kernel) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
}

// False only if a cooperative grid, or a cluster, is refused as too large after all.
template <class Kernel, class... Arguments>
bool launch(Kernel kernel, const Grid& grid, void* stream, const Arguments&... arguments) {
  if (grid.cluster > 8) check(allow_large_clusters(kernel), "cudaFuncSetAttribute");
  const Configuration configuration(grid, stream);
  const cudaError_t status = cudaLaunchKernelEx(&configuration.config, kernel, arguments...);
  if (status == cudaErrorCooperativeLaunchTooLarge || status == cudaErrorInvalidClusterSize)
    return cudaGetLastError(), false;
  check(status, "a kernel's launch");
  return true;
}

// Beyond 48 KiB a kernel must opt in. Always to the device's limit: threads that launch different
// plans must not lower it for each other.
template <class Kernel>
void allow_shared_bytes(Kernel kernel, int bytes, const Device& device) {
  if (bytes <= 48 * 1024) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device.shared_bytes),
        "cudaFuncSetAttribute");
}

}  // namespace aalstm::cuda
