// A whole pass, queued on the caller's stream.
//
// The products, and each algorithm's recurrence, take their scratch and list their jobs when they
// are made.
#pragma once

#include "one_block/recurrence.cuh"
#include "per_step/recurrence.cuh"
#include "persistent/recurrence.cuh"
#include "plan.h"
#include "products/backward.cuh"
#include "products/forward.cuh"
#include "registers/recurrence.cuh"
#include "wide/recurrence.cuh"

namespace aalstm::cuda {

// The kernels are compiled with and without the aspect's gates, and with and without the extras.
template <class Recurrence, class Arguments>
bool queue_recurrence(const Recurrence& recurrence, const Arguments& call, bool is_extended,
                      const Context& context) {
  constexpr int kAll = gate_count(true);
  if (call.shape.has_aspect) {
    return is_extended ? recurrence.template run<kAll, true>(call, context)
                       : recurrence.template run<kAll, false>(call, context);
  }
  return is_extended ? recurrence.template run<kLstmGates, true>(call, context)
                     : recurrence.template run<kLstmGates, false>(call, context);
}

template <Precision P, class Products, class Recurrence, class PassRequest, class OwnPlan>
bool queue_pass(const PassRequest& request, const ProductsPlan& products_plan, const OwnPlan& plan,
                const Context& context) {
  // Everything is laid out twice: once to learn the size of the one allocation.
  Staging<P> counting(request, products_plan);
  Products counted(request, products_plan, counting);
  Recurrence(request, plan, counting, counted.arguments);
  Staging<P> staging(request, products_plan, context.allocate(counting.bytes()), &counting);
  Products products(request, products_plan, staging);
  const Recurrence recurrence(request, plan, staging, products.arguments);

  // Every algorithm shares one kernel of jobs, and leaves empty those that it does not need.
  constexpr bool kIsWide = std::is_same_v<OwnPlan, WidePlan>;
  PackForRegisters<P> packing{};
  PackWeights<P, OneBlockOrder<P>> one_block_packing{};
  RankSequences ranking{};
  if constexpr (kIsWide || std::is_same_v<OwnPlan, RegisterPlan>) packing = recurrence.packing;
  if constexpr (std::is_same_v<OwnPlan, OneBlockPlan>) one_block_packing = recurrence.packing;
  if constexpr (kIsWide) ranking = recurrence.ranking;
  staging.upload_table(context.stream);
  products.before_recurrence(context, ranking, packing, one_block_packing);
  if (request.shape.batch > 0 &&
      !queue_recurrence(recurrence, products.arguments, request.is_extended(), context)) {
    return false;
  }
  products.after_recurrence(context);
  return true;
}

template <Precision P, class Products, class PassRequest>
bool run_pass(const PassRequest& request, const Plan& plan, const Context& context) {
  constexpr Pass kPass = PassRequest::kPass;
  const ProductsPlan& products = plan.products;
  if constexpr (uses_tensor_cores(P)) {
    if (const auto* own = std::get_if<OneBlockPlan>(&plan.recurrence))
      return queue_pass<P, Products, OneBlockRecurrence<P, kPass>>(request, products, *own,
                                                                   context);
    if (const auto* own = std::get_if<WidePlan>(&plan.recurrence))
      return queue_pass<P, Products, WideRecurrence<P, kPass>>(request, products, *own, context);
    if (const auto* own = std::get_if<RegisterPlan>(&plan.recurrence))
      return queue_pass<P, Products, RegisterRecurrence<P, kPass>>(request, products, *own,
                                                                   context);
  }
  if (const auto* own = std::get_if<PersistentPlan>(&plan.recurrence))
    return queue_pass<P, Products, PersistentRecurrence<P, kPass>>(request, products, *own,
                                                                   context);
  return queue_pass<P, Products, PerStepRecurrence<P, kPass>>(
      request, products, std::get<PerStepPlan>(plan.recurrence), context);
}

template <Precision P>
bool Launcher<P>::run(const ForwardRequest& request, const Plan& plan, const Context& context) {
  return run_pass<P, ForwardProducts<P>>(request, plan, context);
}

template <Precision P>
bool Launcher<P>::run(const BackwardRequest& request, const Plan& plan, const Context& context) {
  return run_pass<P, BackwardProducts<P>>(request, plan, context);
}

}  // namespace aalstm::cuda
