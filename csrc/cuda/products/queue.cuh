// Queues jobs, which are our own small kernels, and cuBLAS's products.
#pragma once

#include <array>

#include "../platform/launch.cuh"
#include "block_sums.cuh"
#include "staging.cuh"

namespace aalstm::cuda {

// Jobs that share a launch. The first blocks are the first job's.
template <class Job, class... Others>
struct JobList {
  Job job;
  JobList<Others...> others;

  explicit JobList(const Job& first, const Others&... rest) : job(first), others(rest...) {}

  AALSTM_DEVICE void run(const Batch& batch, unsigned block) const {
    if (block < job.blocks()) return job.run(batch, block);
    others.run(batch, static_cast<unsigned>(block - job.blocks()));
  }
};

template <class Job>
struct JobList<Job> : Job {
  explicit JobList(const Job& only) : Job(only) {}
};

// Three blocks leave a thread 80 registers. Only for sm_90 do the aspect's gradients fit in those.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
constexpr int kResidentJobBlocks = 3;
#else
constexpr int kResidentJobBlocks = 2;
#endif

template <class List>
__global__ void __launch_bounds__(kJobThreads, kResidentJobBlocks)
    run_jobs(const __grid_constant__ Batch batch, const __grid_constant__ List jobs) {
  jobs.run(batch, blockIdx.x);
}

// One launch for jobs that do not depend on each other. Name first those whose blocks take longest.
template <class... Jobs>
void queue_jobs(const Batch& batch, const Context& context, const Jobs&... jobs) {
  using List = JobList<Jobs...>;
  if (const Index blocks = (jobs.blocks() + ...)) {
    launch(run_jobs<List>, {blocks, kJobThreads, kJobShared.end()}, context.stream, batch,
           List(jobs...));
  }
}

// Not a vector, whose allocations would take as long as a launch.
template <Precision P>
class ProductList {
 public:
  void add(const Product& product) { products_.at(count_++) = product; }

  void queue(const Context& context) const {
    for (std::size_t i = 0; i < count_; ++i) {
      const Product& product = products_[i];
      if (product.rows == 0) continue;
      if (product.depth > 0) {
        context.blas.multiply(product);
      } else {  // a weight's gradient when there are no tokens
        const std::size_t bytes = product.rows * product.result.pitch *
                                  element_bytes(P, product.result.is_full_precision);
        check(cudaMemsetAsync(product.result.data, 0, bytes,
                              static_cast<cudaStream_t>(context.stream)),
              "cudaMemsetAsync");
      }
    }
  }

 private:
  std::array<Product, 5 * kMaxDirections> products_{};
  std::size_t count_ = 0;
};

}  // namespace aalstm::cuda
