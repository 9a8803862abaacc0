// The operators that sample at points: grid_sample, and the two deformable ones.
#pragma once

#include "cuda/threads/sums.h"
#include "kernels/deform_attn.h"
#include "kernels/deform_conv.h"
#include "kernels/grid_sample.h"

namespace foveal::cuda {

/// The three passes for one point, and a thread's channels of one map.
template <typename T, int kRank, int kWidth>
struct Point {
  using Stencil = geometry::Stencil<T, kRank, kWidth>;
  using Weights = typename Stencil::Weights;
  using Values = T[kChannelsPerThread];

  /// Where the point lies in the map. The strides start with x.
  struct Place {
    int64_t origin, channel_stride, strides[kRank];
  };

  FOVEAL_PORTABLE void weigh(int last_axis, Weights& weights) const {
    Stencil::kTaps <= 8 ? weigh_here(last_axis, weights) : weigh_apart(last_axis, weights);
  }

  /// A cubic stencil's weights live in memory anyway, and inlining their arithmetic would run out of registers.
  C10_HOST_DEVICE C10_NOINLINE void weigh_apart(int last_axis, Weights& weights) const {
    weigh_here(last_axis, weights);
  }

  FOVEAL_PORTABLE void weigh_here(int last_axis, Weights& weights) const {
    const auto direction = [&](int64_t index, int axis) {
      return directions[index * direction_stride + axis * axis_stride];
    };
    stencil.weights(order, direction, last_axis, weights);
  }

  FOVEAL_PORTABLE void gather(const View& map, const Place& place, T factor, Values& values) const {
    Weights weights;
    weigh(-1, weights);
    share.for_each_channel([&](int slot, int64_t /*channel*/) { values[slot] += stencil.blank(); });
    for_each_element(place, [&](int tap, int slot, int64_t offset) {
      values[slot] = std::fma(factor * weights[tap], read<T>(map, offset), values[slot]);
    });
  }

  FOVEAL_PORTABLE void scatter(const Sums<T>& sums, const Place& place, T factor, const Values& values) const {
    Weights weights;
    weigh(-1, weights);
    for_each_element(
        place, [&](int tap, int slot, int64_t offset) { sums.add(offset, factor * weights[tap] * values[slot]); });
  }

  /// Calls `emit(axis, derivative)` for each coordinate, and with -1 for the product itself.
  template <typename Emit>
  FOVEAL_PORTABLE void contract(const View& map, const Place& place, const Values& values, const Emit& emit) const {
    Weights products = {};
    for_each_element(place, [&](int tap, int slot, int64_t offset) {
      products[tap] = std::fma(values[slot], read<T>(map, offset), products[tap]);
    });
    FOVEAL_DEVICE_LOOP
    for (int axis = -1; axis < kRank; ++axis) {
      Weights weights;
      weigh(axis, weights);
      T sum = stencil.blank();
      for (int tap = 0; tap < Stencil::kTaps; ++tap) sum = std::fma(weights[tap], products[tap], sum);
      emit(axis, sum);
    }
  }

  template <typename Visit>
  FOVEAL_PORTABLE void for_each_element(const Place& place, const Visit& visit) const {
    for_each_tap(stencil, place.strides, [&](int tap, int64_t pixel) {
      share.for_each_channel(
          [&](int slot, int64_t channel) { visit(tap, slot, place.origin + pixel + channel * place.channel_stride); });
    });
  }

  Share share;
  Stencil stencil;
  int64_t order;
  const T* directions;  // this point's first component along x, if there is one
  int64_t direction_stride, axis_stride;
};

template <typename T>
FOVEAL_PORTABLE const T* directions_at(const View& directions, int64_t offset) {
  return directions.data == nullptr ? nullptr : directions.as<T>() + offset;
}

template <typename T, int kRank, int kWidth>
struct GridSampleThread {
  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    using Sample = Point<T, kRank, kWidth>;
    const Share share = sweep.share_of(thread);
    int64_t image = share.point, grid = 0, sample = 0;
    for (int axis = kRank; axis > 0; --axis) {
      const int64_t index = take_axis(image, job.grid.size[axis]);
      grid += index * job.grid.stride[axis];
      sample += index * job.samples.stride[axis + 1];
    }
    grid += image * job.grid.stride[0];
    sample += image * job.samples.stride[0];

