// Gather and scatter-add at roi_pool's argmax. Every element has its own index.
#include <array>
#include <cstring>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "core/routes.h"
#include "engines/regions/portable/schedule.h"
#include "ops/roi_pool/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

constexpr int kChannelUnroll = 8;

/// Scatter-adds each sample to `sums` at argmax - `first`, and skips indices that are out of range.
///
/// The offsets are computed first, vectorised if the bins are contiguous. The adds then interleave channels, because
/// neighbouring bins often share an argmax and would form a store-to-load dependency chain. Several loads are issued
/// before any store, so that no load waits on memory disambiguation.
template <typename T, typename Stored, typename Index, int kUnroll>
__attribute__((noinline)) void add_at_argmax(Block samples, Block argmax, const Block sums, int64_t first,
                                             std::array<Prefetcher, 2> next) {
  constexpr int64_t kMaxBins = 64;
  alignas(64) int64_t offsets[kUnroll][kMaxBins];
  alignas(64) T values[kUnroll][kMaxBins];
  T* const planes = static_cast<T*>(sums.data);
  if (samples.flattened().rows == argmax.flattened().rows) samples = samples.flattened(), argmax = argmax.flattened();
  const bool is_dense = samples.column_stride == 1 && argmax.column_stride == 1 && sums.column_stride == 1;

  const auto locate = [&](int64_t lane, int64_t row, Range bins, bool has_unit_strides) __attribute__((always_inline)) {
    const Index* pixels = &argmax.at<Index>(lane, row, bins.begin);
    const Stored* gradients = &samples.at<Stored>(lane, row, bins.begin);
    const auto stride = [&](const Block& block) { return has_unit_strides ? 1 : block.column_stride; };
    FOVEAL_VECTORIZE
    for (int64_t i = 0; i < bins.size(); ++i) {
      const int64_t pixel = pixels[i * stride(argmax)] - first;
      const bool is_kept = uint64_t(pixel) < uint64_t(sums.columns);
      const T value = T(gradients[i * stride(samples)]);
      offsets[lane % kUnroll][i] = lane * sums.lane_stride + (is_kept ? pixel : 0) * stride(sums);
      values[lane % kUnroll][i] = is_kept ? value : T(0);
    }
  };
  for (int64_t row = 0; row < samples.rows; ++row) {
    for (int64_t begin = 0; begin < samples.columns; begin += kMaxBins) {
      const Range bins{begin, std::min(begin + kMaxBins, samples.columns)};
      for (int64_t lane = 0; lane < samples.lanes; lane += kUnroll) {
        for (int k = 0; k < kUnroll; ++k)
          is_dense ? locate(lane + k, row, bins, true) : locate(lane + k, row, bins, false);
        for (int64_t i = 0; i < bins.size(); ++i) {
          for (Prefetcher& block : next) block.step();
          T results[kUnroll];
          for (int k = 0; k < kUnroll; ++k) results[k] = planes[offsets[k][i]] + values[k][i];
          for (int k = 0; k < kUnroll; ++k) planes[offsets[k][i]] = results[k];
        }
      }
    }
  }
}

int64_t workers_for_samples(const View& samples, double more_cycles = 0) {
  return workers_for(3.0 * double(samples.size[0] * samples.size[1] * samples.size[2] * samples.size[3]) + more_cycles);
}

template <typename T, typename Stored>
void gather(const ArgmaxJob& job) {
  const Range channels{0, job.map.size[1]};
  run_tasks(job.rois.size[0], workers_for_samples(job.samples), [&](int64_t box) {
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
    const Block planes = Block::of(job.map, roi.image(), channels);
    const auto initial = Stored(roi.is_finite() ? T(0) : T(NAN));
    const Block samples = Block::of(job.samples, box, channels), argmax = Block::of(job.argmax, box, channels);
    dispatch_index_type(argmax.element, [&]<typename Index>(Index) {
      for (int64_t lane = 0; lane < samples.lanes; ++lane) {
        for (int64_t i = 0; i < samples.rows; ++i) {
          for (int64_t j = 0; j < samples.columns; ++j) {
            const int64_t pixel = argmax.at<Index>(lane, i, j);
            samples.at<Stored>(lane, i, j) =
                pixel < 0 ? initial : planes.at<Stored>(lane, pixel / planes.columns, pixel % planes.columns);
          }
        }
      }
    });
  });
}

