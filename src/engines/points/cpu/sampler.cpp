// Runs a plan of the point engine. This file has its gathers and contractions, in which tasks own points.
#include "engines/points/cpu/across_channels/channel_runs.h"
#include "engines/points/cpu/across_points/across_points.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/scatter.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// A copy of an integer picture or a strided map as planes of T, in `memory`.
template <typename T>
View widened(const View& input, Buffer<T>& memory) {
  View planes = input;
  planes.element = kElementOf<T>;
  int64_t count = 1;
  for (int axis = planes.rank - 1; axis >= 0; --axis) {
    if (planes.stride[axis] != 0) planes.stride[axis] = std::exchange(count, count * planes.size[axis]);
  }
  planes.data = memory.reserve(count);
  const auto distinct = [&](int axis) { return planes.stride[axis] == 0 ? 1 : planes.size[axis]; };
  const int y = planes.rank - 2, x = y + 1;
  const int64_t slices = y == 3 ? distinct(2) : 1, rows = distinct(y), bands = divide_up(rows, 32);
  run_tasks(distinct(0) * slices * bands, workers_for(double(count)), [&](int64_t task) {
    const Range band = Range::piece(rows, 32, task % bands);
    const auto corner = [&](const View& map) {
      return map.address(task / bands / slices * map.stride[0] + task / bands % slices * map.stride[2] +
                         band.begin * map.stride[y]);
    };
    const Block levels{corner(input), input.element,   distinct(1),     band.size(),
                       distinct(x),   input.stride[1], input.stride[y], input.stride[x]};
    copy_to_planes(levels.flattened(), static_cast<T*>(corner(planes)), planes.stride[1]);
  });
  return planes;
}

template <typename T>
class Reader {
 public:
  Reader(const PointsJob& job, const PointsPlan& plan, const Runs& runs, const CoordinateSource<T>& source)
      : job_(job),
        plan_(plan),
        runs_(runs),
        source_(source),
        images_{0, job.input.size[0]},
        channels_{0, job.input.size[1]} {}

  void run() const {
    switch (plan_.read) {
      case PointsPlan::Read::kNone:
        return;
      case PointsPlan::Read::kCopies:
        return read_with(copy_nearest<T>);
      case PointsPlan::Read::kAffineCopies:
        if constexpr (std::is_same_v<T, float>) read_with(copy_affine);
        return;
      case PointsPlan::Read::kLabels:
        return read_with(vote_on_labels<T>);
      case PointsPlan::Read::kBytes:
        if constexpr (std::is_same_v<T, float>) read_with(blend_bytes);
        return;
      case PointsPlan::Read::kAcrossPoints:
        return read_with(read_across_points);
      case PointsPlan::Read::kAcrossChannels:
        return read_shared_packs();
      case PointsPlan::Read::kOwnImages:
        return read_own_images();
    }
  }

 private:
  void read_with(void (*kernel)(const PointsJob&, const Runs&, const CoordinateSource<T>&, NextRun)) const {
    for_each_run(images_, channels_, /*across_channels=*/false,
                 [&](const PointsJob& job, const Runs& runs, NextRun next) { kernel(job, runs, source_, next); });
  }

  static void read_across_points(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source,
                                 NextRun next) {
    AcrossPoints<T>::with_kernels(job, runs, source, [&](AcrossPoints<T>& kernels) {
      for (Run run{}; next(run);)
        job.is_backward ? kernels.backward(run, /*contracts=*/true, nullptr) : kernels.gather(run);
    });
  }

  /// All threads pack some images and channels, and then all read them.
  void read_shared_packs() const {
    const int64_t at_once =
        PackedMaps<T>::is_packed(job_.input) ? images_.end : PackedMaps<T>::images_at_once(job_.input);
    PackedMaps<T> packed(job_.input);
    for (int64_t group = 0; group * at_once < images_.end; ++group) {
      for (int64_t block = 0; block * plan_.packed_channels < channels_.end; ++block) {
        const Range images = Range::piece(images_.end, at_once, group);
        const Range channels = Range::piece(channels_.end, plan_.packed_channels, block);
        packed.pack(images, channels);
        for_each_run(images, channels, /*across_channels=*/true,
                     [&](const PointsJob& job, const Runs& runs, NextRun next) {
                       ChannelRuns<T> kernels(job, runs, source_);
                       for (Run run{}; next(run);) read_packed(kernels, run, packed, channels);
                     });
      }
    }
  }

