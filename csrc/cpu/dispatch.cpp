#include "dispatch.h"

#ifdef AALSTM_X86
#include <cpuid.h>
#endif

#include <stdexcept>

namespace aalstm::cpu {

// clang-format off
namespace avx512_bf16 { Kernel<BFloat16> bfloat16_kernel(); }
namespace avx512 { Kernels kernels(); }
namespace avx2 { Kernels kernels(); }
namespace portable { Kernels kernels(); }
// clang-format on

namespace {

struct Build {
  std::string name;
  Kernels kernels;
};

#ifdef AALSTM_HAS_BF16
bool has_bf16_dot_product() {
#ifdef AALSTM_AVX512_ON_AVX2
  return true;
#else
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw");
#endif
}
#endif

std::vector<Build> find_usable_builds() {
  std::vector<Build> builds;
#ifdef AALSTM_X86
  // These also check that the operating system saves the wider registers.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef AALSTM_AVX512_ON_AVX2
  const bool has_avx512 = has_avx2;
#else
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f");
#endif
  if (has_avx512) builds.push_back({"avx512", avx512::kernels()});
#ifdef AALSTM_HAS_BF16
  if (has_avx512 && has_bf16_dot_product()) {
    Build build{"avx512_bf16", avx512::kernels()};
    std::get<Kernel<BFloat16>>(build.kernels) = avx512_bf16::bfloat16_kernel();
    // AMD's dot product has twice the rate of its float32 multiply-add. Intel's has less than it.
    builds.insert(__builtin_cpu_is("amd") ? builds.begin() : builds.end(), build);
  }
#endif
  if (has_avx2) builds.push_back({"avx2", avx2::kernels()});
#endif
  builds.push_back({"portable", portable::kernels()});
  return builds;
}

const std::vector<Build>& usable_builds() {
  static const std::vector<Build> builds = find_usable_builds();
  return builds;
}

}  // namespace

std::vector<std::string> usable_instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.push_back(build.name);
  return names;
}

bool has_amx() {
#ifdef AALSTM_X86
  constexpr unsigned kAmxBf16 = 1u << 22;  // older compilers have no name for it
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx & kAmxBf16;
#else
  return false;
#endif
}

const Kernels& kernels_for(const std::string& instruction_set) {
  for (const Build& build : usable_builds()) {
    if (build.name == instruction_set) return build.kernels;
  }
  throw std::invalid_argument("this processor cannot run the " + instruction_set + " kernel");
}

}  // namespace aalstm::cpu
