// The region operators. A point is one bin of one box.
#pragma once

#include "cuda/threads/sums.h"
#include "kernels/linear_regions.h"
#include "kernels/roi_pool.h"

namespace foveal::cuda {

struct Bin {
  FOVEAL_PORTABLE static Bin of(int64_t point, const View& samples) {
    const int64_t column = take_axis(point, samples.size[3]), row = take_axis(point, samples.size[2]);
    return {point, row, column};
  }

  FOVEAL_PORTABLE int64_t offset(const View& view, int64_t channel) const {
    return offset_in(view, box, channel, row, column);
  }

  int64_t box, row, column;
};

template <typename T>
FOVEAL_PORTABLE int64_t checked_image(const geometry::Roi<T>& roi, int64_t batch_size) {
  FOVEAL_DEVICE_ASSERT(roi.is_in_batch(batch_size) && "foveal: a box's batch index is outside the batch");
  return roi.image();
}

template <typename T>
struct LinearRegionThread {
  static constexpr int kMostLevels = 12;

  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    const Share share = sweep.share_of(thread);
    const Bin bin = Bin::of(share.point, samples);
    const int64_t image = checked_image(boxes.boxes.roi(bin.box), batch_size);
    const int32_t level = boxes.level_of(bin.box);
    const bool has_taps = level >= 0 && levels[level].map.size[0] > 0;
    T values[kChannelsPerThread] = {};
    share.for_each_channel([&](int slot, int64_t channel) {
      values[slot] =
          boxes.pass == Pass::kGather ? boxes.blank(bin.box) : read<T>(samples, bin.offset(samples, channel));
    });
    for (int term = 0; term < boxes.terms(); ++term) {
      T product = boxes.blank(bin.box);
      if (has_taps) product += apply(share, bin, image, level, term, values);
      if (boxes.pass == Pass::kContract) rois_gradient.add(bin.box * geometry::Roi<T>::kColumns + 1 + term, product);
    }
    if (boxes.pass != Pass::kGather) return;
    share.for_each_channel(
        [&](int slot, int64_t channel) { write(samples, bin.offset(samples, channel), values[slot]); });
  }

  /// Returns the term's product with `values`, in a contraction.
  FOVEAL_PORTABLE T apply(const Share& share, const Bin& bin, int64_t image, int32_t level, int term,
                          T (&values)[kChannelsPerThread]) const {
    const View& map = levels[level].map;
    const int64_t group = groups > 1 ? bin.row * samples.size[3] + bin.column : 0;
    T product = 0;
    boxes.with_term(bin.box, term, levels[level].template shape<T>(), [&](const auto& axes) {
      axes.y.for_each_tap(bin.row, [&](geometry::Tap<T> y) {
        axes.x.for_each_tap(bin.column, [&](geometry::Tap<T> x) {
          const T weight = y.weight * x.weight;
          const int64_t pixel = offset_in(map, image, group, y.index, x.index);
          share.for_each_channel([&](int slot, int64_t channel) {
            const int64_t offset = pixel + channel * groups * map.stride[1];
            if (boxes.pass == Pass::kScatter) {
              map_gradients[level].add(offset, weight * values[slot]);
            } else if (boxes.pass == Pass::kGather) {
              values[slot] = std::fma(weight, read<T>(map, offset), values[slot]);
            } else {
              product = std::fma(weight * values[slot], read<T>(map, offset), product);
            }
          });
        });
      });
    });
    return product;
  }

  Sweep sweep;
  LinearBoxes<T> boxes;
  View samples;
  int64_t groups, batch_size;
  Level levels[kMostLevels] = {};
  Sums<T> map_gradients[kMostLevels] = {}, rois_gradient = {};
};

template <typename T>
struct RoiPoolThread {
  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    const Share share = sweep.share_of(thread);
    const Bin bin = Bin::of(share.point, job.samples);
    const View& map = job.level.map;
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), bin.box);
    const int64_t image = checked_image(roi, map.size[0]);
    const auto axes = geometry::maximum_bins(roi, job.level.shape<T>(), job.samples.size[2], job.samples.size[3]);
    const geometry::Span rows = roi.is_finite() ? axes.y.span(bin.row) : geometry::Span{0, 0},
                         columns = axes.x.span(bin.column);
    share.for_each_channel([&](int /*slot*/, int64_t channel) {
      const auto best = geometry::find_maximum<T>(rows, columns, map.size[3], [&](int64_t y, int64_t x) {
        return read<T>(map, offset_in(map, image, channel, y, x));
      });
      write(job.samples, bin.offset(job.samples, channel), roi.is_finite() ? best.value : T(NAN));
      if (job.argmax.element == Element::kInt32)
        job.argmax.as<int32_t>()[bin.offset(job.argmax, channel)] = int32_t(best.pixel);
      if (job.argmax.element == Element::kInt64) job.argmax.as<int64_t>()[bin.offset(job.argmax, channel)] = best.pixel;
    });
  }

  Sweep sweep;
  RoiPoolJob job;
};

template <typename T>
struct ArgmaxThread {
  FOVEAL_PORTABLE void operator()(int64_t thread) const {
    const Share share = sweep.share_of(thread);
    const Bin bin = Bin::of(share.point, job.samples);
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), bin.box);
    const int64_t image = checked_image(roi, job.map.size[0]);
    share.for_each_channel([&](int /*slot*/, int64_t channel) {
      const int64_t choice = bin.offset(job.argmax, channel), sample = bin.offset(job.samples, channel);
      const int64_t pixel =
          job.argmax.element == Element::kInt32 ? job.argmax.as<int32_t>()[choice] : job.argmax.as<int64_t>()[choice];
      FOVEAL_DEVICE_ASSERT(pixel >= -1 && pixel < job.map.size[2] * job.map.size[3] &&
                           "foveal: an argmax is outside the map");
      int64_t y = geometry::greater<int64_t>(pixel, 0);
      const int64_t x = take_axis(y, job.map.size[3]), offset = offset_in(job.map, image, channel, y, x);
      if (!job.scatters) {
        write(job.samples, sample, pixel >= 0 ? read<T>(job.map, offset) : T(roi.is_finite() ? 0 : NAN));
      } else if (pixel >= 0) {
        sums.add(offset, read<T>(job.samples, sample));
      }
    });
  }

  Sweep sweep;
  ArgmaxJob job;
  Sums<T> sums;
};

}  // namespace foveal::cuda
