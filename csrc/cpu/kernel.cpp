// Compiled once per instruction set; see simd.h.
#include "backward.h"
#include "dispatch.h"
#include "forward.h"

namespace aalstm::cpu::AALSTM_ISA {

namespace {

// Below this many multiply-adds a step, waiting at the barrier costs more than a second thread
// saves. It is all threads or one: libgomp ends the threads that a smaller team leaves out.
constexpr Index kParallelWorkPerStep = 40'000;
constexpr Index kBarriersAroundSteps = 5;  // with the start of the threads, which a cell feels most

template <class E, class Work>
void run_on_team(const Call<E>& call, Work work) {
  const Shape& shape = call.shape;
  const Index per_token = shape.hidden * (shape.cell.gates_with_h() * call.h_size +
                                          shape.cell.weight_gates * call.input_size);
  const Index least = kParallelWorkPerStep +
                      kParallelWorkPerStep * kBarriersAroundSteps / std::max<Index>(shape.steps, 1);
  Team::run(per_token * shape.batch < least ? 1 : call.threads, work);
}

template <template <class, class> class Algorithm, class E, class PassCall>
Pass<PassCall> make_pass() {
  static constexpr auto with_algorithm = [](const PassCall& call, Arena& arena, auto use) {
    with_cell(call.shape.cell, [&](auto cell) { use(Algorithm<E, decltype(cell)>(call, arena)); });
  };
  return {[](const PassCall& call) {
            Arena arena(nullptr);
            with_algorithm(call, arena, [](const auto&) {});
            return arena.bytes();
          },
          [](const PassCall& call, void* workspace) {
            Arena arena(workspace);
            with_algorithm(call, arena, [&](const auto& algorithm) {
              run_on_team(call, [&](const Team& team) { algorithm.run(team); });
            });
          }};
}

template <class E>
Kernel<E> make_kernel() {
  return {make_pass<Forward, E, ForwardCall<E>>(), make_pass<Backward, E, BackwardCall<E>>()};
}

}  // namespace

#ifdef AALSTM_BFLOAT16_ALONE
Kernel<BFloat16> bfloat16_kernel() { return make_kernel<BFloat16>(); }
#else
Kernels kernels() { return {make_kernel<float>(), make_kernel<double>(), {}}; }
#endif

}  // namespace aalstm::cpu::AALSTM_ISA
