// Asks Linux for huge pages behind a large result, as NumPy does for its arrays.
//
// malloc takes such memory fresh from the system for each call. Faulting it in 4 KiB at a time can
// take longer than computing what goes there.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstddef>
#include <cstdint>

namespace aalstm::cpu {

// Only for the whole pages that lie inside it, so no other allocation grows. A refusal is harmless.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 2 << 20;
  if (bytes < 2 * kPage) return;
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const std::uintptr_t first = (address + kPage - 1) / kPage * kPage;
  madvise(reinterpret_cast<void*>(first), (address + bytes) / kPage * kPage - first, MADV_HUGEPAGE);
#endif
}

}  // namespace aalstm::cpu
