// One pass of the CPU kernel, with no Python in the process, so that it can run under qemu.
//
// It reads a block of memory from stdin, and writes it to stdout afterwards. The block starts with
// 64-bit numbers in the order that they are taken below: sizes, and the offsets of arrays.
#include <cstdio>
#include <vector>

#include "../../csrc/cpu/dispatch.h"
#include "../../csrc/cpu/schedule.h"
#include "../../csrc/cpu/workspace.h"

using namespace aalstm;
using namespace aalstm::cpu;

namespace {

std::vector<Index> block;

// Becomes the next number, or the next array.
struct Next {
  static inline std::size_t taken = 0;

  operator Index() const { return block[taken++]; }
  template <class T>
  operator T*() const {
    const Index offset = *this;
    return offset < 0 ? nullptr : reinterpret_cast<T*>(block.data() + offset);
  }
} next;

template <class T>
void take(Inputs<T>& in, Projections<T>& weight_hr, Index directions) {
  in = {next, next, next, next, {}};
  for (Index d = 0; d < directions; ++d) in.weights[d] = {next, next, next, next, next, next, next};
  for (Index d = 0; d < directions; ++d) weight_hr[d] = next;
}

template <class PassCall>
void run(const Pass<PassCall>& pass, const PassCall& call) {
  const Workspace workspace(pass.workspace_bytes(call));
  pass.run(call, workspace.data());
}

template <class E>
void run() {
  Call<E> call{{next, next, next, next, Index{next} != 0},
               next,
               next,
               {},
               {},
               {},
               nullptr,
               int(Index{next}),
               {}};
  take(call.in, call.weight_hr, call.shape.directions);
  const double zoneout = *static_cast<double*>(next);
  call.extras = {next, next, next, next, zoneout, std::int32_t(zoneout * 0x10000)};
  const Schedule schedule(call.shape, next, call.extras.input_index, call.extras.sentences);
  call.schedule = &schedule;
  call.x_strides = {next, next, 1, false};
  const Strides y_strides{next, next, 1, false};

  const Kernel<E>& kernel = std::get<Kernel<E>>(kernels_for("portable"));
  if (Index{next} == 0)
    return run(kernel.forward, {call, {next, next, next, next}, y_strides, next});
  BackwardCall<E> backward{call, next, {next, next, next, next}, {}, {}, y_strides, call.x_strides};
  take(backward.grad_in, backward.grad_weight_hr, call.shape.directions);
  run(kernel.backward, backward);
}

}  // namespace

int main() {
  for (Index word; std::fread(&word, sizeof word, 1, stdin);) block.push_back(word);
  Index{next} == sizeof(double) ? run<double>() : run<float>();
  return std::fwrite(block.data(), sizeof(Index), block.size(), stdout) != block.size();
}
