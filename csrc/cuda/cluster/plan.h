// How the cluster kernels cut a call into blocks: a pure function of shape, precision and device.
//
// From sm_90 on, up to 16 blocks can form a *cluster*, and write to each other's shared memory. A
// cluster holds all the recurrent weights in its registers, and runs a *group* of 8 sequences in
// one direction. A block owns a *slice* of 32 units, and a thread one cell. Clusters never hear of
// each other, so the card starts each as it finds room, and a batch may be of any size.
#pragma once

#include "../planning.h"

namespace aalstm::cuda {

// The sizes that a kernel must be compiled for, because they index registers.
struct ClusterLayout {
  static constexpr int kUnits = 32, kSequences = 8, kThreads = kUnits * kSequences;
  static constexpr int kWarps = kThreads / kWarpSize, kWarpUnits = kUnits / kWarps;

  int slices;  // at most
  int gates;

  // That fit on a multiprocessor: the kernel's launch bounds make sure of it. The extras need more
  // registers, which the plan leaves out of its estimate.
  AALSTM_INLINE constexpr int blocks(bool is_extended = false) const {
    return slices * gates <= (is_extended ? 16 : 32) ? 2 : 1;
  }

  // A warp's tiles of 16 rows. Forward's hold 4 gates of its 4 units, and backward's 16 units of h.
  AALSTM_INLINE constexpr int tiles(Pass pass) const {
    return ((pass == Pass::kForward ? gates : slices) + 3) / 4;
  }
  // A *chunk* is 32 terms of each sequence's sums: a slice of h, or a part of the block's dz.
  AALSTM_INLINE constexpr int chunks(Pass pass) const {
    return pass == Pass::kForward ? slices : gates;
  }
  // A *fragment* is a thread's four words of the left operand of one mma, which takes half a chunk.
  AALSTM_INLINE constexpr int fragments(Pass pass) const { return tiles(pass) * chunks(pass) * 2; }

  // What a block gets from each other in a round: its h in 16 bits, or its terms of dh in float32.
  static AALSTM_INLINE constexpr int message_packs(Pass pass) {
    return kThreads * (pass == Pass::kForward ? 2 : 4) / kPackBytes;
  }
  // Of the block's own cells: their h, or their dz.
  AALSTM_INLINE constexpr int own_packs(Pass pass) const {
    return (pass == Pass::kForward ? 1 : gates) * kWarpSize;
  }

  // Shared memory has two buffers. Each is an inbox, the block's own packs, and an mbarrier.
  AALSTM_INLINE constexpr int inbox_packs(Pass pass) const { return slices * message_packs(pass); }
  AALSTM_INLINE constexpr int buffer_packs(Pass pass) const {
    return inbox_packs(pass) + own_packs(pass) + 8;
  }
  AALSTM_INLINE constexpr int shared_bytes(Pass pass) const {
    return 2 * buffer_packs(pass) * kPackBytes;
  }
};

// They hold H up to 512, and with an aspect up to 320.
constexpr ClusterLayout kClusterLayouts[] = {{4, 4}, {8, 4}, {12, 4}, {16, 4}, {8, 7}, {10, 7}};
constexpr int kClusterLayoutCount = static_cast<int>(std::size(kClusterLayouts));

template <int L>
constexpr ClusterLayout kClusterLayout = kClusterLayouts[L];

struct ClusterPlan {
  static constexpr const char* kName = "cluster";
  static constexpr int kChoices = 1;  // since its own follows from H

  int layout;  // in kClusterLayouts
  int slices;
  Index groups;
  // The clusters that the card holds at once, with one block on a multiprocessor and with as many
  // as fit.
  int spread, resident;

  static bool can_run(Precision precision, const Device& device, int) {
    return stored_bytes(precision) == 2 && resident_clusters(device, 2, 1) > 0;
  }

  static std::optional<ClusterPlan> make(const Problem& problem, int) {
    const Shape& shape = problem.shape;
    // Two at least: st.async is for other blocks, and a block alone need not be a cluster at all.
    const int slices = std::max<int>(2, ceil_div(shape.hidden, ClusterLayout::kUnits));
    for (int layout = 0; layout < kClusterLayoutCount; ++layout) {
      const ClusterLayout& l = kClusterLayouts[layout];
      if (l.gates != problem.gates() || l.slices < slices) continue;
      const int spread = resident_clusters(problem.device, slices, 1);
      if (spread == 0) return {};
      return ClusterPlan{
          layout, slices, shape.directions * ceil_div(shape.batch, ClusterLayout::kSequences),
          spread, std::max(spread, resident_clusters(problem.device, slices, l.blocks()))};
    }
    return {};
  }

  Variant variant() const { return {}; }
};

}  // namespace aalstm::cuda