/// With so few samples in a box, grouping the boxes by image and staging their offsets would cost more than the sums.
template <typename T>
void scatter_directly(const ArgmaxJob& job) {
  const View map = job.map, samples = job.samples, argmax = job.argmax;
  std::memset(map.data, 0, map.stored_bytes());
  const int64_t pixel_stride = map.size[3] > 1 ? map.stride[3] : map.stride[2];
  dispatch_index_type(argmax.element, [&]<typename Index>(Index) {
    for (int64_t box = 0; box < samples.size[0]; ++box) {
      T* image = map.as<T>() + geometry::Roi<T>::at(job.rois.as<T>(), box).image() * map.stride[0];
      for (int64_t channel = 0; channel < samples.size[1]; ++channel) {
        for (int64_t i = 0; i < samples.size[2]; ++i) {
          for (int64_t j = 0; j < samples.size[3]; ++j) {
            const auto at = [&](const View& view) {
              return box * view.stride[0] + channel * view.stride[1] + i * view.stride[2] + j * view.stride[3];
            };
            const int64_t pixel = argmax.as<Index>()[at(argmax)];
            if (pixel >= 0) image[channel * map.stride[1] + pixel * pixel_stride] += samples.as<T>()[at(samples)];
          }
        }
      }
    }
  });
}

/// Each task owns some channels of one image. 16-bit types accumulate in a float32 buffer, one tile of pixels at a
/// time.
template <typename T, typename Stored>
void scatter(const ArgmaxJob& job) {
  constexpr bool kIsInPlace = std::is_same_v<T, Stored>;
  constexpr int64_t kBufferElements = 2 * tuning::kNegligibleBytes / sizeof(T);
  const View& map = job.map;
  if constexpr (kIsInPlace) {
    constexpr int64_t kFewPerBox = 64, kBoxesOfOneThread = 1024;
    const bool is_small = job.samples.elements() <= kFewPerBox * std::min(job.rois.size[0], kBoxesOfOneThread) &&
                          map.stored_bytes() <= tuning::kL2Bytes;
    if (takes_route(Route::kDirect, is_small)) return scatter_directly<T>(job);
  }
  std::vector<Placement> placements(job.rois.size[0]);
  for (int64_t box = 0; box < job.rois.size[0]; ++box) {
    placements[box].image = geometry::Roi<T>::at(job.rois.as<T>(), box).image();
  }
  const Level level{map, 1};
  const Schedule schedule({&level, 1}, placements, /*has_every_image=*/true);
  const int64_t pixels = map.size[2] * map.size[3];
  const int64_t lanes = map.stride[1] == 1 ? 32 : (map.size[1] >= 2 * kChannelUnroll ? kChannelUnroll : 1);
  const int64_t slabs = divide_up(map.size[1], lanes);
  const int64_t run_length = kIsInPlace ? pixels : std::min(pixels, kBufferElements / lanes);
  const int64_t workers = workers_for_samples(job.samples, double(map.size[0] * map.size[1] * pixels) / 4);

  run_workers(map.size[0] * slabs, workers, [&](TaskQueue& queue) {
    Buffer<T> buffer(kIsInPlace ? 0 : lanes * run_length);
    for (int64_t task = 0; queue.pop(task);) {
      const Range channels = Range::piece(map.size[1], lanes, task % slabs);
      const Block planes = Block::of(map, task / slabs, channels).flattened();
      for (int64_t first = 0; first < pixels; first += run_length) {
        const Block target = planes.crop({0, 1}, {first, std::min(first + run_length, pixels)});
        const Block sums = kIsInPlace
                               ? target
                               : Block{buffer.data(), kElementOf<T>, target.lanes, 1, target.columns, run_length, 0, 1};
        fill_with_zeros(sums);
        const std::span<const int64_t> boxes = schedule.scenes()[task / slabs].boxes;
        for (size_t i = 0; i < boxes.size(); ++i) {
          const int64_t box = boxes[i], next = boxes[std::min(i + 1, boxes.size() - 1)];
          const auto ahead = [&](const View& view) {
            return Block::of(view, next, channels).prefetcher(view.size[2] * view.size[3]);
          };
          dispatch_index_type(job.argmax.element, [&]<typename Index>(Index) {
            const auto add = channels.size() % kChannelUnroll == 0 ? add_at_argmax<T, Stored, Index, kChannelUnroll>
                                                                   : add_at_argmax<T, Stored, Index, 1>;
            add(Block::of(job.samples, box, channels), Block::of(job.argmax, box, channels), sums, first,
                {ahead(job.samples), ahead(job.argmax)});
          });
        }
        if (!kIsInPlace) copy_from_planes(buffer.data(), run_length, target);
      }
    }
  });
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const ArgmaxJob& job) {
  dispatch_compute_type(job.map.element, [&]<typename T>(T) {
    dispatch_storage_type<T>(job.map.element, [&]<typename Stored>(Stored) {
      job.scatters ? scatter<T, Stored>(job) : gather<T, Stored>(job);
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
