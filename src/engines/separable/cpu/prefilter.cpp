// The spline's recursion runs on several lines at once, which hides its latency. Rows are transposed for that.
#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"
#include "engines/separable/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

constexpr int kVectors = 4;

/// Filters `count` neighbouring lines, whose elements lie `stride` apart.
template <typename T, int kCount>
FOVEAL_FLATTEN void filter(T* lines, int64_t extent, int64_t stride, geometry::Padding padding,
                           int64_t count = kLanes<T>) {
  using Lines = at::vec::VectorizedN<T, kCount>;
  geometry::prefilter<T, Lines>(
      extent, padding,
      [=](int64_t i) {
        Lines values;
        for (int v = 0; v < kCount; ++v)
          values[v] = load<T>(lines + i * stride + v * kLanes<T>, kCount > 1 ? kLanes<T> : count);
        return values;
      },
      [=](int64_t i, const Lines& values) {
        for (int v = 0; v < kCount; ++v)
          store(lines + i * stride + v * kLanes<T>, values[v], kCount > 1 ? kLanes<T> : count);
      });
}

template <typename T>
void filter_all(const PrefilterJob& job) {
  constexpr int64_t kLines = kVectors * kLanes<T>;
  const View& map = job.values;
  // A task takes a sheet of lines: the columns of one slice or of one row of all slices, or some rows of a slice.
  const int along = 4 - job.axis, across = job.axis == 0 ? 3 : 4, other = job.axis == 2 ? 3 : 2;
  const int64_t extent = map.size[along], parts = divide_up(map.size[across], 4 * kLines);
  run_workers(map.size[0] * map.size[1] * map.size[other] * parts, workers_for(double(map.elements())),
              [&](TaskQueue& queue) {
                Buffer<T> transposed;
                for (int64_t task = 0; queue.pop(task);) {
                  const int64_t sheet = task / parts, plane = sheet / map.size[other];
                  T* const corner = map.as<T>() + plane / map.size[1] * map.stride[0] +
                                    plane % map.size[1] * map.stride[1] + sheet % map.size[other] * map.stride[other];
                  const Range own = Range::piece(map.size[across], 4 * kLines, task % parts);
                  for (int64_t line = own.begin; line < own.end;) {
                    T* const first = corner + line * map.stride[across];
                    const int64_t left = own.end - line;
                    if (job.axis == 0) {
                      const int64_t width = left > kLanes<T> ? kLines : kLanes<T>;
                      const Block rows{first, map.element, std::min(left, width), 1, extent, map.stride[3], 0, 1};
                      interleave(rows, transposed.reserve(extent * width), width);
                      (width == kLines ? filter<T, kVectors> : filter<T, 1>)(transposed.data(), extent, width,
                                                                             job.padding, kLanes<T>);
                      deinterleave(transposed.data(), width, rows);
                      line += width;
                    } else {
                      (left >= kLines ? filter<T, kVectors> : filter<T, 1>)(first, extent, map.stride[along],
                                                                            job.padding, left);
                      line += left >= kLines ? kLines : kLanes<T>;
                    }
                  }
                }
              });
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const PrefilterJob& job) {
  dispatch_compute_type(job.values.element, [&]<typename T>(T) { filter_all<T>(job); });
}

}  // namespace foveal::cpu::FOVEAL_ISA
