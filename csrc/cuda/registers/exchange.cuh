// How a team's blocks hand each other data, with no barrier and no fence: each word is its own
// flag.
//
// Round r of a launch goes through buffer r % 2, and one bit of each of its words is a tag that
// flips whenever that buffer is used again. The buffers start as zeros, and the first tag is 1. A
// reader polls the words that it wants until all carry the round's tag. That is enough because:
//
//  1. Nothing is inferred from one word about another, so relaxed accesses need no order. A pack's
//     four words may arrive one by one, so all four are checked.
//  2. In each round every block hears from every block, and sends only after a block barrier that
//     follows all its polls of the round before. So whoever writes round r + 2 has heard round
//     r + 1 from each reader of round r, whose polls have therefore succeeded. This is a control
//     dependency, not a fence (PTX's "No Thin Air" axiom): a poll must never give up and go on.
//  3. An address has the same writing thread and the same reading threads in each round. Having
//     read round r there, a thread cannot later read round r - 2, whose tag round r + 2 repeats
//     (PTX's "Sequential Consistency Per Location").
//
// The wide kernels give each group two buffers and a count of rounds of its own, and all of this
// holds for each group alone. They also load a round's words early. That is only the first pass of
// its poll: it follows the thread's poll of the round before, and counts only if the tags are
// right.
#pragma once

#include "../platform/numbers.cuh"

namespace aalstm::cuda {

// One round's buffer, from some pack on. `TagBit` must be clear in whatever is sent.
template <unsigned TagBit>
struct Round {
  uint4* buffer;
  unsigned tag;

  AALSTM_DEVICE Round from(unsigned pack) const {
    return {ptx::offset(buffer, pack, kPackBytes), tag};
  }

  AALSTM_DEVICE void send(bool is_wanted, const uint4& pack) const {
    ptx::store_relaxed_if(is_wanted, buffer, flipped(pack, tag));
  }

  AALSTM_DEVICE void send(unsigned where, unsigned word) const {
    ptx::store_relaxed(ptx::offset(&buffer->x, where, sizeof word), word ^ tag);
  }

  // Loads pack i from `where(i)`, for each bit i of `wanted`. The other packs are left alone, and
  // must not have the tag's bit.
  template <int N, class Where>
  AALSTM_DEVICE void request(uint4 (&packs)[N], unsigned wanted, Where where) const {
    static_assert(N <= 32);
    AALSTM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (wanted >> i & 1) packs[i] = ptx::load_relaxed(buffer + where(i));
    }
  }

  // Repeats that until all of them have come. The whole warp calls this.
  template <bool HasRequested = true, int N, class Where>
  AALSTM_DEVICE void await(uint4 (&packs)[N], unsigned wanted, Where where) const {
    for (unsigned polls = 0;; ++polls) {
      if (!HasRequested || polls > 0) request(packs, wanted, where);
      unsigned stale = 0;
      AALSTM_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (N <= kPredicates) {
          if (wanted >> i & 1) packs[i] = flipped(packs[i], tag);
        } else {
          packs[i] = flipped(packs[i], tag & (wanted >> i) * TagBit);
        }
        stale |= packs[i].x | packs[i].y | packs[i].z | packs[i].w;
      }
      if (!(ptx::kept(stale) & TagBit)) break;  // or nvcc tests each word in turn
      if (polls == kMostPolls) __trap();
    }
    __syncwarp();  // the lanes leave the loop apart, and go on to warp-wide instructions
  }

 private:
  // Tens of seconds of a running kernel, so only a fault gets there, and it cannot hang the card.
  static constexpr unsigned kMostPolls = 1u << 26;

  // That a thread has to spare. Short of them, ptxas keeps one for a load and for the use of its
  // result, and so waits for each load before it starts the next.
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ < 800 || __CUDA_ARCH__ >= 1000)
  static constexpr int kPredicates = 12;  // here the shorter polls would spill without them
#else
  static constexpr int kPredicates = 6;
#endif

  static AALSTM_DEVICE uint4 flipped(const uint4& v, unsigned bit) {
    return {v.x ^ bit, v.y ^ bit, v.z ^ bit, v.w ^ bit};
  }
};

// The buffers of neighbouring groups, each with its own rounds.
template <unsigned TagBit>
class Rounds {
 public:
  AALSTM_DEVICE Rounds(uint4* buffers, Index first_group, unsigned buffer_packs)
      : first_(ptx::kept(buffers + first_group * 2 * buffer_packs)),
        buffer_bytes_(buffer_packs * kPackBytes) {}

  AALSTM_DEVICE Round<TagBit> of(int group, int round) const {
    return {ptx::offset(first_, group * 2 + (round & 1), buffer_bytes_), round & 2 ? 0 : TagBit};
  }

 private:
  uint4* const first_;
  const unsigned buffer_bytes_;
};

// One team's buffers, as one thread goes through their rounds in order.
template <unsigned TagBit>
class Exchange {
 public:
  Exchange() = default;

  // This thread's first addresses in the first buffer, and the size of a buffer.
  AALSTM_DEVICE Exchange(void* outbox, uint4* inbox, int buffer_packs)
      : outbox_(ptx::kept(static_cast<unsigned*>(outbox))),
        inbox_(ptx::kept(inbox)),
        to_other_(buffer_packs) {}

  // To `count` times `pitch`, and `where` more, packs past this thread's first address.
  AALSTM_DEVICE void send(bool is_wanted, int count, unsigned pitch, int where,
                          const uint4& pack) const {
    uint4* const first = reinterpret_cast<uint4*>(outbox_);
    Round<TagBit>{(count ? ptx::offset(first, pitch, count * kPackBytes) : first) + where, tag_}
        .send(is_wanted, pack);
  }

  // To `where` packs past it.
  AALSTM_DEVICE void send(unsigned where, unsigned word) const {
    ptx::store_relaxed(outbox_ + 4 * where, word ^ tag_);
  }

  // Ends the round; see Round::await.
  template <int N, class Where>
  AALSTM_DEVICE void receive(uint4 (&packs)[N], unsigned wanted, Where where) {
    const Round<TagBit> round{inbox_, tag_};
    prepare_next_round();  // now, while there is time
    round.template await<false>(packs, wanted, where);
  }

 private:
  AALSTM_DEVICE void prepare_next_round() {
    outbox_ = ptx::kept(outbox_ + 4 * to_other_);
    inbox_ = ptx::kept(inbox_ + to_other_);
    if (to_other_ < 0) tag_ ^= TagBit;
    to_other_ = -to_other_;
  }

  unsigned* outbox_;
  uint4* inbox_;
  int to_other_;  // packs from this round's buffer to the next one's
  unsigned tag_ = TagBit;
};

}  // namespace aalstm::cuda
