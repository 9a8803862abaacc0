#include "engines/separable/cpu/plan.h"

#include "core/cpu/vec.h"
#include "core/routes.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

constexpr int64_t kMostChannels = 2048;     // of a pixel, so that a buffer of few pixels stays small
constexpr double kCyclesToTranspose = 2.5;  // for each vector

bool is_interleaved(const View& map) {
  return map.stride[1] == 1 && map.stride[4] == map.size[1];
}

template <typename T>
int64_t channels_of_pixel(const SeparableJob& job) {
  const int64_t channels = job.input.size[1], sides = is_interleaved(job.input) + is_interleaved(job.output);
  const bool interleaves = sides == 2 || (sides == 1 && channels >= kLanes<T>);
  return interleaves && channels <= kMostChannels && job.result != SeparableJob::Result::kBestClass ? channels : 1;
}

}  // namespace

template <typename T>
SeparablePlan<T>::SeparablePlan(const SeparableJob& job)
    : x(job.tables[0], job.output.size[4], job.is_transposed),
      y(job.tables[1], job.output.size[3], job.is_transposed),
      z(job.tables[2], job.output.size[2], job.is_transposed),
      pixel(channels_of_pixel<T>(job)) {
  const auto is_dense = [&](const View& map) {
    return pixel > 1 ? is_interleaved(map) : map.stride[4] == 1 || map.size[4] == 1;
  };
  has_dense_input = is_dense(job.input), has_dense_output = is_dense(job.output);

  // The cycles for each row of results, times the lanes. An axis that shrinks goes first, so that less is left.
  const auto from = double(job.input.size[4]), to = double(x.size);
  const auto read = [&](const Table<T>& table, int axis) {
    return std::min(double(job.input.size[axis]) / double(table.size), table.mean_count);
  };
  const double along_x =
      x.is_identity ? from : x.mean_count * to + (pixel % kLanes<T> == 0 ? 0 : kCyclesToTranspose * (from + to));
  const auto row_cycles = [&](bool rows_first, bool slices_first) {
    const double slices = slices_first ? z.mean_count : 1;
    const double in_slice =
        rows_first ? (slices * y.mean_count + 1) * from + along_x
                   : read(y, 3) * (along_x + (slices > 1 ? (slices + 1) * from : 0)) + (y.mean_count + 1) * to;
    return slices_first || z.is_identity ? in_slice : read(z, 2) * in_slice + (z.mean_count + 1) * to;
  };
  const bool may_go_first = has_dense_input && !job.saturates_rows;
  const auto least = [&](bool slices_first) {
    return std::min(row_cycles(may_go_first, slices_first), row_cycles(false, slices_first));
  };
  takes_slices_first = z.is_identity || (may_go_first && takes_route(Route::kSlicesFirst, least(true) < least(false)));
  takes_rows_first = may_go_first && takes_route(Route::kRowsFirst, row_cycles(true, takes_slices_first) <=
                                                                        row_cycles(false, takes_slices_first));

  planes_per_image = job.output.size[1] / pixel, planes = job.output.size[0] * planes_per_image;
  const double all_rows = double(job.input.size[0] * job.input.size[1]) * double(y.size) * double(z.size);
  workers = workers_for(all_rows * (row_cycles(takes_rows_first, takes_slices_first) / kLanes<T> + 20));

  // The buffers of a tile share half of the L2 cache. Tiles overlap by their taps, so each keeps several times as many.
  const bool is_small = takes_route(Route::kSmallRowBuffers, /*is_preferred=*/false);
  const int64_t room = is_small ? 64 : tuning::kL2Bytes / 4 / sizeof(T);
  const bool is_transposed = pixel % kLanes<T> != 0;
  const int64_t held_rows = takes_rows_first ? (is_transposed ? kLanes<T> : 2)
                                             : std::max<int64_t>(is_transposed ? 2 * kLanes<T> : 0, 4 * y.width);
  // Where planes are read as pixels, a row must be long enough to use the cache lines that it touches in each.
  const int64_t least_columns = has_dense_input && has_dense_output ? 8 : std::clamp<int64_t>(room / pixel, 8, 128);
  const int64_t most_columns = std::max<int64_t>(
      room / std::min(held_rows, std::max(job.input.size[3], y.size)) / pixel, is_small ? 3 : least_columns);
  columns = x.cut(most_columns, std::max(2 * most_columns, 4 * x.width));
  const int64_t row_size = columns[0].size() * pixel;
  const bool keeps_best = job.result == SeparableJob::Result::kBestClass;
  const int64_t most_slices = keeps_best && !takes_slices_first ? 16 : 1;
  const int64_t held_slices = (takes_slices_first ? 0 : z.width) + (keeps_best ? 2 * most_slices : 0);
  // Tiles become smaller until each thread has a few.
  const int64_t wanted = workers == 1 ? 1 : divide_up(4 * workers, planes * std::ssize(columns));
  slices = z.cut(takes_slices_first || keeps_best ? most_slices : std::max(divide_up(z.size, wanted), 8 * z.width),
                 INT64_MAX);
  int64_t most_rows = std::max<int64_t>(divide_up(y.size, divide_up(wanted, std::ssize(slices))), 2 * kLanes<T>);
  if (held_slices > 0)
    most_rows = std::min(most_rows, std::max<int64_t>(2 * room / held_slices / row_size, is_small ? 2 : 4 * kLanes<T>));
  const int64_t read_rows = std::max(room / row_size, held_rows);
  rows = y.cut(most_rows,
               takes_rows_first ? INT64_MAX : (read_rows > kLanes<T> ? read_rows / kLanes<T> * kLanes<T> : read_rows));
}

template struct SeparablePlan<float>;
template struct SeparablePlan<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
