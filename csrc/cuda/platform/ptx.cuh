// All of the inline PTX. tests/emulator has a model of each function.
#pragma once

#include <cuda_runtime.h>

#include "../../cell.h"
#include "precision.h"

namespace aalstm::cuda::ptx {

// sums (16, 8) += a (16, 8 words) * b (8 words, 8), by the whole warp; from sm_80 on.
//
// Let row = lane / 4 and pair = lane % 4. A lane holds two words of a's row (x and z), the same two
// of the row 8 below (y and w), and the same two of b's column `row`. Its sums are columns
// 2 * pair and the next, of `row` (0 and 1) and of the row 8 below (2 and 3).
template <Precision P>
AALSTM_DEVICE void mma(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1) {
#define AALSTM_MMA(shape, type)                                                  \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (P == Precision::kTf32) AALSTM_MMA("m16n8k8", "tf32");
  if constexpr (P == Precision::kFp16) AALSTM_MMA("m16n8k16", "f16");
  if constexpr (P == Precision::kBf16) AALSTM_MMA("m16n8k16", "bf16");
#undef AALSTM_MMA
}

// The first half of that in float16, from a's x and y and b's first word; sm_75 has no other.
AALSTM_DEVICE void mma_of_8_halves(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// From sm_80 on.
AALSTM_DEVICE int warp_max(int value) {
  asm volatile("redux.sync.max.s32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

// Both values rounded to nearest, in one word; from sm_80 on.
template <Precision P>
AALSTM_DEVICE unsigned pair_of(float lower, float upper) {
  unsigned word;
  if constexpr (P == Precision::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
  }
  return word;
}

// Each word is a relaxed access of its own, coherent across the device. The four are not one.
AALSTM_DEVICE uint4 load_relaxed(const uint4* from) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from)
               : "memory");
  return v;
}

// Volatile, or ptxas would sink it below a branch, to where its latency is exposed.
AALSTM_DEVICE uint4 load_shared_here(const uint4* from) {
  uint4 v;
  asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(from)))
               : "memory");
  return v;
}

// Predicated, where nvcc would branch around each.
AALSTM_DEVICE void store_relaxed_if(bool is_wanted, uint4* to, const uint4& v) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0;"
      "  @wanted st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4}; }"
      :
      : "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(unsigned{is_wanted})
      : "memory");
}

AALSTM_DEVICE void store_relaxed(unsigned* to, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(to), "r"(word) : "memory");
}

// The next five are for clusters, from sm_90 on. Pointers are to this block's shared memory.

AALSTM_DEVICE unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// Every thread of the cluster calls this, and then sees what all of them wrote before it.
AALSTM_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

// A phase of it ends once one thread has said how many bytes to expect, and they have all come.
struct Mbarrier {
  unsigned long long state;
};

AALSTM_DEVICE void init_mbarrier(Mbarrier* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
               :
               : "r"(shared_address(barrier))
               : "memory");
}

AALSTM_DEVICE void expect_bytes(Mbarrier* barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// For the latest phase whose number has that parity. What other blocks sent in it is then visible.
AALSTM_DEVICE void wait_for_phase(Mbarrier* barrier, unsigned parity) {
  for (unsigned has_ended = 0; !has_ended;) {
    asm volatile(
        "{ .reg .pred ended;"
        "  mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%1], %2;"
        "  selp.u32 %0, 1, 0, ended; }"
        : "=r"(has_ended)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  }
}

// To the same address in another `block` of the cluster, whose own `barrier` counts the bytes.
AALSTM_DEVICE void store_async(uint4* to, Mbarrier* barrier, unsigned block, const uint4& v) {
  asm volatile(
      "{ .reg .u32 to, counter;"
      "  mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 counter, %1, %2;"
      "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      "      [to], {%3, %4, %5, %6}, [counter]; }"
      :
      : "r"(shared_address(to)), "r"(shared_address(barrier)), "r"(block), "r"(v.x), "r"(v.y),
        "r"(v.z), "r"(v.w)
      : "memory");
}

AALSTM_DEVICE void prefetch_to_l2(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
}

// Within 2 ulp and 1 ulp, in one instruction each. Both flush denormals to zero.
AALSTM_DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

AALSTM_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// `count` times `bytes` past an address in global memory. ptxas makes one instruction of this pair,
// but three of mad.wide, or of the same in C++.
template <class T>
AALSTM_DEVICE T* offset(T* global, unsigned count, unsigned bytes) {
  T* sum;
  asm("{ .reg .u32 low, high; mov.b64 {low, high}, %3;"
      "  mad.lo.cc.u32 low, %1, %2, low; madc.hi.u32 high, %1, %2, high;"
      "  mov.b64 %0, {low, high}; }"
      : "=l"(sum)
      : "r"(count), "r"(bytes), "l"(global));
  __builtin_assume(__isGlobal(sum));
  return sum;
}

// Hides where a value came from, so that the compiler keeps it in a register. It would rather work
// the value out again at every step.
AALSTM_DEVICE unsigned kept(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
AALSTM_DEVICE T* kept(T* global) {
  asm volatile("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

template <class T>
AALSTM_DEVICE T* kept_shared(T* shared) {
  return static_cast<T*>(__cvta_shared_to_generic(kept(__cvta_generic_to_shared(shared))));
}

// Stronger: ptxas sees through `kept`, but not through a shuffle. The whole warp calls this.
template <class T>
AALSTM_DEVICE T* pinned_shared(T* shared) {
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_xor_sync(~0u, shared_address(shared), 0)));
}

}  // namespace aalstm::cuda::ptx
