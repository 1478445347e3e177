// The host side of an algorithm, which its folder defines for its plan.
#pragma once

#include <tuple>

#include "products/staging.cuh"

namespace aalstm::cuda {

// Each has these members:
//
//   static constexpr bool kExists          in this precision
//   Recurrence(const Request&, const OwnPlan&, Staging<P>&, Call&)       takes its scratch
//   std::tuple<...> jobs() const           that must run before it; pass.cuh lists their kinds
//   template <class Cell, bool Extended> bool run(const Arguments&, const Context&) const
template <class OwnPlan, Precision P, Pass Which>
class Recurrence;

}  // namespace aalstm::cuda
