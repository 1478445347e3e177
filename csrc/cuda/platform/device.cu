#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "launch.cuh"

namespace aalstm::cuda {

namespace {

struct Parcel {
  static constexpr int kSize = 1000;  // a kernel's arguments are limited to 4 KiB
  int* to;
  int count;
  int values[kSize];
};

__global__ void unwrap(const __grid_constant__ Parcel parcel) {
  const int at = blockIdx.x * kWarpSize + threadIdx.x;
  if (at < parcel.count) parcel.to[at] = parcel.values[at];
}

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "cudaDeviceGetAttribute");
  return value;
}

Device describe(int index) {
  // Any kernel will do: asking about one shows whether there is code for the device, and which.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, unwrap), "loading the kernels");
  return {code.ptxVersion,
          attribute(cudaDevAttrMultiProcessorCount, index),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
          attribute(cudaDevAttrCooperativeLaunch, index) != 0,
          code.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch, index),
          index};
}

// Never launched. Its shared memory limits the blocks on a multiprocessor, as the cluster kernels'
// registers do.
__global__ void stand_in() {}

int count_clusters(const Device& device, int blocks, int each) {
  Grid grid{blocks, 256, device.shared_bytes / (each + 1) + 2048};
  grid.cluster = blocks;
  allow_shared_bytes(stand_in, grid.shared_bytes, device);
  const Configuration configuration(grid, nullptr);
  int largest = 0, count = 0;
  // Under MPS or MIG, or on a small card, there may be no room. Any refusal means just that.
  const bool fits =
      allow_large_clusters(stand_in) == cudaSuccess &&
      cudaOccupancyMaxPotentialClusterSize(&largest, stand_in, &configuration.config) ==
          cudaSuccess &&
      blocks <= largest &&
      cudaOccupancyMaxActiveClusters(&count, stand_in, &configuration.config) == cudaSuccess;
  return fits ? count : (cudaGetLastError(), 0);
}

// Only a device under MPS does. Asking any other for its affinity returns an error, which
// compute-sanitizer would report for every pass.
bool supports_affinity(int index) {
  static const auto device_at = AALSTM_DRIVER_FUNCTION(cuDeviceGet);
  static const auto support_of = AALSTM_DRIVER_FUNCTION(cuDeviceGetExecAffinitySupport);
  thread_local std::map<int, int> answers;
  if (kDevicesChange) answers.clear();
  const auto [answer, is_new] = answers.try_emplace(index, 0);
  CUdevice device{};
  if (is_new && device_at && support_of && device_at(&device, index) == CUDA_SUCCESS)
    support_of(&answer->second, CU_EXEC_AFFINITY_TYPE_SM_COUNT, device);
  return answer->second != 0;
}

// CUDA promises to refuse a cooperative grid only by the attribute's count, which follows MPS's
// percentages. A green context, or an execution affinity, may hold work to fewer than that.
int count_multiprocessors(int index, cudaStream_t stream) {
  static const auto green_context_of = AALSTM_DRIVER_FUNCTION(cuStreamGetGreenCtx);
  static const auto resource_of = AALSTM_DRIVER_FUNCTION(cuGreenCtxGetDevResource);
  static const auto affinity_of = AALSTM_DRIVER_FUNCTION(cuCtxGetExecAffinity);
  int count = attribute(cudaDevAttrMultiProcessorCount, index);
  const auto limit_to = [&](int share) { count = share > 0 ? std::min(count, share) : count; };

  CUgreenCtx green = nullptr;
  CUdevResource resource{};
  if (green_context_of && resource_of && green_context_of(stream, &green) == CUDA_SUCCESS &&
      green && resource_of(green, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    limit_to(resource.sm.smCount);
  }
  CUexecAffinityParam affinity{};
  if (affinity_of && supports_affinity(index) &&
      affinity_of(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT) == CUDA_SUCCESS) {
    limit_to(affinity.param.smCount.val);
  }
  return count;
}

// Nothing promises that a capture survives those questions. So it takes this thread's last answer
// for its stream, or else for its device, which is that of the call that warmed it up.
int usable_multiprocessors(int index, cudaStream_t stream) {
  struct Answers {
    std::map<cudaStream_t, int> by_stream;
    int last = 0;
  };
  thread_local std::map<int, Answers> by_device;
  Answers& answers = by_device[index];
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream) check(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  if (status == cudaStreamCaptureStatusNone)
    return answers.last = answers.by_stream[stream] = count_multiprocessors(index, stream);
  if (const int known = answers.by_stream[stream]) return known;
  return answers.last ? answers.last : attribute(cudaDevAttrMultiProcessorCount, index);
}

}  // namespace

Device open_device(int index, void* stream) {
  // This module has its own copy of the runtime, which shares torch's context through the driver.
  // Setting a device that is current already would evict a context of the caller's, a green one
  // say.
  int current = -1;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current != index) check(cudaSetDevice(index), "cudaSetDevice");

  // Once for each thread, which also gives a new thread the context that torch's cuBLAS expects.
  thread_local std::map<int, Device> described;
  if (kDevicesChange) described.clear();
  auto found = described.find(index);
  if (found == described.end()) found = described.emplace(index, describe(index)).first;
  Device device = found->second;
  const int usable = usable_multiprocessors(index, static_cast<cudaStream_t>(stream));
  // A share of the card need not have its multiprocessors in groups large enough for a cluster.
  device.has_clusters &= usable == std::exchange(device.multiprocessors, usable);
  return device;
}

int resident_clusters(const Device& device, int blocks, int each) {
  if (!device.has_clusters) return 0;
  static std::mutex mutex;
  static std::map<std::tuple<int, int, int>, int> counts;
  const std::lock_guard<std::mutex> lock(mutex);
  if (kDevicesChange) counts.clear();
  const std::tuple key{device.index, blocks, each};
  const auto known = counts.find(key);
  return known != counts.end() ? known->second : counts[key] = count_clusters(device, blocks, each);
}

void upload(const int* from, int* to, Index count, void* stream) {
  for (Index first = 0; first < count; first += Parcel::kSize) {
    Parcel parcel{to + first, static_cast<int>(std::min<Index>(count - first, Parcel::kSize)), {}};
    std::copy_n(from + first, parcel.count, parcel.values);
    // A block is one warp, since lanes that read different arguments take turns.
    launch(unwrap, {ceil_div(parcel.count, kWarpSize), kWarpSize}, stream, parcel);
  }
}

}  // namespace aalstm::cuda
