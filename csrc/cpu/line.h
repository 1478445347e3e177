// Arithmetic and activations on a whole cache line of numbers.
//
// The cell is one long chain of dependent operations. Applying each to all of a line's vectors
// before the next gives the processor independent work to fill the waits with.
#pragma once

#include <limits>
#include <type_traits>

#include "factors.h"

namespace aalstm::cpu::AALSTM_ISA {

// Or several lines, which are then worked on together.
template <class T, int Count = 1>
struct Line {
  static constexpr int kVectors = Count * kLineVectors;
  Vector<T> part[kVectors];

  Line() = default;
  // Implicit, so that the cell can write `1 - gate`. x - 0 compiles to a bare broadcast.
  AALSTM_INLINE Line(T x) {
    AALSTM_UNROLL
    for (Vector<T>& v : part) v = x - Vector<T>{};
  }

  template <class E>
  static AALSTM_INLINE Line at(const E* from) {
    Line line;
    AALSTM_UNROLL
    for (int i = 0; i < kLineVectors; ++i) line.part[i] = load(from + i * kLanes<T>);
    return line;
  }

  template <class E>
  AALSTM_INLINE void store_to(E* to) const {
    AALSTM_UNROLL
    for (int i = 0; i < kLineVectors; ++i) store(to + i * kLanes<T>, part[i]);
  }

  // From `one(i)` for each line, and back.
  template <class One>
  static AALSTM_INLINE Line of(One one) {
    Line all;
    AALSTM_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Line<T> line = one(i);
      AALSTM_UNROLL
      for (int j = 0; j < kLineVectors; ++j) all.part[i * kLineVectors + j] = line.part[j];
    }
    return all;
  }

  AALSTM_INLINE Line<T> operator[](int i) const {
    Line<T> line;
    AALSTM_UNROLL
    for (int j = 0; j < kLineVectors; ++j) line.part[j] = part[i * kLineVectors + j];
    return line;
  }

#define AALSTM_LINE_OPERATOR(op)                                     \
  AALSTM_INLINE Line& operator op## = (const Line& other) {          \
    AALSTM_UNROLL                                                    \
    for (int i = 0; i < kVectors; ++i) part[i] op## = other.part[i]; \
    return *this;                                                    \
  }                                                                  \
  friend AALSTM_INLINE Line operator op(Line a, const Line& b) { return a op## = b; }
  AALSTM_LINE_OPERATOR(+)
  AALSTM_LINE_OPERATOR(-)
  AALSTM_LINE_OPERATOR(*)
  AALSTM_LINE_OPERATOR(/)
#undef AALSTM_LINE_OPERATOR
};

// Accurate to a few units in the last place, finite for infinite input, and NaN for NaN.
template <class T, int Count = 1>
class Activations {
  using V = Line<T, Count>;

 public:
  static AALSTM_INLINE V sigmoid(const V& x) {
    const ExpParts e = exp_parts(0 - x);
    return 1 / (e.scale * e.excess + (e.scale + 1));
  }

  // Through expm1, because 2 sigmoid(2x) - 1 loses every digit of a small x.
  static AALSTM_INLINE V tanh(const V& x) {
    const ExpParts e = exp_parts(x + x);
    const V expm1 = e.scale * e.excess + (e.scale - 1);
    return expm1 / (expm1 + 2);
  }

 private:
  static constexpr bool kSingle = std::is_same_v<T, float>;
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr int kDegree = kSingle ? 7 : 13;  // the series' error is then below half an ulp
  static constexpr T kLimit = kSingle ? 87 : 708;   // exp(+-kLimit) are normal numbers
  using Bits = std::conditional_t<kSingle, std::uint32_t, std::uint64_t>;

  struct ExpParts {
    V scale, excess;  // exp(x) = scale * (1 + excess), where scale is a power of two
  };

  static constexpr T inverse_factorial(int k) { return k == 0 ? 1 : inverse_factorial(k - 1) / k; }

  // The sum of r^(k - K) / k! from k = K on, two terms at a time to halve the chain.
  template <int K>
  static AALSTM_INLINE V series_from(const V& r, const V& r_squared) {
    constexpr T kFirst = inverse_factorial(K), kSecond = inverse_factorial(K + 1);
    if constexpr (K + 1 == kDegree) {
      return r * kSecond + kFirst;
    } else {
      return series_from<K + 2>(r, r_squared) * r_squared + (r * kSecond + kFirst);
    }
  }

  static AALSTM_INLINE ExpParts exp_parts(V x) {
    AALSTM_UNROLL
    for (Vector<T>& v : x.part) v = clamp(v, kLimit);
    // Adding this rounds to an integer, and leaves its biased exponent in the low mantissa bits.
    constexpr T kRounder = T(Bits{3} << (kMantissaBits - 1)) + kExponentBias;
    V scale = x * T(1.4426950408889634) + kRounder;
    const V n = scale - kRounder;
    AALSTM_UNROLL
    for (Vector<T>& v : scale.part) v = (Vector<T>)((Vector<Bits>)v << kMantissaBits);
    // ln 2 in two parts; the first is short, so its product with n is exact.
    const V r = (x - n * T(0.693145751953125)) - n * T(1.4286068203094173e-06);
    const V r_squared = r * r;
    return {scale, series_from<2>(r, r_squared) * r_squared + r};
  }

  // NaN fails both comparisons, and passes through.
  static AALSTM_INLINE Vector<T> clamp(Vector<T> v, T limit) {
    const Vector<T> high = limit - Vector<T>{}, low = -high;
    v = high < v ? high : v;
    return low > v ? low : v;
  }
};

}  // namespace aalstm::cpu::AALSTM_ISA
