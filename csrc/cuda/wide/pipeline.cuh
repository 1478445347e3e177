// What the forward and backward wide kernels share: the groups that a block has in flight, the
// order in which it works on them, and the cells' state in between.
#pragma once

#include "../registers/block.cuh"
#include "../registers/exchange.cuh"
#include "plan.h"

namespace aalstm::cuda {

struct WideBuffers {
  uint4* weights;    // (D, slices, fragments, threads)
  uint4* exchange;   // (D * pipelines, slots, 2, buffer_packs)
  const int* order;  // see RankSequences; null for a dense batch
};

// One step of one slot's group: the unit of a block's work. A slot of -1 is past the pipeline's
// last.
struct WorkItem {
  int step, slot;

  AALSTM_DEVICE bool exists() const { return slot >= 0; }
};

// Every block of a team, and every warp, finds the same items.
template <Precision P, int Gates, int L, Pass Which>
class Pipeline {
  static constexpr int kSequences = kWideLayout<L>.sequences();
  static constexpr int kPacks = carried_packs(Which);

 public:
  const int direction;

  // The thread's cell is `unit` of the `member`th sequence in each group.
  AALSTM_DEVICE Pipeline(const Call& call, const WidePlan& plan, const WideBuffers& buffers,
                         const WideRegions& regions, int index, int member, int unit)
      : direction(index & (call.shape.directions - 1)),
        call_(call),
        plan_(plan),
        order_(buffers.order),
        first_group_(index >> (call.shape.directions - 1)),
        member_(member),
        unit_(unit),
        sequences_(shared_array<SequenceRows>(regions.sequences) + member),
        carried_(shared_array<Pack<float>>(regions.carried) + threadIdx.x) {}

  // B or more if there is none.
  AALSTM_DEVICE Index sequence(int slot, int member) const {
    const Index rank =
        (first_group_ + Index{slot} * plan_.pipelines) * kSequences + ptx::kept(member);
    return order_ && rank < call_.shape.batch ? order_[rank] : rank;
  }

  AALSTM_DEVICE Place place(int slot) const {
    return {call_, direction, sequence(slot, member_), unit_, true};
  }

  // The whole block calls this once, before any item.
  template <class Cell, class Arguments>
  AALSTM_DEVICE void begin(const Arguments& call) {
    AALSTM_DO_NOT_UNROLL
    for (int slot = 0; slot < plan_.slots; ++slot) {
      const Place own = place(slot);
      Cell cell(call, own);
      cell.begin();
      put(slot, cell.carried(), kPacks);
      if (unit_ % kWideLayout<L>.units() == 0) sequences_[slot * kSequences] = own.rows();
      const int longest =
          warp_max(length_of(call_.shape, call_.lengths, sequence(slot, threadIdx.x % kSequences)));
      if (slot == static_cast<int>(threadIdx.x % kWarpSize)) steps_ = longest;
    }
    __syncthreads();  // the sequences' rows are whole
  }

  AALSTM_DEVICE int steps(int slot) const { return __shfl_sync(~0u, steps_, slot); }

  AALSTM_DEVICE WorkItem first() const {
    return first_of(Which == Pass::kForward ? 0 : warp_max(steps_) - 1);
  }

  AALSTM_DEVICE WorkItem after(const WorkItem& item) const {
    const unsigned later = live_slots(item.step) & ~1u << item.slot;
    const WorkItem wrapped = first_of(item.step + (Which == Pass::kForward ? 1 : -1));
    return later ? WorkItem{item.step, __ffs(later) - 1} : wrapped;
  }

  // A block barrier must follow the last of these, before the next pipeline's `begin`.
  AALSTM_DEVICE void select(Place& place, int slot) const {
    place.move_to(sequences_[slot * kSequences]);
  }

  template <class Carried>
  AALSTM_DEVICE Carried get(int slot) const {
    Pack<float> packs[sizeof(Carried) / kPackBytes];
    const Pack<float>* from = carried_ + slot * (kPacks * kWideThreads);
    AALSTM_UNROLL
    for (Pack<float>& pack : packs) pack = *from, from += kWideThreads;
    Carried carried;
    memcpy(&carried, packs, sizeof carried);
    return carried;
  }

  // Only its first `count` packs.
  template <class Carried>
  AALSTM_DEVICE void put(int slot, const Carried& carried, int count) const {
    static_assert(sizeof carried == kPacks * kPackBytes);
    Pack<float> packs[kPacks];
    memcpy(packs, &carried, sizeof carried);
    AALSTM_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      if (i < count) carried_[(slot * kPacks + i) * kWideThreads] = packs[i];
    }
  }

 private:
  AALSTM_DEVICE unsigned live_slots(int step) const {
    return __ballot_sync(~0u, unsigned(step) < unsigned(steps_));
  }

  AALSTM_DEVICE WorkItem first_of(int step) const { return {step, __ffs(live_slots(step)) - 1}; }

  const Call& call_;
  const WidePlan& plan_;
  const int* const order_;
  const int first_group_, member_, unit_;
  SequenceRows* const sequences_;
  Pack<float>* const carried_;
  int steps_ = 0;  // lane i has those of slot i's longest sequence
};

}  // namespace aalstm::cuda
