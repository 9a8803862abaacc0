// Fills the kernel library's table of services, and registers the operators that ask about that library.
//
// CUDA is reached through torch's device-generic interfaces, so this layer also loads beside a torch without it.
#include "core/services.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/native/CPUBlas.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch/library.h>

#include <exception>
#include <vector>

#include "core/backend.h"
#include "core/routes.h"
#include "layer/services/thread_pool.h"
#include "layer/tensor_view.h"
#include "layer/torch_versions.h"

namespace foveal {
namespace {

Memory allocate_memory(Device device, int64_t bytes) {
  const auto owning = [](c10::DataPtr block) {
    void* data = block.get();
    const Memory::Deleter deleter = block.get_deleter();
    return Memory(data, block.release_context(), deleter);
  };
  if (device == Device::kCpu) return owning(c10::GetCPUAllocator()->allocate(bytes));
  const c10::DeviceGuard guard(torch_device(device));
  return owning(at::detail::getCUDAHooks().getCUDADeviceAllocator()->allocate(bytes));
}

void sgemm(int64_t m, int64_t n, int64_t k, const float* a, int64_t lda, const float* b, int64_t ldb, float* c,
           int64_t ldc, bool accumulates) {
  at::native::cpublas::brgemm(m, n, k, lda, ldb, ldc, accumulates, a, b, c, /*is_vnni=*/false);
}

void bfloat16_gemm(int64_t m, int64_t n, int64_t k, const uint16_t* a, int64_t lda, const uint32_t* b, int64_t ldb,
                   float* c, int64_t ldc, bool accumulates) {
  at::native::cpublas::brgemm(m, n, k, lda, ldb, ldc, accumulates, reinterpret_cast<const at::BFloat16*>(a),
                              reinterpret_cast<const at::BFloat16*>(b), c, /*is_vnni=*/true);
  at::native::cpublas::brgemm_release();  // or torch would take AMX's tiles for configured after others had used them
}

/// torch has no query that covers AVX512-BF16 and oneDNN's own limits, so this tries a product with a known answer.
bool multiplies_bfloat16() {
  if (!at::globalContext().userEnabledMkldnn()) return false;
  static const bool works = [] {
    constexpr int64_t kSide = 32;
    const auto bits = [](int value) { return uint32_t{at::BFloat16(float(value)).x}; };
    std::vector<uint16_t> identity(kSide * kSide);
    std::vector<uint32_t> pairs(kSide * kSide / 2);
    std::vector<float> expected(kSide * kSide), product(kSide * kSide);
    for (int row = 0; row < kSide; ++row) {
      identity[row * kSide + row] = bits(1);
      for (int column = 0; column < kSide; ++column) {
        expected[row * kSide + column] = float(row + 2 * column);
        pairs[row / 2 * kSide + column] |= bits(row + 2 * column) << (row % 2 * 16);
      }
    }
    try {
      bfloat16_gemm(kSide, kSide, kSide, identity.data(), kSide, pairs.data(), kSide, product.data(), kSide, false);
    } catch (const std::exception&) {
      return false;
    }
    return product == expected;
  }();
  return works;
}

void* current_stream(c10::Device gpu) {
#if FOVEAL_TORCH_FROM(2, 11)
  return c10::impl::getDeviceGuardImpl(gpu.type())->getStream(gpu).native_handle();
#else
  // Only torch's CUDA half knows the handle. With a tensor on a GPU, that library has been loaded.
  static const auto query = reinterpret_cast<int32_t (*)(int32_t, void**)>(
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  void* stream = nullptr;
  TORCH_CHECK(query != nullptr && query(gpu.index(), &stream) == 0, "foveal cannot find torch's stream on ", gpu);
  return stream;
#endif
}

void with_stream(Device device, c10::function_ref<void(void*)> launch) {
  const c10::Device gpu = torch_device(device);
  const c10::DeviceGuard guard(gpu);
  launch(current_stream(gpu));
}

void argsort(Device device, const View& keys, const View& order) {
  tensor_of(order, device).copy_(tensor_of(keys, device).argsort(/*stable=*/true, /*dim=*/-1));
}

std::tuple<std::vector<std::string>, std::vector<int64_t>> stop_watching() {
  std::vector<std::string> names;
  std::vector<int64_t> amounts;
  for (const auto& [name, amount] : observer::stop()) {
    names.push_back(name);
    amounts.push_back(amount);
  }
  return {names, amounts};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  release_thread_pool_at_forks();
  services = {
      .raise = [](const char* message) { TORCH_CHECK(false, message); },
      .allocate = allocate_memory,
      .cpu_capability = at::get_cpu_capability,
      .available_threads = [] { return at::in_parallel_region() ? 1 : at::get_num_threads(); },
      .run_on_threads = run_on_threads,
      .sgemm = sgemm,
      .multiplies_bfloat16 = multiplies_bfloat16,
      .bfloat16_gemm = bfloat16_gemm,
      .with_stream = with_stream,
      .argsort = argsort,
      .is_deterministic = [] { return at::globalContext().deterministicAlgorithms(); },
  };
  library.def("_cpu_instruction_set() -> str", [] { return std::string(cpu_instruction_set()); });
  library.def("_has_cuda() -> bool", has_cuda_kernels);
  library.def("_gpu_problem() -> str", [] { return gpu_problem(); });
  library.def("_watch(str[] taken, str[] avoided) -> ()", observer::watch);
  library.def("_stop_watching() -> (str[], int[])", stop_watching);
}

}  // namespace foveal
