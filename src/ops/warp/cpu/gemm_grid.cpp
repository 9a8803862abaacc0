#include "ops/warp/gemm_grid.h"

#include <cmath>

#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <bool kFuses>
class GemmGridSource final : public CoordinateSource<float> {
 public:
  explicit GemmGridSource(const GemmGridJob& job) : job_(job) {}

  FOVEAL_FLATTEN void read(const Run& run, RunValues<float>& coordinates) const override {
    const auto matrix =
        geometry::PixelMatrix<Floats, 2>::of(3, [&](int row, int column) { return job_.matrix[row][column]; });
    const Floats left(job_.origin[0]), top(job_.origin[1]);
    const bool is_perspective = job_.is_perspective;
    for_each_output_vector<float, 2>(
        job_.points.samples, run, [&](int64_t first, int64_t /*count*/, const auto& pixel) {
          const Floats x = pixel.along[0] + left, y = pixel.along[1] + top;
          const auto product = [&](int row) {
            return add_product(y, matrix.entries[row][1], x * matrix.entries[row][0]) + matrix.entries[row][2];
          };
          for (int axis = 0; axis < 2; ++axis) {
            const Floats place = is_perspective
                                     ? max_unless_nan(Floats(-INFINITY), product(axis) / product(2) - Floats(1))
                                     : product(axis);  // under a perspective, 0 / 0 is off the map
            store(coordinates.along[axis] + first, place);
          }
        });
  }

  // The job has no derivatives.
  void read_direction(const Run& /*run*/, int64_t /*index*/, RunValues<float>& /*speeds*/) const override {}
  void take_gradient(const Run& /*run*/, const RunValues<float>& /*gradient*/, bool /*adds*/) const override {}

 private:
  using Floats = Vec<float>;

  FOVEAL_INLINE static Floats add_product(Floats a, Floats b, Floats sum) {
    if (!kFuses) return a * b + sum;
    if (kHasVectorRegisters) return fmadd(a, b, sum);
    float lanes[3][kLanes<float>];  // the baseline's fmadd() rounds twice
    store(lanes[0], a), store(lanes[1], b), store(lanes[2], sum);
    for (int i = 0; i < kLanes<float>; ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
    return load<float>(lanes[2]);
  }

  const GemmGridJob& job_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const GemmGridJob& job) {
  const auto sample = [&](auto source) { sample_points<float>(job.points, source); };
  job.fuses ? sample(GemmGridSource<true>(job)) : sample(GemmGridSource<false>(job));
}

}  // namespace foveal::cpu::FOVEAL_ISA
