#include "runtime.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>

#include "fiber.h"

IF_TSAN(extern "C" void AnnotateIgnoreWritesBegin(const char*, int);
        extern "C" void AnnotateIgnoreWritesEnd(const char*, int);)

namespace emulator {

Settings settings;
Log log;
std::string planted_fault = std::getenv("FAULT") ? std::getenv("FAULT") : "";

namespace {

constexpr unsigned kWarpSize = 32;
constexpr int kCanaryBytes = 4096;
constexpr unsigned char kNanByte = 0xff, kCanaryByte = 0xfe;

enum class Stop { kReady, kPolling, kWarpBarrier, kBlockBarrier, kGridBarrier, kExit };

void thread_main();

struct Thread {
  std::unique_ptr<Fiber> fiber = std::make_unique<Fiber>(thread_main);
  Stop stop = Stop::kReady;
  int line = 0;
  LaneWords words;
  Combine combine = nullptr;
  const std::uint32_t* first_polled = nullptr;  // since the last barrier
  std::uint64_t collectives = 0;                // a hash of the wmma calls so far
  std::uint64_t arrivals = 0, waits = 0;
};

struct SharedRegion {
  int offset, bytes;
  unsigned char* memory;

  bool canary_lives() const {
    IF_ASAN(__asan_unpoison_memory_region(memory + bytes, kCanaryBytes));
    return std::all_of(memory + bytes, memory + bytes + kCanaryBytes,
                       [](unsigned char byte) { return byte == kCanaryByte; });
  }
};

struct Block {
  Block(unsigned block_index, unsigned thread_count) : index(block_index), threads(thread_count) {
    shared.reserve(16);
  }
  ~Block() {
    // Not by waiting for the threads, which would hide races with the blocks that run next.
    IF_TSAN(AnnotateIgnoreWritesBegin(__FILE__, __LINE__));
    for (const SharedRegion& region : shared) std::free(region.memory);
    IF_TSAN(AnnotateIgnoreWritesEnd(__FILE__, __LINE__));
  }

  unsigned index;
  std::vector<Thread> threads;
  std::vector<SharedRegion> shared;
  unsigned barriers = 0;
  char barrier_tags[2];  // by turns, so that a thread that runs ahead gives no order to the rest
};

struct Store {
  std::uint32_t* to;
  std::uint32_t word;
};

struct Message {
  const Block *sender, *receiver;
  std::uint32_t *to, words[4];
  Mbarrier* barrier;
};

struct BrokenRule {};
struct NeedsFibers {};

struct Grid {
  const std::function<void()>& kernel;
  std::size_t shared_bytes;
  bool cooperative;
  unsigned cluster;
  std::uint64_t thread_count = 0, arrivals = 0;  // of the blocks that run together
  std::deque<Block>* resident = nullptr;
  const char* fault = nullptr;
  std::vector<Store> pending = {};  // not visible yet
  std::vector<Message> in_flight = {};
  char barrier_tags[2] = {}, start_tag = 0, end_tag = 0;
};

Grid* grid;
Block* block;
Thread* thread;
unsigned grid_width, block_number, thread_number;
std::minstd_rand generator;

void stop_at(Stop stop, int line) {
  if (!grid->resident && (stop == Stop::kGridBarrier || stop == Stop::kPolling))
    fail("a wait for another block outside a cooperative launch");
  thread->stop = stop;
  thread->line = line;
  if (stop != Stop::kPolling) thread->first_polled = nullptr;
  thread->fiber->pause();
}

void thread_main() {
  thread->fiber->started();
  IF_TSAN(__tsan_acquire(&grid->start_tag));
  grid->kernel();
  IF_TSAN(__tsan_release(&grid->end_tag));
  stop_at(Stop::kExit, 0);
}

std::vector<unsigned> in_order(std::size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0u);
  if (settings.order == Order::kReversed) std::reverse(order.begin(), order.end());
  if (settings.order == Order::kShuffled) std::shuffle(order.begin(), order.end(), generator);
  return order;
}

const char* broken_rule(const Block& stopped) {
  const Thread& first = stopped.threads[0];
  for (unsigned i = 0; i < stopped.threads.size(); ++i) {
    const Thread& each = stopped.threads[i];
    if (each.stop != first.stop || each.line != first.line) {
      return "the threads of a block did not all reach the same barrier";
    }
    if (each.collectives != stopped.threads[i / kWarpSize * kWarpSize].collectives) {
      return "the lanes of a warp did not make the same wmma calls";
    }
  }
  for (const SharedRegion& region : stopped.shared) {
    if (first.stop == Stop::kExit && !region.canary_lives()) return "shared memory was overrun";
  }
  return nullptr;
}

// Runs a warp until it exits or must wait for others. False if it only polled in vain.
bool advance_warp(Block& chosen, unsigned warp) {
  const std::vector<unsigned> order = in_order(kWarpSize);
  Thread* const lanes = &chosen.threads[warp * kWarpSize];
  for (bool moved = false;; moved = true) {
    for (const unsigned lane : order) {
      if (lanes[lane].stop != Stop::kReady && lanes[lane].stop != Stop::kPolling) continue;
      const bool was_ready = lanes[lane].stop == Stop::kReady;
      block = &chosen;
      block_number = chosen.index;
      thread = &chosen.threads[thread_number = warp * kWarpSize + lane];
      thread->fiber->resume();
      if (grid->fault) return false;
      moved |= was_ready || thread->stop != Stop::kPolling;
    }
    const auto count = [&](Stop stop) {
      return std::count_if(lanes, lanes + kWarpSize,
                           [=](const Thread& t) { return t.stop == stop; });
    };
    if (count(Stop::kWarpBarrier) == 0 || count(Stop::kPolling) > 0) return moved;

    LaneWords words[kWarpSize];
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if (lanes[lane].stop != Stop::kWarpBarrier || lanes[lane].line != lanes[0].line) {
        grid->fault = "the lanes of a warp did not all reach the same instruction";
        return false;
      }
      words[lane] = lanes[lane].words;
    }
    lanes[0].combine(words);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      lanes[lane].words = words[lane];
      lanes[lane].stop = Stop::kReady;
    }
  }
}

