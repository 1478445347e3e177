// A whole pass, queued on the caller's stream.
//
// The products, and each algorithm's recurrence, take their scratch and list their jobs when they
// are made.
#pragma once

#include "cluster/recurrence.cuh"
#include "one_block/recurrence.cuh"
#include "per_step/recurrence.cuh"
#include "persistent/recurrence.cuh"
#include "plan.h"
#include "products/backward.cuh"
#include "products/forward.cuh"
#include "registers/recurrence.cuh"
#include "wide/recurrence.cuh"

namespace aalstm::cuda {

// The kernels are compiled for each cell, and with and without the extras.
template <class Own, class Arguments>
bool queue_recurrence(const Own& recurrence, const Arguments& call, bool is_extended,
                      const Context& context) {
  return with_cell(call.shape.cell, [&](auto cell) {
    using Cell = decltype(cell);
    return is_extended ? recurrence.template run<Cell, Cell::kTakesExtras>(call, context)
                       : recurrence.template run<Cell, false>(call, context);
  });
}

// Every algorithm shares one kernel of jobs, and leaves empty those that it does not need.
template <Precision P>
using RecurrenceJobs = std::tuple<RankSequences, PackForRegisters<P>,
                                  PackWeights<P, OneBlockOrder<P>>, PackWeights<P, ClusterOrder>>;

template <Precision P, class Products, class PassRequest, class OwnPlan>
bool queue_pass(const PassRequest& request, const ProductsPlan& products_plan, const OwnPlan& plan,
                const Context& context) {
  using Own = Recurrence<OwnPlan, P, PassRequest::kPass>;
  // Everything is laid out twice: once to learn the size of the one allocation.
  Staging<P> counting(request, products_plan);
  Products counted(request, products_plan, counting);
  Own(request, plan, counting, counted.arguments);
  Staging<P> staging(request, products_plan, context.allocate(counting.bytes()), &counting);
  Products products(request, products_plan, staging);
  const Own recurrence(request, plan, staging, products.arguments);

  RecurrenceJobs<P> jobs{};
  std::apply([&](auto... own) { ((std::get<decltype(own)>(jobs) = own), ...); }, recurrence.jobs());
  staging.upload_table(context.stream);
  std::apply([&](const auto&... all) { products.before_recurrence(context, all...); }, jobs);
  if (request.shape.batch > 0 &&
      !queue_recurrence(recurrence, products.arguments, request.is_extended(), context)) {
    return false;
  }
  products.after_recurrence(context);
  return true;
}

template <Precision P, class Products, class PassRequest>
bool run_pass(const PassRequest& request, const Plan& plan, const Context& context) {
  const auto run = [&](const auto& own) {
    if constexpr (Recurrence<std::decay_t<decltype(own)>, P, PassRequest::kPass>::kExists) {
      return queue_pass<P, Products>(request, plan.products, own, context);
    } else {
      return false;
    }
  };
  return std::visit(run, plan.recurrence);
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
