#include "core/cuda/variants.h"
#include "engines/points/cuda/fill.h"
#include "ops/warp/fade.h"

namespace foveal::cuda {
namespace {

/// A thread has one pixel of a few images. Nearly all find that it is not on an edge, and touch no image.
template <typename T>
struct FadeEdges : Kernel {
  static constexpr int64_t kImagesPerThread = 8;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    auto rest = global_thread_index<uint64_t>();
    const int64_t x = columns.take(rest), y = rows.take(rest), first = int64_t(rest) * kImagesPerThread;
    const View &warped = job.warped, &flow = job.flow;
    if (first >= warped.size[0]) return;
    geometry::Triple<T> from{{T(x), T(y), 0}};
    if (flow.data == nullptr) from = geometry::Projection<T>(matrix.times(from)).point;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      if (flow.data != nullptr) from.along[axis] += load(flow.as<T>() + offset_in<int64_t>(flow, axis, y, x, 0));
    }
    const T share = job.share_at(from.along[0], from.along[1]);
    if (share == 0) return;
    for (int64_t image = first; image < geometry::lesser(first + kImagesPerThread, warped.size[0]); ++image) {
      for (int64_t channel = 0; channel < warped.size[1]; ++channel) {
        // Each element is read once, by the thread that then writes it, so the read-only cache cannot be stale.
        const int64_t offset = offset_in(warped, image, channel, y, x);
        const T pixel = General<T>::read(warped, offset, 0, 1).values[0];
        General<T>::write(warped, offset, 0, 1, {job.faded(pixel, share, channel)});
      }
    }
  }

  FadeJob job;
  geometry::PixelMatrix<T, 2> matrix;
  Axis<uint64_t> columns, rows;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const FadeJob& job, Device device) {
  const auto& sizes = job.warped.size;
  dispatch_compute_type(job.warped.element, [&]<typename T>(T) {
    const auto matrix =
        geometry::PixelMatrix<T, 2>::of(3, [&](int row, int column) { return job.matrix.entries[row][column]; });
    FadeEdges<T> work{{}, job, matrix, Axis<uint64_t>(sizes[3]), Axis<uint64_t>(sizes[2])};
    const Memory fill = move_to_device(device, work.job.fill);
    launch(device, blocks_for(blocks_for(sizes[0], work.kImagesPerThread) * sizes[2] * sizes[3]), work);
  });
}

}  // namespace foveal::cuda
