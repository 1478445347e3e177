// The words that blocks exchange, and the bit of each that is left free for a tag.
#pragma once

#include "../cell/place.cuh"

namespace aalstm::cuda {

// Forward's: h, as the operand of an mma.
template <Precision P, bool IsUnbounded>
struct WordsOfH {
  // TF32 leaves a word's low bits free. In 16 bits, |h| <= 1 frees the top bit of the exponent;
  // but a regulariser or another cell lets h be of any size, so there the lower half gives up its
  // last bit.
  static constexpr unsigned kTagBit = P == Precision::kTf32 || IsUnbounded ? 1 : 0x4000;
  static constexpr int kPerPiece = 4 * kPerWord<P>;

  // The whole warp calls this. In 16 bits, two lanes with neighbouring units get the same word.
  static AALSTM_DEVICE unsigned word(float h) {
    if constexpr (kPerWord<P> == 2) {
      const float other = __shfl_xor_sync(~0u, h, 1);
      const bool is_upper = threadIdx.x % 2;
      const float lower = is_upper ? other : h, upper = is_upper ? h : other;
      const unsigned both = pair_of<P>(IsUnbounded ? one_bit_shorter(lower) : lower, upper);
      if constexpr (IsUnbounded) return both & ~kTagBit;  // a NaN or a denormal may still have it
      // Only a NaN has this bit. From the upper half it still reaches every gate of its sequence.
      return both & kTagBit ? both << 16 : both;
    } else {
      return __float_as_uint(to_operand<P>(h)) & ~kTagBit;  // PTX does not promise the low bits
    }
  }

  // h0 can be of any size, so it could not carry a tag. Every block reads all of it.
  static AALSTM_DEVICE uint4 initial_piece(const Call& call, int direction, Index sequence,
                                           int piece) {
    const Shape& shape = call.shape;
    const int size = sequence < shape.batch ? static_cast<int>(shape.hidden) : 0;
    const Index first = size ? (direction * shape.batch + sequence) * size : 0;
    const auto* const row = static_cast<const Stored<P>*>(call.in.h0) + first;
    const auto* const scale =
        static_cast<const float*>(IsUnbounded ? call.extras.h_scale : nullptr);
    const int first_unit = ptx::kept(piece) * kPerPiece;  // as in Place
    const auto word_at = [&](int index) {
      return operand_word<P>([&](int element) {
        const int unit = first_unit + index * kPerWord<P> + element;
        return unit < size ? static_cast<float>(row[unit]) * (scale ? scale[first + unit] : 1) : 0;
      });
    };
    return {word_at(0), word_at(1), word_at(2), word_at(3)};
  }

 private:
  // Rounded to nearest, since cutting the bit off would shrink every product alike.
  static AALSTM_DEVICE float one_bit_shorter(float value) {
    constexpr unsigned kLastPlace = P == Precision::kFp16 ? 1 << 14 : 1 << 17;
    const unsigned rounded = (__float_as_uint(value) + kLastPlace / 2) & -kLastPlace;
    return value == value ? __uint_as_float(rounded) : value;
  }
};

// Backward's: a block's terms of dh, in float32. A pack has 2 units of 2 sequences.
struct WordsOfDh {
  static constexpr unsigned kTagBit = 1;  // a term loses its last bit, 2^-23 of it

  static AALSTM_DEVICE uint4 pack(const float (&sums)[4]) {
    const auto term = [&](int i) { return __float_as_uint(sums[i]) & ~kTagBit; };
    return {term(0), term(1), term(2), term(3)};
  }

  template <int N>
  static AALSTM_DEVICE Pack<float> sum(const uint4 (&packs)[N]) {
    Pack<float> total{};
    AALSTM_UNROLL
    for (int i = 0; i < N; ++i) {
      const unsigned words[] = {packs[i].x, packs[i].y, packs[i].z, packs[i].w};
      AALSTM_UNROLL
      for (int j = 0; j < 4; ++j)
        total.at[j] = i ? total.at[j] + __uint_as_float(words[j]) : __uint_as_float(words[j]);
    }
    return total;
  }
};

}  // namespace aalstm::cuda
