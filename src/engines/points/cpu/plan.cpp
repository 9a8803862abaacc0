#include "engines/points/cpu/plan.h"

#include <cmath>

#include "core/routes.h"
#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/sources/lookahead.h"
#include "engines/points/cpu/taps/packed_maps.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Staging = PointsPlan::Staging;
using Read = PointsPlan::Read;
using Write = PointsPlan::Write;

constexpr int64_t kShortestRun = 64, kRunElements = 8192, kMostPackedChannels = 64;

int64_t columns_of(const View& samples) {
  return samples.size[samples.rank - 1];
}

bool reads_most(const PointsJob& job, const PointsPlan& plan) {
  return plan.points * plan.taps * 2 >= double(pixels_of(job.input));
}

/// Whether a row is dense neither in one plane nor with all its channels, as in a slice of a channels-last map.
bool has_gaps_in_rows(const View& map) {
  const int64_t step = map.stride[map.rank - 1];
  return step > 1 && (step != map.size[1] || map.stride[1] != 1);
}

template <typename T>
bool has_moderate_matrices(const PointsJob& job, const CoordinateSource<T>& source) {
  const auto is_moderate = [](T number) { return std::abs(number) < T(0x1p24); };
  for (int64_t entry = 0; entry < job.samples.size[0]; ++entry) {
    const T* matrix = source.affine_matrix(entry);
    if (matrix == nullptr || !std::all_of(matrix, matrix + job.rank() * (job.rank() + 1), is_moderate)) return false;
  }
  return true;
}

/// Tiling pays if the runs cross the map's rows at a steady slant.
void choose_tiles(const PointsJob& job, double slant, PointsPlan& plan) {
  const int64_t columns = columns_of(job.samples);
  const double least = std::max(tuning::kSlantOfTiles, tuning::kRowsOfUprightLine / double(columns));
  plan.has_tiles = columns >= 2 && Runs::can_tile(job) && takes_route(Route::kTiles, slant > least);
  const double bytes = slant * double(job.input.size[1] * bytes_of(job.input.element));
  while (plan.has_tiles && plan.run_length >= 2 * kShortestRun &&
         bytes * double(plan.run_length) > tuning::kSlantedBytesOfRun)
    plan.run_length /= 2;
}

/// Packing a map channels-last pays if its channels fill much of a vector, and many of its pixels are read.
template <typename T>
bool goes_across_channels(const PointsJob& job, const PointsPlan& plan, bool scatters) {
  const int64_t channels = job.input.size[1];
  if (plan.taps == 1 && job.is_backward && !scatters) return false;  // the grid's gradient is zero in nearest mode
  if (PackedMaps<T>::is_packed(scatters ? job.input_gradient : job.input)) {
    // Four channels fill a short vector. Other partial vectors overlap the next pixel, which stalls store forwarding in
    // a scatter.
    const bool is_wide = channels == 4 || channels >= (scatters ? std::max(kLanes<T> / 2, 3) : 4);
    return takes_route(Route::kAcrossChannels, scatters && plan.taps == 1 ? channels >= 16 : is_wide);
  }
  const int64_t fewest = scatters ? tuning::kChannelsToScatterAcross : tuning::kChannelsToGatherAcross;
  return takes_route(Route::kAcrossChannels, plan.taps > 1 && channels >= fewest && reads_most(job, plan));
}

template <typename T>
void choose_packing(const PointsJob& job, PointsPlan& plan) {
  const View& input = job.input;
  const int64_t images = input.size[0], channels = input.size[1], pixels = pixels_of(input);
  plan.packed_channels = channels;
  if (PackedMaps<T>::is_packed(input)) return;
  // The packed copy is never larger than a floating input, so a single 16-bit image takes two passes. A contraction
  // gets half that budget, because the allocator may not reuse the memory for the scatter that follows.
  const int64_t budget =
      input.stored_bytes() * (is_floating(input.element) ? 1 : 4 / bytes_of(input.element)) / (job.is_backward ? 2 : 1);
  const int64_t room = std::max(budget, tuning::kNegligibleBytes) / (pixels * int64_t{sizeof(T)});
  plan.packed_channels = std::clamp<int64_t>(room, 1, std::min(channels, kMostPackedChannels));
  // A gather is faster from a copy of few channels that stays in the cache. That does not pay with many points per
  // pixel, because each pass plans them again.
  const int64_t lines = std::max<int64_t>(tuning::kLastLevelBytes / (pixels * tuning::kCacheLine), 1);
  const bool has_few_points = job.samples.size[0] / images * pixels_of(job.samples) <= 2 * pixels;
  if (takes_route(Route::kCachedPacks, !job.is_backward && has_few_points && job.samples.stride[1] != 1))
    plan.packed_channels = std::min<int64_t>(plan.packed_channels, lines * tuning::kCacheLine / sizeof(T));
  // If each thread packs the image that it then reads, the copy never leaves its core's cache.
  const int64_t workers = plan.workers(/*across_channels=*/true, images, channels);
  const bool shares_evenly = images % workers == 0 || images >= 4 * workers;
  if (plan.packed_channels == channels && !job.averages &&
      takes_route(Route::kOwnImages, shares_evenly && workers * channels <= room))
    plan.read = Read::kOwnImages;
}

}  // namespace

