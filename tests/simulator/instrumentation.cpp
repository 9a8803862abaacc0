// `make counts` compiles the kernels with -fsanitize=thread, but links this file in place of the sanitizer's runtime.
// The compiler then reports every access through a plain pointer, so the counts do not depend on how a kernel reads.
#include "counters.h"

using foveal::cuda::simulator::Access, foveal::cuda::simulator::note_plain;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define FOVEAL_HOOKS(suffix, parameters, bytes)                              \
  extern "C" void __tsan_read##suffix parameters {                           \
    note_plain(__builtin_return_address(0), Access::kLoad, address, bytes);  \
  }                                                                          \
  extern "C" void __tsan_write##suffix parameters {                          \
    note_plain(__builtin_return_address(0), Access::kStore, address, bytes); \
  }

FOVEAL_HOOKS(1, (void* address), 1)
FOVEAL_HOOKS(2, (void* address), 2)
FOVEAL_HOOKS(4, (void* address), 4)
FOVEAL_HOOKS(8, (void* address), 8)
FOVEAL_HOOKS(16, (void* address), 16)
FOVEAL_HOOKS(_range, (void* address, size_t bytes), bytes)

extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_update(void* /*address*/, void* /*value*/) {}
extern "C" uint8_t __tsan_atomic8_load(const volatile uint8_t* address, int /*order*/) {
  return __atomic_load_n(address, __ATOMIC_SEQ_CST);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
