// csrc/cuda/platform/ptx.cuh for g++.
#pragma once

#include <algorithm>
#include <cmath>

#include "emulated_wmma.h"
#include "platform/precision.h"

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace emulator {

using aalstm::cuda::Precision;

// In tensor_core.cpp.
template <Precision P, int kDepth = P == Precision::kTf32 ? 8 : 16>
void multiply_fragments(LaneWords (&lanes)[32]);

template <class Pack>
auto* words_of(Pack* pack) {
  if (reinterpret_cast<std::uintptr_t>(pack) % 16 != 0) fail("a misaligned 16-byte access");
  return &pack->x;
}

inline float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 : x; }

}  // namespace emulator

namespace aalstm::cuda::ptx {

inline void mma(float (&sums)[4], emulator::LaneWords words, emulator::Combine multiply, int line) {
  for (int i = 0; i < 4; ++i) words.at[6 + i] = emulator::bits_of(sums[i]);
  words = emulator::across_warp(line, words, multiply);
  for (int i = 0; i < 4; ++i) sums[i] = emulator::from_bits(words.at[6 + i]);
}

template <Precision P>
void mma(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1, int line = __builtin_LINE()) {
  if (P == Precision::kTf32 && (a.x | a.y | a.z | a.w | b0 | b1) & 0x1fff) {
    emulator::fail("a TF32 operand was never written or not rounded");
  }
  mma(sums, {{a.x, a.y, a.z, a.w, b0, b1}}, emulator::multiply_fragments<P>, line);
}

inline void mma_of_8_halves(float (&sums)[4], unsigned a0, unsigned a1, unsigned b,
                            int line = __builtin_LINE()) {
  mma(sums, {{a0, a1, 0, 0, b}}, emulator::multiply_fragments<Precision::kFp16, 8>, line);
}

inline int warp_max(int value, int line = __builtin_LINE()) {
  const auto reduce = [](emulator::LaneWords(&lanes)[32]) {
    int most = lanes[0].at[0];
    for (const auto& lane : lanes) most = std::max<int>(most, lane.at[0]);
    for (auto& lane : lanes) lane.at[0] = most;
  };
  return emulator::across_warp(line, {{unsigned(value)}}, reduce).at[0];
}

template <Precision P>
unsigned pair_of(float lower, float upper) {
  using Half = std::conditional_t<P == Precision::kFp16, __half, __nv_bfloat16>;
  const Half halves[] = {Half(lower), Half(upper)};
  unsigned word;
  std::memcpy(&word, halves, sizeof word);
  return word;
}

inline uint4 load_relaxed(const uint4* from) {
  const unsigned* const words = emulator::words_of(from);
  using emulator::load_relaxed;
  return {load_relaxed(words), load_relaxed(words + 1), load_relaxed(words + 2),
          load_relaxed(words + 3)};
}

inline uint4 load_shared_here(const uint4* from) { return emulator::words_of(from), *from; }

inline void store_relaxed(unsigned* to, unsigned word) { emulator::store_relaxed(to, word); }

inline void store_relaxed_if(bool is_wanted, uint4* to, const uint4& pack) {
  if (!is_wanted) return;
  unsigned* words = emulator::words_of(to);
  for (const unsigned word : {pack.x, pack.y, pack.z, pack.w}) store_relaxed(words++, word);
}

using emulator::expect_bytes;
using emulator::Mbarrier;
using emulator::wait_for_phase;

inline void cluster_barrier(int line = __builtin_LINE()) { emulator::cluster_barrier(line); }
inline void init_mbarrier(Mbarrier* barrier) { *barrier = {0, 1, 0}; }

inline void store_async(uint4* to, Mbarrier* barrier, unsigned block, const uint4& pack) {
  emulator::store_async(emulator::words_of(to), &pack.x, barrier, block);
}

// A real load, so that AddressSanitizer judges the address.
inline void prefetch_to_l2(const void* at) { (void)*static_cast<const volatile char*>(at); }

inline float exp2(float x) { return emulator::flushed(std::exp2(x)); }
inline float reciprocal(float x) { return emulator::flushed(1 / x); }

template <class T>
T* offset(T* global, unsigned count, unsigned bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(global) +
                              std::uint64_t{count} * bytes);
}

inline unsigned kept(unsigned value) { return value; }

template <class T>
T* kept(T* global) {
  return global;
}

template <class T>
T* kept_shared(T* shared) {
  return shared;
}

template <class T>
T* pinned_shared(T* shared) {
  return shared;
}

}  // namespace aalstm::cuda::ptx
