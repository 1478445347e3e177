// Preloaded in the place of CUDA 13's runtime and driver, and of the little of cuBLAS that torch
// calls to make a handle. Device memory is host memory, all work is done at once, and no kernel
// runs. It follows CUDA's rules for the current device, for captures and for a failed assertion.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace {

constexpr int kDevices = 2;
constexpr int kMultiprocessors = 132, kSharedBytes = 227 * 1024;  // an H100's, as the emulator has
constexpr std::size_t kMemoryBytes = std::size_t{16} << 30;

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool is_invalid = false;
};

std::mutex mutex;  // for both maps
std::map<cudaStream_t, Capture> captures;
std::map<const char*, std::size_t> pinned;
std::atomic<std::uintptr_t> last_handle{0x1000};
std::atomic<bool> has_context[kDevices];
std::atomic<cudaError_t> sticky_error{cudaSuccess};
std::atomic<long> driver_launches{0};

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// The result of any call that needs the current device's context.
cudaError_t status() { return has_context[current_device] = true, sticky_error; }

// The result of a call that waits or allocates, which a capture forbids and does not survive.
cudaError_t unsafe_status(const cudaStream_t* waited_for = nullptr) {
  const std::lock_guard<std::mutex> lock(mutex);
  cudaError_t result = status();
  for (auto& [stream, capture] : captures) {
    const bool is_ours = capture.thread == std::this_thread::get_id();
    const bool forbids = capture_mode != cudaStreamCaptureModeRelaxed &&
                         (is_ours ? capture.mode != cudaStreamCaptureModeRelaxed
                                  : capture.mode == cudaStreamCaptureModeGlobal &&
                                        capture_mode == cudaStreamCaptureModeGlobal);
    if (forbids || (waited_for && *waited_for == stream)) {
      capture.is_invalid = true;
      result = last_error = cudaErrorStreamCaptureUnsupported;
    }
  }
  return result;
}

template <class Handle>
cudaError_t create(Handle* handle) {
  return *handle = reinterpret_cast<Handle>(last_handle += 16), status();
}

void* allocate(std::size_t bytes) { return std::aligned_alloc(512, (bytes + 511) / 512 * 512); }

}  // namespace

// A function that has nothing to do is defined without its parameters, and so not by its own name.
#define SUCCEEDS(name)              \
  int stub_##name() __asm__(#name); \
  int stub_##name() { return 0; }
#define NEEDS_CONTEXT(name)         \
  int stub_##name() __asm__(#name); \
  int stub_##name() { return status(); }

extern "C" {

// For the tests.

void fail_assertion() { sticky_error = cudaErrorAssert; }
long count_driver_launches() { return driver_launches; }

// Devices and errors.

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }
cudaError_t cudaGetDevice(int* index) { return *index = current_device, cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return sticky_error ? sticky_error.load() : last_error; }

cudaError_t cudaGetLastError() {
  const cudaError_t error = std::exchange(last_error, cudaSuccess);
  return sticky_error ? sticky_error.load() : error;
}

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= kDevices) return last_error = cudaErrorInvalidDevice;
  return has_context[current_device = index] = true, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  std::strcpy(card->name, "Simulated card");
  card->major = 9, card->multiProcessorCount = kMultiprocessors, card->warpSize = 32;
  card->totalGlobalMem = kMemoryBytes, card->regsPerMultiprocessor = 65536;
  card->sharedMemPerBlock = 48 * 1024, card->sharedMemPerBlockOptin = kSharedBytes;
  card->maxThreadsPerBlock = 1024, card->maxThreadsPerMultiProcessor = 2048;
  for (int i = 0; i < 3; ++i) card->maxThreadsDim[i] = 1024, card->maxGridSize[i] = 65535;
  return cudaSuccess;
}

// The driver numbers its attributes as the runtime does.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  switch (which) {
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return *value = kSharedBytes, cudaSuccess;
    case cudaDevAttrMultiProcessorCount:
      return *value = kMultiprocessors, cudaSuccess;
    default:
      return *value = 1, cudaSuccess;
  }
}

// Memory.

cudaError_t cudaMemGetInfo(std::size_t* unused, std::size_t* total) {
  return *unused = *total = kMemoryBytes, status();
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  if (const cudaError_t error = unsafe_status()) return error;
  return *memory = allocate(bytes), cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return std::free(memory), unsafe_status(); }

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned) {
  const std::lock_guard<std::mutex> lock(mutex);
  pinned[static_cast<char*>(*memory = allocate(bytes))] = bytes;
  return status();
}

