// The direct route, for small bins on a map of few channels. Sorting the boxes and packing the map would take longer
// than the pooling.
#pragma once

#include <vector>

#include "core/cpu/simd.h"
#include "core/portable/tasks.h"
#include "core/portable/tuning.h"
#include "core/routes.h"
#include "geometry/pixel_bins.h"
#include "ops/roi_pool/job.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
bool prefers_direct_pooling(const RoiPoolJob& job) {
  if (job.samples.size[1] > tuning::kChannelsToPoolDirectly) return false;
  double width = 0;
  for (int64_t box = 0; box < job.rois.size[0]; ++box) {
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
    width += std::abs(roi.x2 - roi.x1);
  }
  // Bins that fill a vector are faster along their rows.
  return width * std::abs(job.level.scale) < double(job.rois.size[0] * job.tile.all[0] * kLanes<T>);
}

/// `Index` is the argmax's type, or void.
template <typename T, typename Index>
FOVEAL_FLATTEN void pool_directly(const RoiPoolJob& job, Range boxes) {
  const View map = job.level.map, samples = job.samples, argmax = job.argmax;  // copies, which stores cannot alias
  std::vector<geometry::Span> columns(samples.size[3]);
  for (int64_t box = boxes.begin; box < boxes.end; ++box) {
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
    const T* image = map.as<T>() + roi.image() * map.stride[0];
    const bool is_finite = roi.is_finite();
    job.with_bins(is_finite ? roi : geometry::Roi<T>{}, [&](const auto& axes) {
      for (int64_t j = 0; j < samples.size[3]; ++j) columns[j] = axes.x.span(job.tile.first[0] + j);
      for (int64_t i = 0; i < samples.size[2]; ++i) {
        const geometry::Span rows = is_finite ? axes.y.span(job.tile.first[1] + i) : geometry::Span{};
        for (int64_t channel = 0; channel < samples.size[1]; ++channel) {
          const T* plane = image + channel * map.stride[1];
          const auto row_of = [&](const View& view) {
            return box * view.stride[0] + channel * view.stride[1] + i * view.stride[2];
          };
          for (int64_t j = 0; j < samples.size[3]; ++j) {
            const auto best = geometry::find_maximum<T>(rows, columns[j], map.size[3], [&](int64_t y, int64_t x) {
              return plane[y * map.stride[2] + x * map.stride[3]];
            });
            samples.as<T>()[row_of(samples) + j * samples.stride[3]] = is_finite ? best.value : T(NAN);
            if constexpr (!std::is_void_v<Index>)
              argmax.as<Index>()[row_of(argmax) + j * argmax.stride[3]] = Index(best.pixel);
          }
        }
      }
    });
  }
}

/// Returns false, and does nothing, if the sorted route is faster.
template <typename T>
bool try_pooling_directly(const RoiPoolJob& job) {
  const bool has_long_indices = job.argmax.data != nullptr && job.argmax.element != Element::kInt32;
  if (job.samples.element != kElementOf<T> || has_long_indices) return false;
  if (!takes_route(Route::kDirect, prefers_direct_pooling<T>(job))) return false;
  constexpr double kCyclesPerBin = 60;
  const int64_t boxes = job.rois.size[0];
  tally("samples of boxes", boxes * (job.samples.size[2] + job.samples.size[3]));
  run_tasks(divide_up(boxes, tuning::kBoxesPerTask), workers_for(kCyclesPerBin * double(job.samples.elements())),
            [&](int64_t task) {
              const Range own = Range::piece(boxes, tuning::kBoxesPerTask, task);
              job.argmax.data != nullptr ? pool_directly<T, int32_t>(job, own) : pool_directly<T, void>(job, own);
            });
  return true;
}

}  // namespace foveal::cpu::FOVEAL_ISA
