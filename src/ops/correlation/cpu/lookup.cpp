// How the tiles of a lookup are shared among threads.
#include "ops/correlation/cpu/cost_volume.h"
#include "ops/correlation/cpu/lookup_tile.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T>
int64_t workers_for_images(const CorrelationJob& job, int64_t images) {
  const double cells = double(images * pixels_of(job.first)) * job.window.cells(0) * job.window.cells(1);
  return workers_for(cells * (3 + double(job.first.size[1]) / kLanes<T>));
}

/// The passes that read the second map. Tasks own tiles.
template <typename T>
void read_windows(const CorrelationJob& job) {
  const int64_t at_once = PackedMaps<T>::images_at_once(job.second), per_image = LookupTile<T>::per_image(job);
  PackedMaps<T> second(job.second);
  for (int64_t round = 0; round * at_once < job.second.size[0]; ++round) {
    const Range images = Range::piece(job.second.size[0], at_once, round);
    second.pack(images, {0, job.second.size[1]});
    const int64_t tiles = images.size() * per_image, workers = workers_for_images<T>(job, images.size());
    const int64_t tasks = std::min(tiles, 16 * workers);
    run_workers(tasks, workers, [&](TaskQueue& queue) {
      LookupTile<T> tile(job);
      for (int64_t task = 0; queue.pop(task);) {
        const Range part = Range::part(tiles, tasks, task);
        for (int64_t index = part.begin; index < part.end; ++index) {
          const int64_t image = images.begin + index / per_image;
          tile.start(image, index % per_image);
          job.is_backward ? tile.read_samples() : tile.gather(second.pixels(image), second.strides());
          if (job.coordinates_gradient.data != nullptr)
            tile.find_coordinates_gradient(second.pixels(image), second.strides());
          if (job.first_gradient.data != nullptr) tile.find_first_gradient(second.pixels(image), second.strides());
        }
      }
    });
  }
}

/// The scatter into the second map's gradient. Each task owns a band of rows, and skips the tiles that do not touch it.
template <typename T>
void write_windows(const CorrelationJob& job) {
  const View& gradient = job.second_gradient;
  const int64_t images = gradient.size[0], channels = gradient.size[1], workers = workers_for_images<T>(job, images);
  const int64_t bands = std::min(images >= 4 * workers ? 1 : 2 * workers, gradient.size[2]);
  const PixelStrides strides = dense_strides(gradient, channels);
  const bool is_in_place = PackedMaps<T>::is_packed(gradient);
  run_workers(images * bands, workers, [&](TaskQueue& queue) {
    LookupTile<T> tile(job);
    Buffer<T> accumulator;
    for (int64_t task = 0; queue.pop(task);) {
      const Range band = Range::part(gradient.size[2], bands, task % bands);
      const Block target = Block::of(gradient, task / bands, {0, channels}).crop(band);
      const int64_t count = band.size() * strides.along[1];
      T* sums = is_in_place ? static_cast<T*>(target.data) : accumulator.reserve(count + kLanes<T>);
      std::fill_n(sums, count, T(0));
      for (int64_t index = 0; index < LookupTile<T>::per_image(job); ++index) {
        tile.start(task / bands, index);
        if (tile.rows_read().within(band).size() <= 0) continue;
        tile.read_samples();
        tile.add_second_gradient(sums, strides, band);
      }
      if (!is_in_place) deinterleave(sums, channels, target);
    }
  });
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const CorrelationJob& job) {
  dispatch_compute_type(job.first.element, [&]<typename T>(T) {
    if (!job.window.blends) return find_cost_volume<T>(job);
    if (!job.is_backward || job.first_gradient.data != nullptr || job.coordinates_gradient.data != nullptr)
      read_windows<T>(job);
    if (job.second_gradient.data != nullptr) write_windows<T>(job);
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