template <typename T>
Survey survey(const PointsJob& job, const CoordinateSource<T>& source) {
  const int64_t entries = job.samples.size[0], columns = columns_of(job.samples);
  int64_t subsamples = job.averages ? 0 : entries;
  for (int64_t entry = 0; entry < entries && job.averages; ++entry) subsamples += source.first_subsample(entry).total();
  Survey found{double(subsamples) / double(entries), 0, has_moderate_matrices(job, source)};
  const double image_bytes = double(pixels_of(job.input)) * double(job.input.size[1] * bytes_of(job.input.element));
  const bool is_large = columns >= 2 * kShortestRun && pixels_of(job.samples) >= 32 * columns;
  if (!is_large || image_bytes <= double(tuning::kL2Bytes) / 2 || !Runs::can_tile(job)) return found;
  constexpr int64_t kProbes = 4;
  const Runs probes(job, kShortestRun, /*has_tiles=*/true);
  RunValues<T> points;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const Run run = probes.at(job.input.size[0] * probe / kProbes, probes.count() * (2 * probe + 1) / (2 * kProbes));
    source.read(run, points);
    double rows = 0;
    for (int axis = 1; axis < job.rank(); ++axis)
      rows += std::abs(points.along[axis][run.count - 1] - points.along[axis][0]) * pixels_per_unit(job, axis);
    if (rows < 4 * double(run.count)) found.slant += rows / double(run.count * kProbes);
  }
  return found;
}

template <typename T>
PointsPlan choose(const PointsJob& job, const Survey& coordinates) {
  const int64_t images = job.input.size[0], channels = job.input.size[1], pixels = pixels_of(job.input);
  const int width = job.options.width;
  const int64_t points = job.samples.size[0] / images * pixels_of(job.samples);
  PointsPlan plan{double(points) * coordinates.subsamples, width * width * (job.rank() == 3 ? width : 1), kLanes<T>};
  const bool copies = width == 1 && !job.is_backward && job.order == 0 && !job.averages;
  const bool copies_affine = copies && std::is_same_v<T, float> && coordinates.is_affine && can_copy_affine(job) &&
                             takes_route(Route::kAffineCopies, columns_of(job.samples) >= kShortestRun);
  if (!copies) plan.run_length = std::clamp(kRunElements / (channels + 1) / 64 * 64, kShortestRun, Run::kMaxPoints);
  if (copies_affine) plan.run_length = kLongestAffineRun;
  choose_tiles(job, coordinates.slant, plan);

  if (copies_affine) {
    plan.read = Read::kAffineCopies, plan.has_tiles = true;
  } else if (copies) {
    plan.read = Read::kCopies;
  } else if (job.options.vote != Interpolation::Vote::kNone) {
    plan.read = Read::kLabels;
  } else if (std::is_same_v<T, float> && can_blend_bytes(job) && takes_route(Route::kBytes, /*is_preferred=*/true)) {
    plan.read = Read::kBytes;
    // One load fetches all channels of interleaved pixels, which repays a copy of densely sampled planes.
    if (can_interleave_bytes(job) && takes_route(Route::kInterleavedBytes, plan.points * 5 >= double(pixels)))
      plan.staging = Staging::kInterleavedBytes;
  } else if (job.input_gradient.data == nullptr || job.contracts) {
    plan.read = goes_across_channels<T>(job, plan, /*scatters=*/false) ? Read::kAcrossChannels : Read::kAcrossPoints;
  }
  if (plan.read == Read::kAcrossChannels) choose_packing<T>(job, plan);
  // Loading integers or pixels that lie apart is slow, so a densely sampled image is first copied to planes of T.
  const bool is_integer = std::is_same_v<T, float> && is_integer_picture(job.input.element);
  const bool is_strided = !job.is_backward && job.input.element == kElementOf<T> && has_gaps_in_rows(job.input);
  const bool pays = is_integer ? reads_most(job, plan) : 2 * plan.points >= double(pixels);
  if (plan.read == Read::kAcrossPoints && (is_integer || is_strided) &&
      takes_route(Route::kWidened, pays && !job.spares_memory))
    plan.staging = Staging::kWidened;
  if (job.input_gradient.data == nullptr) return plan;

  const bool across_channels = goes_across_channels<T>(job, plan, /*scatters=*/true);
  plan.write = across_channels ? Write::kAcrossChannels : Write::kAcrossPoints;
  plan.write_workers = plan.workers(across_channels, images, channels, double(images * channels * pixels) / 4);
  // Fusing needs enough rows to give every thread a task.
  if (!across_channels && plan.read == Read::kAcrossPoints &&
      takes_route(Route::kFusedBackward, images * pixels >= plan.write_workers * job.extent(0)))
    plan.read = Read::kNone, plan.write = Write::kFused;
  return plan;
}

template Survey survey(const PointsJob&, const CoordinateSource<float>&);
template Survey survey(const PointsJob&, const CoordinateSource<double>&);
template PointsPlan choose<float>(const PointsJob&, const Survey&);
template PointsPlan choose<double>(const PointsJob&, const Survey&);

}  // namespace foveal::cpu::FOVEAL_ISA
