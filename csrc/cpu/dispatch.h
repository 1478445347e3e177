// The builds of the kernel, and which of them this processor can run.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "layer.h"

namespace aalstm::cpu {

// Most builds have no kernel for bfloat16, and hold null pointers in its place.
using Kernels = std::tuple<Kernel<float>, Kernel<double>, Kernel<BFloat16>>;

// Fastest first.
std::vector<std::string> usable_instruction_sets();

// Intel's unit for products of bfloat16 matrices, which no build uses.
bool has_amx();

// Throws unless `instruction_set` is usable.
const Kernels& kernels_for(const std::string& instruction_set);

}  // namespace aalstm::cpu
