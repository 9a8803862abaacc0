#pragma once

namespace c10 {
struct Device;
}

/// Declares `run(const Job&)` in every back end. A job is checked, its results are allocated and not empty, and the
/// kernel writes all of them.
#define FOVEAL_DECLARE_KERNEL(Job)              \
  namespace cuda {                              \
  void run(const Job& job, c10::Device device); \
  }                                             \
  namespace cpu::baseline {                     \
  void run(const Job& job);                     \
  }                                             \
  namespace cpu::avx2 {                         \
  void run(const Job& job);                     \
  }                                             \
  namespace cpu::avx512 {                       \
  void run(const Job& job);                     \
  }