// Runs a block until it exits or must wait for others. False if it could not move at all.
bool advance(Block& chosen) {
  std::vector<Thread>& threads = chosen.threads;
  for (bool moved = false;; moved = true) {
    for (const unsigned warp : in_order(threads.size() / kWarpSize)) {
      moved |= advance_warp(chosen, warp);
      if (grid->fault) return false;
    }
    const auto is_polling = [](const Thread& each) { return each.stop == Stop::kPolling; };
    if (std::any_of(threads.begin(), threads.end(), is_polling)) return moved;
    if (moved && (grid->fault = broken_rule(chosen))) return false;
    const Thread& first = threads[0];
    if (first.stop == Stop::kExit) return moved;
    if (first.stop == Stop::kGridBarrier && grid->arrivals < first.waits * grid->thread_count)
      return moved;
    ++chosen.barriers;
    for (Thread& each : threads) each.stop = Stop::kReady;
  }
}

// Makes about half of the pending words visible. Stores to one address keep their order.
void reveal_stores() {
  const std::uint64_t salt = generator();
  std::size_t kept = 0;
  for (const Store& store : grid->pending) {
    std::uint64_t hash = (reinterpret_cast<std::uintptr_t>(store.to) + salt) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    if (hash >> 63) {
      *store.to = store.word;
    } else {
      grid->pending[kept++] = store;
    }
  }
  grid->pending.resize(kept);
}

bool is_initialised(const Mbarrier& barrier) { return barrier.arrivals <= 1; }

void count(Mbarrier& barrier, int arrivals, int bytes) {
  barrier.arrivals -= arrivals, barrier.bytes += bytes;
  if (barrier.arrivals == 0 && barrier.bytes == 0) barrier.arrivals = 1, ++barrier.phases;
}

// Delivers about half of the messages, in any order.
void deliver_messages() {
  const auto has_ended = [](const Block* each) { return each->threads[0].stop == Stop::kExit; };
  std::size_t kept = 0;
  for (const Message& message : grid->in_flight) {
    if (has_ended(message.sender) || has_ended(message.receiver))
      grid->fault = "a block ended while a message was on its way";
    if (generator() % 2) {
      for (int i = 0; i < 4; ++i) message.to[i] = message.words[i];
      count(*message.barrier, 0, -int{sizeof message.words});
    } else {
      grid->in_flight[kept++] = message;
    }
  }
  grid->in_flight.resize(kept);
}

