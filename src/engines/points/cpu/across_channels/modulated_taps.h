#pragma once

#include "engines/points/cpu/across_channels/across_channels.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Linear samples for a vector of points, each times a factor: a mask's value or an attention weight.
template <typename T, int kRank = 2>
struct ModulatedTaps {
  using Stencil = geometry::Stencil<Vec<T>, kRank, 2>;

  /// Loads these points' directions from a strided tensor.
  struct Directions {
    Vec<T> operator()(int64_t index, int axis) const {
      return load_strided<T>(x + index * stride + axis * x_to_y, point_stride, count);
    }

    int64_t order;
    const T* x;
    int64_t stride, x_to_y, point_stride, count;
  };

  struct Gradients {
    Vec<T> along[kRank], factor;
  };

  FOVEAL_INLINE void plan(TapBatch<T>& batch, const PixelStrides& strides) const {
    batch.place(stencil, directions.count, strides);
    typename Stencil::Weights weights;
    stencil.weights(directions.order, directions, -1, weights);
    for (Vec<T>& weight : weights) weight = weight * factor;
    batch.set_weights(weights);
  }

  FOVEAL_INLINE Gradients contract(const AcrossChannels<T>& map, const TapBatch<T>& batch, const T* samples) const {
    typename Stencil::Weights products;
    for (Vec<T>& product : products) product = Vec<T>(0);
    map.contract(batch, samples, products);
    const auto sum = [&](int last_axis) __attribute__((always_inline)) {
      typename Stencil::Weights weights;
      stencil.weights(directions.order, directions, last_axis, weights);
      return weighted_sum(weights, products, stencil.initial());
    };
    Gradients gradients;
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) gradients.along[axis] = sum(axis) * factor;
    gradients.factor = sum(-1);
    return gradients;
  }

  Stencil stencil;
  Vec<T> factor;
  Directions directions;
};

}  // namespace foveal::cpu::FOVEAL_ISA
