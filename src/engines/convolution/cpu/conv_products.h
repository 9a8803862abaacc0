// The matrix products of a deformable convolution, in the compute type or in bfloat16.
#pragma once

#include "core/cpu/bfloat16_product.h"
#include "core/cpu/interleave.h"
#include "engines/convolution/cpu/column_blocks.h"
#include "engines/convolution/cpu/matmul.h"

namespace foveal::cpu::FOVEAL_ISA {

/// It holds the weights, and all threads share it. Each passes a Bfloat16Product of its own, as scratch memory.
template <typename T>
class ConvProducts {
 public:
  ConvProducts(const DeformConvJob& job, const std::vector<ColumnBlock>& blocks)
      : weights_(job.weight.data), is_bfloat16_(suits_bfloat16(job, blocks)) {
    if (is_bfloat16_ || job.weight.element == kElementOf<T>) return;
    const int64_t count = job.weight.stored_bytes() / bytes_of(job.weight.element),
                  workers = workers_for(double(count));
    weights_ = widened_.reserve(count);
    run_tasks(workers, workers, [&](int64_t task) {
      const Range part = Range::part(count, workers, task);
      copy_to_planes({job.weight.address(part.begin), job.weight.element, 1, 1, part.size(), 0, 0, 1},
                     &widened_[part.begin], 0);
    });
  }

  /// c = a * b, or c += a * b, where a starts at the element `first` of the weights.
  void multiply_weights(int64_t rows, int64_t columns, int64_t depth, int64_t first, int64_t stride, Matrix<T> b,
                        Matrix<T> c, bool adds, Bfloat16Product& product) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_bfloat16_) {
        product.set_b(depth, columns, b);
        return product.multiply(rows, {static_cast<uint16_t*>(weights_) + first, stride}, c, adds);
      }
    }
    multiply<T>(rows, columns, depth, {static_cast<T*>(weights_) + first, stride}, b, c, adds);
  }

  /// c += a * b.
  void add_product(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c,
                   Bfloat16Product& product) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_bfloat16_) {
        product.set_b(depth, columns, b);
        const auto row_at = [&](int64_t row) { return a.data + row * a.stride; };
        return product.multiply(rows, product.round_a(rows, row_at), c, /*adds=*/true);
      }
    }
    multiply<T>(rows, columns, depth, a, b, c, /*adds=*/true);
  }

 private:
  /// The weights are read in place, so every product with them must have a depth of whole steps.
  static bool suits_bfloat16(const DeformConvJob& job, const std::vector<ColumnBlock>& blocks) {
    const auto is_whole = [](int64_t count) { return count % Bfloat16Product::kStep == 0; };
    const auto suits = [&](const ColumnBlock& block) {
      return block.steps.size() == job.window() && is_whole(block.channels.size());
    };
    return is_whole(job.input.size[1] / job.groups) && is_whole(job.samples.size[1] / job.groups) &&
           std::ranges::all_of(blocks, suits) && Bfloat16Product::serves(job.weight.element);
  }

  void* weights_;
  bool is_bfloat16_;
  Buffer<T> widened_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