void run_together(unsigned first, unsigned blocks, unsigned threads) {
  std::deque<Block> resident;
  for (unsigned index = 0; index < blocks; ++index) resident.emplace_back(first + index, threads);
  grid->resident = &resident, grid->thread_count = std::uint64_t{blocks} * threads;
  grid->arrivals = 0;
  IF_TSAN(__tsan_release(&grid->start_tag));
  for (bool moved = true; moved;) {
    moved = !grid->pending.empty() || !grid->in_flight.empty();
    for (const unsigned index : in_order(blocks)) {
      moved |= advance(resident[index]);
      if (grid->fault) return;
      reveal_stores(), deliver_messages();
      if (grid->fault) return;
    }
  }
  for (const Block& each : resident) {
    for (const Thread& one : each.threads) {
      if (one.stop != Stop::kExit) grid->fault = "the grid deadlocked";
    }
  }
}

void run_one_by_one(unsigned blocks, unsigned threads) {
  const std::vector<unsigned> order = in_order(threads);
  for (const unsigned index : in_order(blocks)) {
    block_number = index;
    thread = nullptr;
    try {
      for (const unsigned number : order) {
        thread_number = number;
        grid->kernel();
      }
    } catch (const NeedsFibers&) {
      IF_TSAN(__tsan_release(&grid->start_tag));
      Block again(index, threads);
      advance(again);
    } catch (const BrokenRule&) {
    }
    if (grid->fault) return;
  }
}

void arrive() {
  if (thread->arrivals != thread->waits) fail("two arrivals at the grid barrier with no wait");
  IF_TSAN(__tsan_release(&grid->barrier_tags[thread->arrivals % 2]));
  ++thread->arrivals;
  ++grid->arrivals;
}

// The same place in another block's shared memory.
template <class T>
T* mapped(T* own, const Block& other) {
  for (const SharedRegion& region : block->shared) {
    const std::ptrdiff_t at = reinterpret_cast<unsigned char*>(own) - region.memory;
    if (at < 0 || at >= region.bytes) continue;
    for (const SharedRegion& theirs : other.shared) {
      if (theirs.offset == region.offset) return reinterpret_cast<T*>(theirs.memory + at);
    }
    fail("a store to a block that has not begun");
  }
  fail("shared memory was overrun");
}

}  // namespace

bool run_grid(unsigned blocks, unsigned width, unsigned threads, std::size_t shared_bytes,
              bool cooperative, unsigned cluster, const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard<std::mutex> lock(one_grid_at_a_time);
  Grid launched{kernel, shared_bytes, cooperative, cluster};
  grid = &launched, grid_width = width;
  IF_TSAN(__tsan_release(&launched.start_tag));
  if (cooperative) {
    run_together(0, blocks, threads);
  } else if (cluster) {
    for (const unsigned index : in_order(blocks / cluster)) {
      if (!launched.fault) run_together(index * cluster, cluster, threads);
    }
  } else {
    run_one_by_one(blocks, threads);
  }
  IF_TSAN(__tsan_acquire(&launched.end_tag));
  grid = nullptr;
  log.fault = launched.fault ? launched.fault : "";
  return !launched.fault;
}

Coordinate thread_index() { return {thread_number, 0}; }
Coordinate block_index() { return {block_number % grid_width, block_number / grid_width}; }

void block_barrier(int line) {
  if (!thread) throw NeedsFibers{};
  IF_TSAN(char* const tag = &block->barrier_tags[block->barriers % 2]; __tsan_release(tag));
  stop_at(Stop::kBlockBarrier, line);
  IF_TSAN(__tsan_acquire(tag));
}

// Arriving does not block, and is no block barrier: the least that CUDA's documentation promises.
void grid_arrive() {
  if (!grid->cooperative) fail("a grid barrier outside a cooperative launch");
  arrive();
}

void cluster_barrier(int line) {
  if (!grid->cluster) fail("a cluster barrier outside a cluster");
  arrive(), grid_wait(line);
}

