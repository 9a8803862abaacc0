#include "engines/convolution/cpu/matmul.h"

#include "core/cpu/simd.h"
#include "core/routes.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The microkernel, for a tile of c that stays in registers. `last_lanes` is the number of valid lanes in its last
/// vector.
template <typename T, int kRows, int kVectors>
FOVEAL_INLINE void multiply_block(int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c, bool adds, int64_t last_lanes) {
  const auto lanes = [&](int v) { return v == kVectors - 1 ? last_lanes : kLanes<T>; };
  Vec<T> sums[kRows * kVectors];
  _Pragma("GCC unroll 24") for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i] =
        adds ? load<T>(c.data + i / kVectors * c.stride + i % kVectors * kLanes<T>, lanes(i % kVectors)) : Vec<T>(0);
  }
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; ++k) {
    Vec<T> row[kVectors];
    FOVEAL_UNROLL
    for (int v = 0; v < kVectors; ++v) row[v] = load<T>(b.data + k * b.stride + v * kLanes<T>, lanes(v));
    FOVEAL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> factor(a.data[r * a.stride + k]);
      FOVEAL_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r * kVectors + v] = fmadd(factor, row[v], sums[r * kVectors + v]);
    }
  }
  _Pragma("GCC unroll 24") for (int i = 0; i < kRows * kVectors; ++i) {
    store(c.data + i / kVectors * c.stride + i % kVectors * kLanes<T>, sums[i], lanes(i % kVectors));
  }
}

template <typename T, int kRows>
FOVEAL_INLINE void multiply_rows(int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c, bool adds) {
  constexpr int kVectors = sizeof(Vec<T>) != 32 || kRows <= 2 ? 4 : 2;  // limited by the register count
  int64_t j = 0;
  for (; j + kVectors * kLanes<T> <= columns; j += kVectors * kLanes<T>) {
    multiply_block<T, kRows, kVectors>(depth, a, {b.data + j, b.stride}, {c.data + j, c.stride}, adds, kLanes<T>);
  }
  for (; j + kLanes<T> <= columns; j += kLanes<T>) {
    multiply_block<T, kRows, 1>(depth, a, {b.data + j, b.stride}, {c.data + j, c.stride}, adds, kLanes<T>);
  }
  if (j < columns)
    multiply_block<T, kRows, 1>(depth, a, {b.data + j, b.stride}, {c.data + j, c.stride}, adds, columns - j);
}

}  // namespace

template <typename T>
void multiply(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c, bool adds) {
  // PyTorch's tile GEMM has no float64, and its call overhead is too high for a small group. With AVX2 it is no faster,
  // and on Arm it only calls the BLAS.
#if defined(CPU_CAPABILITY_AVX2) || defined(__aarch64__)
  constexpr int64_t kSmallestForPyTorch = INT64_MAX;
#else
  constexpr int64_t kSmallestForPyTorch = 1024;
#endif
  if constexpr (std::is_same_v<T, float>) {
    if (takes_route(Route::kPyTorchsProduct, rows * depth >= kSmallestForPyTorch)) {
      return services.sgemm(rows, columns, depth, a.data, a.stride, b.data, b.stride, c.data, c.stride, adds);
    }
  }
  const auto take = [&]<int kRows>() {
    for (; rows >= kRows; rows -= kRows, a.data += kRows * a.stride, c.data += kRows * c.stride) {
      multiply_rows<T, kRows>(columns, depth, a, b, c, adds);
    }
  };
  take.template operator()<6>();
  take.template operator()<4>();
  take.template operator()<2>();
  take.template operator()<1>();
}

template <typename T>
void add_row_products(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      Vec<T> sum(0);
      for (int64_t k = 0; k < depth; k += kLanes<T>) {
        sum = fmadd(load<T>(a.data + i * a.stride + k), load<T>(b.data + j * b.stride + k), sum);
      }
      c.data[i * c.stride + j] += reduce_add(sum);
    }
  }
}

template void multiply(int64_t, int64_t, int64_t, Matrix<float>, Matrix<float>, Matrix<float>, bool);
template void multiply(int64_t, int64_t, int64_t, Matrix<double>, Matrix<double>, Matrix<double>, bool);
template void add_row_products(int64_t, int64_t, int64_t, Matrix<float>, Matrix<float>, Matrix<float>);
template void add_row_products(int64_t, int64_t, int64_t, Matrix<double>, Matrix<double>, Matrix<double>);

}  // namespace foveal::cpu::FOVEAL_ISA
