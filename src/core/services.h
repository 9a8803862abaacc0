// All that the kernel library needs of torch, as one table of functions.
//
// libfoveal_kernels.so links nothing of torch, so one build of it serves every version. The torch layer fills the table
// as it loads (layer/services/services.cpp).
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

/// Exported by the kernel library, for the torch layer.
#define FOVEAL_KERNEL_API __attribute__((visibility("default")))

/// Raises torch's error, with a message made of strings and numbers, unless the condition holds.
#define FOVEAL_CHECK(condition, ...) (__builtin_expect(bool(condition), 1) ? void() : ::foveal::fail(__VA_ARGS__))

namespace foveal {

struct View;

/// A CUDA device's ordinal, or kCpu.
enum class Device : int8_t { kCpu = -1 };

/// Owns a block from one of torch's allocators.
class Memory {
 public:
  using Deleter = void (*)(void*);

  Memory() = default;
  Memory(void* data, void* context, Deleter deleter) : data_(data), context_(context, deleter) {}

  void* get() const { return data_; }
  explicit operator bool() const { return data_ != nullptr; }

 private:
  void* data_ = nullptr;
  std::unique_ptr<void, Deleter> context_{nullptr, nullptr};
};

struct Services {
  /// Throws a c10::Error.
  void (*raise)(const char* message);
  /// Uninitialised, and aligned to 64 bytes. On a GPU it comes from the caching allocator, so it may be freed as soon
  /// as the kernels that use it have been launched.
  Memory (*allocate)(Device device, int64_t bytes);

  /// The instruction set that torch chose for its own kernels, such as "AVX2".
  std::string (*cpu_capability)();
  /// The size of torch's thread pool, or 1 inside a parallel region.
  int (*available_threads)();
  /// Calls `work(thread)` on up to so many threads at once, and rethrows the first exception.
  void (*run_on_threads)(int64_t threads, c10::function_ref<void(int64_t)> work);
  /// c = a * b, or c += a * b, for row-major matrices, on the calling thread.
  void (*sgemm)(int64_t m, int64_t n, int64_t k, const float* a, int64_t lda, const float* b, int64_t ldb, float* c,
                int64_t ldc, bool accumulates);
  /// Whether bfloat16_gemm may be called, which needs AMX or AVX512-BF16.
  bool (*multiplies_bfloat16)();
  /// As sgemm, for bfloat16. A word of b holds two consecutive rows of one column, the first in its low half.
  void (*bfloat16_gemm)(int64_t m, int64_t n, int64_t k, const uint16_t* a, int64_t lda, const uint32_t* b, int64_t ldb,
                        float* c, int64_t ldc, bool accumulates);

  /// Makes the GPU current, and calls `launch` with its current cudaStream_t.
  void (*with_stream)(Device device, c10::function_ref<void(void*)> launch);
  /// Writes the indices that sort integer keys along their last axis, stably. On a GPU this is CUB's radix sort.
  void (*argsort)(Device device, const View& keys, const View& order);
  /// Whether torch.use_deterministic_algorithms() is on.
  bool (*is_deterministic)();
};

FOVEAL_KERNEL_API extern Services services;

template <typename... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const Parts&... parts) {
  std::string message;
  const auto append = [&]<typename Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part>) {
      message += std::to_string(part);
    } else {
      message += part;
    }
  };
  (append(parts), ...);
  services.raise(message.c_str());
  __builtin_unreachable();
}

}  // namespace foveal
