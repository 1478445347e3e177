// What forward keeps of a cell for backward: its activated gates, and the c that it read. After all
// those records, the reserve has a copy of y; see Request.
#pragma once

#include "place.cuh"

namespace aalstm::cuda {

// In the state's type. A token's row has a part of four values a unit, then a part of the rest.
template <class R, int Gates>
struct FullRecord {
  struct alignas(kPackBytes) First {
    R x, y, z, w;
  };
  using Second = std::conditional_t<(Gates > kOwnGates), First, R>;

  First first;
  Second second;

  static AALSTM_DEVICE FullRecord of(const R (&gate)[Gates], R c_prev) {
    const First lstm{gate[0], gate[1], gate[2], gate[3]};
    if constexpr (Gates > kOwnGates) {
      return {lstm, {gate[4], gate[5], gate[6], c_prev}};
    } else {
      return {lstm, c_prev};
    }
  }

  AALSTM_DEVICE void unpack(R (&gate)[Gates], R& c_prev) const {
    gate[0] = first.x, gate[1] = first.y, gate[2] = first.z, gate[3] = first.w;
    if constexpr (Gates > kOwnGates) {
      gate[4] = second.x, gate[5] = second.y, gate[6] = second.z, c_prev = second.w;
    } else {
      c_prev = second;
    }
  }
};

// The gates in 16 bits, and c in float32.
//
// Near 1, those 16 bits would lose 1 - s, which scales a sigmoid's gradient, and whose error in a
// forget gate compounds over every step. So a sigmoid above a half is kept as s - 1. Both s and
// 1 - s then have the type's relative precision, as far down as its normal numbers go. Any
// other gate, which needs its sign, is simply rounded.
template <Precision P, class Cell>
struct HalfRecord {
  static constexpr bool kHasAspect = Cell::kHasAspect;
  using First = std::conditional_t<kHasAspect, uint4, uint2>;       // pairs of gates, and perhaps c
  using Second = std::conditional_t<kHasAspect, Stored<P>, float>;  // the seventh gate, or c

  First first;
  Second second;

  static AALSTM_DEVICE HalfRecord of(const float (&gate)[Cell::kGates], float c_prev) {
    const auto pair = [&](int g) {
      return pair_of<P>(folded(gate[g], g), folded(gate[g + 1], g + 1));
    };
    if constexpr (kHasAspect) {
      return {{pair(0), pair(2), pair(4), __float_as_uint(c_prev)},
              static_cast<Stored<P>>(folded(gate[Cell::kGates - 1], Cell::kGates - 1))};
    } else {
      return {{pair(0), pair(2)}, c_prev};
    }
  }

  AALSTM_DEVICE void unpack(float (&gate)[Cell::kGates], float& c_prev) const {
    split_pair<P>(first.x, gate[0], gate[1]);
    split_pair<P>(first.y, gate[2], gate[3]);
    if constexpr (kHasAspect) {
      split_pair<P>(first.z, gate[4], gate[5]);
      gate[Cell::kGates - 1] = static_cast<float>(second), c_prev = __uint_as_float(first.w);
    } else {
      c_prev = second;
    }
    AALSTM_UNROLL
    for (int g = 0; g < Cell::kGates; ++g) {
      if (Cell::is_sigmoid(g) && gate[g] < 0) gate[g] += kFold;
    }
  }

 private:
  // Two floats past 1, so that a gate of 1, or a fast reciprocal's 1 ulp more, stays negative even
  // in float16.
  static constexpr float kFold = 1 + 0x1p-22f;

  static AALSTM_DEVICE float folded(float gate, int g) {
    return !Cell::is_sigmoid(g) ? gate : ::fmaf(gate > 0.5f ? 1 : 0, -kFold, gate);
  }
};

// The element of the reserve's h that lies as `in_y` does in y.
template <class T>
AALSTM_DEVICE T* reserved_h(T* in_y, const ForwardArguments& call) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(in_y) + call.y_to_reserved_h);
}

template <Precision P, class Cell>
class Reserve {
 public:
  static constexpr bool kIs16Bit = stored_bytes(P) == 2;
  using Record =
      std::conditional_t<kIs16Bit, HalfRecord<P, Cell>, FullRecord<Real<P>, Cell::kGates>>;
  using First = typename Record::First;
  using Second = typename Record::Second;

  AALSTM_DEVICE Reserve(const void* reserve, const Place& place)
      : first_(place.in_reserve<First>(reserve, 0, kBytes)),
        second_(place.in_reserve<Second>(reserve, sizeof(First), kBytes)) {}

  AALSTM_DEVICE void save(unsigned token, const Real<P> (&gate)[Cell::kGates],
                          Real<P> c_prev) const {
    const Record record = Record::of(gate, c_prev);
    store(first_[token], record.first);
    store(second_[token], record.second);
  }

  AALSTM_DEVICE Record load(unsigned token) const { return {*first_[token], *second_[token]}; }

  AALSTM_DEVICE void prefetch(unsigned token) const {
    ptx::prefetch_to_l2(first_[token]);
    ptx::prefetch_to_l2(second_[token]);
  }

  // Each part of the next unit's record follows that of this one's.
  AALSTM_DEVICE First* first(unsigned token) const { return first_[token]; }
  AALSTM_DEVICE Second* second(unsigned token) const { return second_[token]; }

 private:
  static constexpr int kBytes = sizeof(First) + sizeof(Second);
  static_assert(kBytes == record_bytes(P, Cell::kGates));

  template <class Part>
  static AALSTM_DEVICE void store(Part* to, const Part& values) {
    if constexpr (sizeof values < kPackBytes) {
      *to = values;
    } else {  // nvcc would split a plain assignment into four stores
      uint4 packs[sizeof values / kPackBytes];
      memcpy(packs, &values, sizeof values);
      uint4* at = reinterpret_cast<uint4*>(to);
      AALSTM_UNROLL
      for (const uint4& pack : packs) __stcg(at++, pack);
    }
  }

  const Column<First> first_;
  const Column<Second> second_;
};

}  // namespace aalstm::cuda