    Sample point{share,
                 {},
                 job.directions.size[0],
                 directions_at<T>(job.directions, share.point * kRank),
                 job.directions.stride[0],
                 1};
    const View& map = pass == Pass::kScatter ? job.input_gradient : job.input;
    typename Sample::Place place{image * map.stride[0], map.stride[1], {}};
    for (int axis = 0; axis < kRank; ++axis) {
      const T coordinate = job.grid.as<T>()[grid + axis * job.grid.stride[kRank + 1]];
      point.stencil.axes[axis] = job.options.stencil<kRank, kWidth>(coordinate, T(job.extent(axis)));
      place.strides[axis] = map.stride[kRank + 1 - axis];
    }

    T values[kChannelsPerThread] = {};
    if (pass == Pass::kGather) {
      point.gather(job.input, place, 1, values);
      return share.for_each_channel(
          [&](int slot, int64_t c) { write(job.samples, sample + c * job.samples.stride[1], values[slot]); });
    }
    share.for_each_channel(
        [&](int slot, int64_t c) { values[slot] = read<T>(job.samples, sample + c * job.samples.stride[1]); });
    if (pass == Pass::kScatter) return point.scatter(sums, place, 1, values);
    point.contract(job.input, place, values, [&](int axis, T slope) {
      if (axis >= 0) sums.add(share.point * kRank + axis, slope);
    });
  }

  Sweep sweep;
  Pass pass;
  GridSampleJob job;
  Sums<T> sums;
};

/// The gradients of a deformable operator, whose samples are each weighed by a factor.
template <typename T>
struct DeformSums {
  FOVEAL_PORTABLE bool contracts() const { return coordinates.is_wanted() || factors.is_wanted(); }

  /// For Point::contract(). `x` and `own_factor` are the sample's offsets in the two gradients.
  FOVEAL_PORTABLE void emit(int axis, T sum, T factor, int64_t x, int64_t x_to_y, int64_t own_factor) const {
    if (axis < 0 && factors.is_wanted()) factors.add(own_factor, sum);
    if (axis >= 0 && coordinates.is_wanted()) coordinates.add(x + axis * x_to_y, factor * sum);
  }

  Sums<T> map, coordinates, factors;
};

/// Fills a convolution's columns for some positions of some images, or takes their gradient back. A point is one step
/// of the window, for one offset group and one position.
template <typename T>
struct DeformConvThread {
  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    const Share share = sweep.share_of(thread);
    int64_t plane = share.point;
    const int64_t column = take_axis(plane, columns.size[1]);
    int64_t group = plane, image = column;
    const int64_t step = take_axis(group, job.window()), position = first_position + take_axis(image, positions);
    image += first_image;
    int64_t y = position, step_y = step;
    const int64_t x = take_axis(y, job.samples.size[3]), step_x = take_axis(step_y, job.x.size);

    const T dy = read<T>(job.offset, offset_in(job.offset, image, 2 * plane, y, x));
    const T dx = read<T>(job.offset, offset_in(job.offset, image, 2 * plane + 1, y, x));
    const T factor = job.mask.data != nullptr ? read<T>(job.mask, offset_in(job.mask, image, plane, y, x)) : T(1);
    const int64_t area = job.samples.size[2] * job.samples.size[3], planes = job.offset.size[1] / 2;
    const int64_t along_x = (2 * (image * planes + plane) + 1) * area + position;
    const Point<T, 2, 2> point{share,
                               job.stencil(T(job.y.base(y, step_y)) + dy, T(job.x.base(x, step_x)) + dx),
                               job.directions.size[0],
                               directions_at<T>(job.directions, along_x),
                               job.directions.stride[0],
                               -area};
    const auto place_in = [&](const View& map) {
      return typename Point<T, 2, 2>::Place{
          offset_in(map, image, group * share.channels, 0, 0), map.stride[1], {map.stride[3], map.stride[2]}};
    };
    const auto entry = [&](int64_t channel) -> T& {
      return columns.as<T>()[((group * share.channels + channel) * job.window() + step) * columns.stride[0] +
                             column * columns.stride[1]];
    };

