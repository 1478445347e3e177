// What the forward and backward cluster kernels share: a block's place, and how blocks hand each
// other data.
//
// In each round every block sends a message to every block, itself included. Round r goes to inbox
// r % 2, whose mbarrier counts the bytes, and ends a phase once they have all come. Two inboxes are
// enough because a block sends only after a block barrier that follows all its reads of the round
// before. So whoever sends round r + 2 has heard round r + 1 from each reader of round r, which has
// therefore read it, and has told its mbarrier to expect round r + 2.
#pragma once

#include "../cell/place.cuh"
#include "weights.cuh"

namespace aalstm::cuda {

struct ClusterBuffers {
  const uint4* weights;  // (D, slices, fragments, threads)
  const int* order;      // the sequences, longest first; or null
};

template <int L, Pass Which>
class ClusterBlock {
  using Sizes = ClusterLayout;

 public:
  static constexpr int kSlices = kClusterLayout<L>.slices, kGates = kClusterLayout<L>.gates;
  static constexpr int kTiles = kClusterLayout<L>.tiles(Which),
                       kChunks = kClusterLayout<L>.chunks(Which);
  static constexpr int kMessagePacks = Sizes::message_packs(Which);
  static constexpr int kInboxPacks = kClusterLayout<L>.inbox_packs(Which);
  static constexpr int kPrefetchSteps = 8;  // by which a cell's inputs are brought into L2

  const Lane lane{threadIdx.x};
  const unsigned slices, slice, group;
  // A warp has 4 units of every sequence, as an mma leaves their sums.
  const int local_unit = lane.warp * Sizes::kWarpUnits + lane.row % Sizes::kWarpUnits;
  const int member = 2 * lane.pair + lane.row / Sizes::kWarpUnits;
  const int steps;  // the group's longest length, which all of the cluster agree on
  // The shuffle shows the compiler that a whole warp takes a branch on it.
  const int warp = __shfl_sync(~0u, lane.warp, 0);
  uint4 *inbox, *own;  // (slices, message), and (chunks, sequences, packs)

  AALSTM_DEVICE ClusterBlock(const Call& call, int slice_count, const ClusterBuffers& buffers)
      : slices(slice_count),
        slice(blockIdx.x % slices),
        group(blockIdx.x / slices),
        steps(warp_max(length_of(call.shape, call.lengths, sequence_of(call, buffers, member)))) {
    constexpr Region kBuffers{0, kClusterLayout<L>.shared_bytes(Which)};
    inbox = shared_array<uint4>(kBuffers), own = inbox + kInboxPacks;
    barrier_ = ptx::pinned_shared(reinterpret_cast<ptx::Mbarrier*>(own + kOwnPacks));
    sent_ = ptx::pinned_shared(inbox + slice * kMessagePacks + threadIdx.x % kMessagePacks);
    operand_ =
        ptx::pinned_shared((Which == Pass::kForward ? inbox : own) + threadIdx.x % kWarpSize);
    load_weights<Sizes::kThreads>(weights_, buffers.weights, direction(call) * slices + slice);
    // The messages of slices that do not exist stay zeros.
    for (int i = threadIdx.x; i < kInboxPacks; i += Sizes::kThreads)
      *in(0, inbox + i) = *in(1, inbox + i) = {};
    to_expect_ =
        __shfl_xor_sync(~0u, threadIdx.x == 0 ? slices * kMessagePacks * kPackBytes : 0, 0);
    for (int round = 0; round < 2 && to_expect_; ++round)
      ptx::init_mbarrier(in(round, barrier_)), ptx::expect_bytes(in(round, barrier_), to_expect_);
  }

  AALSTM_DEVICE int direction(const Call& call) const {
    return group & (call.shape.directions - 1);
  }

  // B if the group has no such member.
  AALSTM_DEVICE Index sequence_of(const Call& call, const ClusterBuffers& buffers,
                                  int number) const {
    const Index rank = Index{group >> (call.shape.directions - 1)} * Sizes::kSequences + number;
    return rank >= call.shape.batch ? call.shape.batch : buffers.order ? buffers.order[rank] : rank;
  }

  AALSTM_DEVICE Place place(const Call& call, const ClusterBuffers& buffers) const {
    const int unit = slice * Sizes::kUnits + local_unit;
    return {call, direction(call), sequence_of(call, buffers, member), unit, true};
  }

  // What lies in a round's buffer as `first` does in the first.
  template <class T>
  static AALSTM_DEVICE T* in(int round, T* first) {
    return first + (round & 1) * (kBufferPacks * kPackBytes / int{sizeof(T)});
  }

  // This lane's pack of a chunk of the product's right operand: of the inbox, or of the block's
  // own.
  AALSTM_DEVICE uint4 operand(int round, int chunk) const {
    return in(round, operand_)[chunk * kWarpSize];
  }

  // No block may send before all have begun, or end while a message is on its way.
  AALSTM_DEVICE void begin() const { ptx::cluster_barrier(); }
  AALSTM_DEVICE void end() const { ptx::cluster_barrier(); }

  // This thread's pack of the block's message to slice `to`. A warp sends 512 contiguous bytes:
  // scattered stores took twice as long.
  AALSTM_DEVICE void send(int round, unsigned to, const uint4& pack) const {
    if (to < slices) ptx::store_async(in(round, sent_), in(round, barrier_), to, pack);
  }

  AALSTM_DEVICE void receive(int round) const {
    ptx::wait_for_phase(in(round, barrier_), round >> 1 & 1);
    __syncwarp();  // the lanes leave that loop apart, and go on to warp-wide instructions
    if (to_expect_) ptx::expect_bytes(in(round, barrier_), to_expect_);
  }

  // The weights times that operand. Each mma waits for the one before it in its
  // chain, so a warp with few tiles divides their sums.
  template <Precision P>
  AALSTM_DEVICE void multiply(int round, float (&sums)[kTiles][4]) const {
    constexpr int kChains = kTiles > 2                   ? 1
                            : kChunks > 8 && kTiles == 1 ? 4
                            : kChunks > 4 || kTiles == 1 ? 2
                                                         : 1;
    float chains[kTiles][kChains][4] = {};
    AALSTM_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4 terms = operand(round, chunk);
      AALSTM_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int tile = i % kTiles, half = i / kTiles;
        mma<P>(chains[tile][(2 * chunk + half) % kChains],
               weights_[(tile * kChunks + chunk) * 2 + half], half ? terms.z : terms.x,
               half ? terms.w : terms.y);
      }
    }
    AALSTM_UNROLL
    for (int i = 0; i < kTiles * 4; ++i) {
      float& sum = sums[i / 4][i % 4] = chains[i / 4][0][i % 4];
      AALSTM_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sum += chains[i / 4][chain][i % 4];
    }
  }

 private:
  static constexpr int kBufferPacks = kClusterLayout<L>.buffer_packs(Which);
  static constexpr int kOwnPacks = kClusterLayout<L>.own_packs(Which);

  unsigned to_expect_;  // the bytes of a round, in the one thread that tells the mbarrier
  uint4 *sent_, *operand_;
  ptx::Mbarrier* barrier_;
  uint4 weights_[kClusterLayout<L>.fragments(Which)];
};

}  // namespace aalstm::cuda
