// Runs a CUDA grid on one CPU thread, with a fiber for each CUDA thread.
//
// The schedule is hostile: each fiber runs as far as barriers allow before the next one starts, and
// each block likewise, so a missing barrier gives a wrong result and not a lucky one. Relaxed
// stores become visible late, word by word and out of order, and so do a cluster's asynchronous
// ones. Clusters run one after another. The threads of any other grid that is not cooperative are
// plain calls. One of its blocks starts again on fibers if it meets a barrier, shared memory or a
// warp-wide instruction.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace emulator {

enum class Order { kForward, kReversed, kShuffled };

enum class Share { kRefusing, kGreenContext, kAffinity };

struct Settings {
  // The device.
  int architecture = 90;
  int multiprocessors = 132;
  int shared_bytes = 227 * 1024;
  int usable_multiprocessors = 132;  // a cooperative grid that needs more never ends
  Share share = Share::kRefusing;    // how the host can learn of that
  bool is_capturing = false;
  Order order = Order::kShuffled;
  bool stubbed = false;  // launches and products do nothing, which leaves the host's cost
};

struct Log {
  long cooperative_launches = 0, plain_launches = 0, refused_launches = 0;
  long cluster_launches = 0;                   // which count as plain too
  long products = 0, misaligned_products = 0;  // cuBLAS's; those with rows off 16 bytes are slow
  long products_in_default_workspace = 0;      // which cuBLAS may have to allocate
  long multiply_adds = 0;                      // in those products
  long exchanged_bytes = 0;                    // in relaxed and asynchronous stores
  long cooperative_threads = 0;                // in a block of the last such launch
  std::uintptr_t last_stream = 0;
  std::string fault;  // the first rule that the last launch broke
};

struct BlasHandle {
  int math_mode = 0;
  void* workspace = nullptr;  // cuBLAS's default one
  std::size_t workspace_bytes = 0;
};

extern Settings settings;
extern Log log;

// False, with the reason in log.fault, if the kernel broke one of CUDA's rules.
bool run_grid(unsigned blocks, unsigned width, unsigned threads, std::size_t shared_bytes,
              bool cooperative, unsigned cluster, const std::function<void()>& kernel);

// The rest is for kernels. `line` identifies a barrier, which all threads must reach together.
struct Coordinate {
  unsigned x, y;
};
Coordinate thread_index();
Coordinate block_index();

void block_barrier(int line);
void grid_arrive();
void grid_wait(int line);

// Waits for the whole warp. Then one lane calls `combine`, which turns what each lane gave into
// what each gets back.
struct LaneWords {
  std::uint32_t at[10];
};
using Combine = void (*)(LaneWords (&lanes)[32]);
LaneWords across_warp(int line, const LaneWords& given, Combine combine);

// A thread that loads a word again, with no barrier in between, is polling, and gives way.
std::uint32_t load_relaxed(const std::uint32_t* from);
void store_relaxed(std::uint32_t* to, std::uint32_t word);

// A cluster's barrier, and its mbarriers, each of which awaits one arrival. Pointers are to the
// calling block's shared memory.
struct Mbarrier {
  std::int32_t
      bytes;  // that the current phase still awaits, which may come before they are expected
  std::uint16_t arrivals, phases;
};
void cluster_barrier(int line);
void expect_bytes(Mbarrier* barrier, int bytes);
void wait_for_phase(const Mbarrier* barrier, unsigned parity);
void store_async(std::uint32_t* to, const std::uint32_t* words, Mbarrier* barrier, unsigned rank);

// Notes the arguments of a wmma call; all lanes must have noted the same by each barrier.
void warp_collective(const void* pointer, std::uint64_t value);

// A part of dynamic shared memory. Each is an allocation of its own, filled with NaN and followed
// by a canary, so that overrunning one is seen even where the next would have absorbed it.
void* shared_region(int offset, int bytes);

// For tests that plant faults in a copy of the kernels: the one to act, at first $FAULT.
extern std::string planted_fault;
bool is_planted(const char* fault);

[[noreturn]] void fail(const char* rule);

}  // namespace emulator