  void read_own_images() const {
    run_workers(images_.end, plan_.workers(/*across_channels=*/true, images_.end, channels_.end),
                [&](TaskQueue& queue) {
                  PackedMaps<T> packed(job_.input);
                  ChannelRuns<T> kernels(job_, runs_, source_);
                  for (int64_t image = 0; queue.pop(image);) {
                    packed.pack({image, image + 1}, channels_);
                    for (int64_t run = 0; run < runs_.count(); ++run)
                      read_packed(kernels, runs_.at(image, run), packed, channels_);
                  }
                });
  }

  void read_packed(ChannelRuns<T>& kernels, const Run& run, const PackedMaps<T>& packed, Range channels) const {
    const PackedImage<T> map{packed.pixels(run.image), packed.strides(), channels};
    job_.is_backward ? kernels.contract(run, map) : kernels.gather(run, map);
  }

  /// Each thread calls `work` once. It sets up its kernels and then pulls runs, always into the same Run, which is
  /// updated in place.
  void for_each_run(Range images, Range channels, bool across_channels,
                    c10::function_ref<void(const PointsJob&, const Runs&, NextRun)> work) const {
    const int64_t count = images.size() * runs_.count();
    const int64_t workers = plan_.workers(across_channels, images.size(), channels.size());
    const int64_t tasks = std::min(count, 8 * workers);
    run_workers(tasks, workers, [&](TaskQueue& queue) {
      int64_t left = 0, image = 0, index = 0;
      const auto next = [&](Run& run) {
        const bool goes_on = left > 0;
        if (int64_t task = 0; !goes_on) {
          if (!queue.pop(task)) return false;
          const Range part = Range::part(count, tasks, task);
          left = part.size(), image = images.begin + part.begin / runs_.count(), index = part.begin % runs_.count();
        }
        if (!goes_on || !runs_.try_advancing(run)) run = runs_.at(image, index);
        if (++index == runs_.count()) index = 0, ++image;
        --left;
        return true;
      };
      if (!job_.averages) return work(job_, runs_, next);
      Subsampler<T> subsampler(job_, runs_, source_, channels.size(), across_channels);
      Run run{};
      work(subsampler.job(), subsampler.runs(), [&](Run& repeat) {
        if (run.count > 0 && subsampler.advance(repeat)) return true;
        if (!next(run)) return false;
        repeat = subsampler.start(run, channels);
        return true;
      });
    });
  }

  const PointsJob& job_;
  const PointsPlan& plan_;
  const Runs& runs_;
  const CoordinateSource<T>& source_;
  Range images_, channels_;
};

}  // namespace

template <typename T>
void sample_points(const PointsJob& given, CoordinateSource<T>& source) {
  const Survey coordinates = survey(given, source);
  PointsJob job = given;
  job.averages = coordinates.subsamples > 1;  // a warp that shrinks nothing pays nothing
  PointsPlan plan = choose<T>(job, coordinates);
  Buffer<uint8_t> bytes;
  Buffer<T> planes;
  if (plan.staging != PointsPlan::Staging::kNone) {
    const bool widens = plan.staging == PointsPlan::Staging::kWidened;
    job.input = widens ? widened(given.input, planes) : interleave_bytes(given.input, bytes);
    plan = choose<T>(job, widens ? survey(job, source) : coordinates);
  }
  const Runs runs(job, plan.run_length, plan.has_tiles);
  source.prepare(job.input.size[0] * runs.count());
  Reader<T>(job, plan, runs, source).run();
  if (plan.write != PointsPlan::Write::kNone) Scatter<T>(job, plan, runs, source).run();
}

template void sample_points(const PointsJob&, CoordinateSource<float>&);
template void sample_points(const PointsJob&, CoordinateSource<double>&);

}  // namespace foveal::cpu::FOVEAL_ISA