cudaError_t cudaFreeHost(void* memory) {
  const std::lock_guard<std::mutex> lock(mutex);
  return pinned.erase(static_cast<char*>(memory)), std::free(memory), status();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const std::lock_guard<std::mutex> lock(mutex);
  const char* const byte = static_cast<const char*>(pointer);
  *attributes = {};
  for (const auto& [first, bytes] : pinned) {
    if (first <= byte && byte < first + bytes) attributes->type = cudaMemoryTypeHost;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  return std::memmove(to, from, bytes), status();
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t) {
  return std::memset(to, byte, bytes), status();
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -3, cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* made, unsigned, int) { return create(made); }
cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return *priority = 0, status(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return unsafe_status(&stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return unsafe_status(&stream); }
cudaError_t cudaDeviceSynchronize() { return unsafe_status(); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* made, unsigned) { return create(made); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) {
  return *time = 1, status();
}
NEEDS_CONTEXT(cudaStreamWaitEvent)
NEEDS_CONTEXT(cudaEventRecord)
NEEDS_CONTEXT(cudaEventRecordWithFlags)
NEEDS_CONTEXT(cudaEventQuery)
NEEDS_CONTEXT(cudaEventSynchronize)
SUCCEEDS(cudaEventDestroy)

// Captures. What is captured runs once, there and then, and a replay does nothing.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(capture_mode, *mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::lock_guard<std::mutex> lock(mutex);
  captures[stream] = {last_handle += 16, mode, std::this_thread::get_id()};
  return status();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard<std::mutex> lock(mutex);
  const auto ended = captures.extract(stream);
  *graph = nullptr;
  if (!ended || ended.mapped().is_invalid) return last_error = cudaErrorStreamCaptureInvalidated;
  return *graph = reinterpret_cast<cudaGraph_t>(ended.mapped().id), status();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* state,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     std::size_t* dependencies) {
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = captures.find(stream);
  const unsigned long long found_id = found == captures.end() ? 0 : found->second.id;
  *state = found_id ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (id) *id = found_id;
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(found_id);
  if (dependencies) *dependencies = 0;
  return status();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* state) {
  return cudaStreamGetCaptureInfo(stream, state);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, std::size_t* count) {
  return *count = 1, cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t, unsigned long long) {
  return create(made);
}

NEEDS_CONTEXT(cudaGraphLaunch)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)

// torch's own kernels, which are launched only to see whether torch refuses their arguments.

NEEDS_CONTEXT(cudaLaunchKernel)
NEEDS_CONTEXT(cudaLaunchKernelExC)
NEEDS_CONTEXT(__cudaLaunchKernel)
SUCCEEDS(__cudaGetKernel)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)

int cublasCreate_v2(void** handle) { return create(handle); }
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSetMathMode)

// The driver, for torch and for Triton's launchers.

int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuCtxGetDevice(int* device) { return cudaGetDevice(device); }
int cuCtxGetCurrent(void** context) { return *context = &has_context[current_device], 0; }
int cuGetErrorString(int, const char** text) { return *text = "an error of the simulated card", 0; }
int cuModuleLoadData(void** module, const void*) { return create(module); }
int cuModuleGetFunction(void** function, void*, const char*) { return create(function); }
int cuPointerGetAttribute(void** address, int, void* pointer) { return *address = pointer, 0; }
int cuLaunchKernel() { return ++driver_launches, status(); }
int cuLaunchKernelEx() { return ++driver_launches, status(); }

int cuDeviceGetAttribute(int* value, cudaDeviceAttr which, int index) {
  return cudaDeviceGetAttribute(value, which, index);
}

int cuStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* state) {
  return cudaStreamIsCapturing(stream, state);
}

int cuDevicePrimaryCtxGetState(int index, unsigned* flags, int* is_active) {
  return *flags = 0, *is_active = has_context[index], 0;
}

int cuFuncGetAttribute(int* value, int which, void*) {
  constexpr int kMostThreads = 0;  // CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
  return *value = which == kMostThreads ? 1024 : 0, 0;
}

SUCCEEDS(cuInit)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)

}  // extern "C"