    T values[kChannelsPerThread] = {};
    if (fills_columns) {
      point.gather(job.input, place_in(job.input), factor, values);
      return share.for_each_channel([&](int slot, int64_t channel) { entry(channel) = values[slot]; });
    }
    share.for_each_channel([&](int slot, int64_t channel) { values[slot] = entry(channel); });
    if (sums.map.is_wanted()) point.scatter(sums.map, place_in(job.input_gradient), factor, values);
    if (!sums.contracts()) return;
    point.contract(job.input, place_in(job.input), values, [&](int axis, T sum) {
      sums.emit(axis, sum, factor, along_x, -area, (image * planes + plane) * area + position);
    });
  }

  Sweep sweep;
  DeformConvJob job;
  View columns;  // (C * window, images * positions)
  int64_t first_image, first_position, positions;
  bool fills_columns;
  DeformSums<T> sums;
};

/// A point is one head of one query.
template <typename T>
struct DeformAttnThread {
  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    const Share share = sweep.share_of(thread);
    int64_t image = share.point;
    const int64_t head = take_axis(image, job.samples.size[2]), query = take_axis(image, job.samples.size[1]);
    const auto own = [&](const View& view, int64_t index) { return offset_in(view, image, query, head, index); };
    T values[kChannelsPerThread] = {};
    if (job.is_backward)
      share.for_each_channel([&](int slot, int64_t c) { values[slot] = read<T>(job.samples, own(job.samples, c)); });

    for (int64_t level = 0; level < job.levels; ++level) {
      const int64_t height = job.shapes[2 * level], width = job.shapes[2 * level + 1], start = job.starts[level];
      FOVEAL_DEVICE_ASSERT(height >= 1 && width >= 1 && (height | width) <= INT32_MAX && start >= 0 &&
                           start <= job.value.size[1] - height * width &&
                           "foveal: a level does not fit deform_attn's value");
      const auto place_in = [&](const View& map) {
        return typename Point<T, 2, 2>::Place{
            offset_in(map, image, start, head, 0), map.stride[3], {map.stride[1], width * map.stride[1]}};
      };
      for (int64_t sample = level * job.points; sample < (level + 1) * job.points; ++sample) {
        const int64_t number = share.point * job.levels * job.points + sample;
        const T x = read<T>(job.locations, own(job.locations, 2 * sample)),
                y = read<T>(job.locations, own(job.locations, 2 * sample + 1));
        const T factor = read<T>(job.weights, own(job.weights, sample));
        const Point<T, 2, 2> point{share,
                                   job.stencil(level, x, y),
                                   job.directions.size[0],
                                   directions_at<T>(job.directions, 2 * number),
                                   job.directions.stride[0],
                                   1};
        if (!job.is_backward) point.gather(job.value, place_in(job.value), factor, values);
        if (sums.map.is_wanted()) point.scatter(sums.map, place_in(job.value_gradient), factor, values);
        if (!sums.contracts()) continue;
        point.contract(job.value, place_in(job.value), values,
                       [&](int axis, T sum) { sums.emit(axis, sum, factor, 2 * number, 1, number); });
      }
    }
    if (!job.is_backward)
      share.for_each_channel([&](int slot, int64_t c) { write(job.samples, own(job.samples, c), values[slot]); });
  }

  Sweep sweep;
  DeformAttnJob job;
  DeformSums<T> sums;
};

}  // namespace foveal::cuda