void expect_bytes(Mbarrier* barrier, int bytes) {
  if (!is_initialised(*barrier)) fail("an mbarrier that was never initialised");
  if (barrier->arrivals == 0) fail("two arrivals in one phase of an mbarrier");
  count(*barrier, 1, bytes);
}

void wait_for_phase(const Mbarrier* barrier, unsigned parity) {
  if (!is_initialised(*barrier)) fail("an mbarrier that was never initialised");
  while (barrier->phases % 2 == parity) stop_at(Stop::kPolling, 0);
}

void store_async(std::uint32_t* to, const std::uint32_t* words, Mbarrier* barrier, unsigned rank) {
  if (rank >= grid->cluster) fail("a store to a block outside the cluster");
  const Block& receiver = (*grid->resident)[rank];
  const Message message{block,
                        &receiver,
                        mapped(to, receiver),
                        {words[0], words[1], words[2], words[3]},
                        mapped(barrier, receiver)};
  if (!is_initialised(*message.barrier)) fail("an mbarrier that was never initialised");
  IF_TSAN(AnnotateIgnoreWritesBegin(__FILE__, __LINE__));
  grid->in_flight.push_back(message);
  log.exchanged_bytes += sizeof message.words;
  IF_TSAN(AnnotateIgnoreWritesEnd(__FILE__, __LINE__));
}

void grid_wait(int line) {
  if (++thread->waits != thread->arrivals) fail("a wait at the grid barrier with no arrival");
  stop_at(Stop::kGridBarrier, line);
  IF_TSAN(__tsan_acquire(&grid->barrier_tags[(thread->waits - 1) % 2]));
}

LaneWords across_warp(int line, const LaneWords& given, Combine combine) {
  if (!thread) throw NeedsFibers{};
  thread->words = given;
  thread->combine = combine;
  stop_at(Stop::kWarpBarrier, line);
  return thread->words;
}

std::uint32_t load_relaxed(const std::uint32_t* from) {
  if (thread->first_polled == from) stop_at(Stop::kPolling, 0);
  if (!thread->first_polled) thread->first_polled = from;
  return *from;
}

void store_relaxed(std::uint32_t* to, std::uint32_t word) {
  IF_TSAN(AnnotateIgnoreWritesBegin(__FILE__, __LINE__));
  grid->pending.push_back({to, word});
  log.exchanged_bytes += sizeof word;
  IF_TSAN(AnnotateIgnoreWritesEnd(__FILE__, __LINE__));
}

void warp_collective(const void* pointer, std::uint64_t value) {
  thread->collectives =
      (thread->collectives * 1000003 + reinterpret_cast<std::uintptr_t>(pointer)) * 31 + value + 1;
}

void* shared_region(int offset, int bytes) {
  if (!thread) throw NeedsFibers{};
  for (const SharedRegion& region : block->shared) {
    if (region.offset == offset && region.bytes == bytes) return region.memory;
    if (offset < region.offset + region.bytes && region.offset < offset + bytes) {
      fail("two regions of shared memory overlap");
    }
  }
  if (offset < 0 || offset % 32 != 0) fail("a region of shared memory is misaligned");
  if (std::size_t(offset) + bytes > grid->shared_bytes)
    fail("more shared memory than was launched");

  IF_TSAN(AnnotateIgnoreWritesBegin(__FILE__, __LINE__));
  auto* const memory =
      static_cast<unsigned char*>(std::aligned_alloc(32, (bytes + kCanaryBytes + 31) / 32 * 32));
  std::memset(memory, kNanByte, bytes);
  std::memset(memory + bytes, kCanaryByte, kCanaryBytes);
  IF_ASAN(__asan_poison_memory_region(memory + bytes, kCanaryBytes));
  block->shared.push_back({offset, bytes, memory});
  IF_TSAN(AnnotateIgnoreWritesEnd(__FILE__, __LINE__));
  return memory;
}

bool is_planted(const char* fault) { return planted_fault == fault; }

void fail(const char* rule) {
  grid->fault = rule;
  if (!thread) throw BrokenRule{};
  stop_at(Stop::kExit, 0);  // never resumed
  std::abort();
}

}  // namespace emulator
