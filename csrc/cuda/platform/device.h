// The device, as plain C++ sees it. These throw std::runtime_error on any CUDA error.
#pragma once

#include "geometry.h"

namespace aalstm::cuda {

struct Device {
  int architecture;  // of the code that runs on it, 90 for sm_90: older than the card's under JIT
  int multiprocessors;  // that this work may use: under MPS or a green context, not all
  int shared_bytes;     // the most that one block can opt in to
  bool cooperative;
  bool has_clusters = false;  // in its code, and on all of the card
  int index = 0;
};

// How many clusters of that many `blocks` the card holds at once, if a multiprocessor has room for
// `each` of them, which is 1 or 2. None if such a cluster cannot run.
int resident_clusters(const Device& device, int blocks, int each);

// Makes device `index` this thread's current one, and describes it for work on `stream`.
Device open_device(int index, void* stream);

// Queues a copy from the host, which travels as kernels' arguments. So it needs no pinned memory,
// `from` may be freed at once, and a captured graph holds the values.
void upload(const int* from, int* to, Index count, void* stream);

}  // namespace aalstm::cuda
