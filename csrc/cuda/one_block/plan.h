// How the one-block kernels cut a call into blocks: a pure function of shape and precision.
//
// A block holds all of the recurrent weights in its registers, and runs 4 sequences in one
// direction. A warp owns 8 hidden units, and a thread one cell. Blocks never hear of each other.
#pragma once

#include "../planning.h"

namespace aalstm::cuda {

// The sizes that a kernel must be compiled for, because they index registers.
struct OneBlockLayout {
  // An mma has 8 columns. With two for each sequence (see product.cuh), a thread has one cell
  // and not two, and it is the cells' activations that a step takes longest over.
  static constexpr int kSequences = 4, kWarpUnits = 8;
  static constexpr int kUnitStep = 32;

  int units;  // H, rounded up to kUnitStep

  AALSTM_INLINE constexpr int warps() const { return units / kWarpUnits; }
  AALSTM_INLINE constexpr int threads() const { return warps() * kWarpSize; }

  // A *chunk* is 16 words of a sequence's h, or of one gate's dz. A warp has an mma for each chunk
  // and gate, and a *fragment* is a thread's four words of that mma's weights.
  AALSTM_INLINE constexpr int chunks(int per_word) const { return units / (16 * per_word); }
  AALSTM_INLINE constexpr int fragments(int per_word, int gates) const {
    return chunks(per_word) * gates;
  }

  // Two buffers of every cell's h, or of its dz.
  AALSTM_INLINE constexpr Region shared(Pass pass, int per_word, int gates) const {
    return {0, 2 * (pass == Pass::kForward ? 1 : gates) * threads() * 4 / per_word};
  }
};

// The most units whose weights leave a thread enough registers for its cell. A block of up to 8
// warps has 255 registers a thread, one of 12 has 168, and one of 16 has 128.
constexpr int most_one_block_units(Precision precision, bool has_aspect) {
  return (stored_bytes(precision) == 2 ? 96 : 64) + (has_aspect ? 0 : 32);
}

struct OneBlockPlan {
  static constexpr const char* kName = "one_block";
  static constexpr int kChoices = 1;  // since its own follows from H

  OneBlockLayout layout;
  Index blocks;

  static bool can_run(Precision precision, const Device&, int) {
    return uses_tensor_cores(precision);
  }

  // Nothing if a block's registers cannot hold the weights.
  static std::optional<OneBlockPlan> make(const Problem& problem, int) {
    const Shape& shape = problem.shape;
    if (shape.hidden > most_one_block_units(problem.precision, shape.has_aspect())) return {};
    return OneBlockPlan{{static_cast<int>(round_up(shape.hidden, OneBlockLayout::kUnitStep))},
                        shape.directions * ceil_div(shape.batch, OneBlockLayout::kSequences)};
  }

  Variant variant() const { return {}; }
};

}  // namespace aalstm::cuda
