// The kernels that have a thread for each cell, step or pixel. Adjacent threads take adjacent pixels.
//
// A *cell* is the dot product with one integer pixel of a window, and a *step* is one displacement of the output.
// Multiply and MapGradients serve what the tiled kernels do not: float64, 64-bit offsets and dilated lookups.
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "ops/correlation/job.h"

namespace foveal::cuda {

/// The base of the kernels below. Each thread has one pixel, and one index in [0, count).
template <typename T, typename Index>
struct WindowKernel : Kernel {
  using Real = T;
  using Offset = std::make_signed_t<Index>;
  using Stencil = geometry::Stencil<T, 2, 2>;

  struct Thread {
    Offset image, y, x, number;
  };

  WindowKernel(const CorrelationJob& job, const View& cells, int64_t count)
      : job(job),
        cells(cells),
        threads(Index(job.first.size[0] * count * job.first.size[2] * job.first.size[3])),
        columns(job.first.size[3]),
        rows(job.first.size[2]),
        numbers(count) {}

  FOVEAL_PORTABLE bool find(Thread& own) const {
    auto rest = global_thread_index<Index>();
    if (rest >= threads) return false;
    own.x = columns.take(rest), own.y = rows.take(rest), own.number = numbers.take(rest), own.image = Offset(rest);
    return true;
  }

  /// An offset into the samples or the cells.
  FOVEAL_PORTABLE static Offset at(const View& view, const Thread& own, int i, int j) {
    return offset_in<Offset>(view, own.image, i, j, own.y) + own.x * Offset(view.stride[4]);
  }

  /// Loads one of the four cells that a step interpolates.
  FOVEAL_PORTABLE T product(const Thread& own, int dy, int dx, int tap) const {
    return load(cells.as<T>() + at(cells, own, job.window.cell_of(dy) + tap / 2, job.window.cell_of(dx) + tap % 2));
  }

  FOVEAL_PORTABLE Stencil stencil_of(const Thread& own) const {
    Stencil stencil;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const T centre =
          load(job.coordinates.as<T>() + offset_in<Offset>(job.coordinates, own.image, axis, own.y, own.x));
      stencil.axes[axis] = job.window.around(axis, centre, T(job.second.size[3 - axis]));
    }
    return stencil;
  }

  FOVEAL_PORTABLE void weigh(const Stencil& stencil, const Thread& own, int last_axis, T (&weights)[4]) const {
    const int64_t area = job.first.size[2] * job.first.size[3];
    const auto directions = StoredDirections<General<T>>::at(
        job.directions, 2 * area * own.image + own.y * job.first.size[3] + own.x, area);
    stencil.weights(directions.order, directions, last_axis, weights);
  }

  /// The floor of the window's centre.
  FOVEAL_PORTABLE void find_centre(const Thread& own, int64_t& x, int64_t& y) const {
    x = own.x, y = own.y;
    if (!job.window.blends) return;
    const Stencil stencil = stencil_of(own);
    x = int64_t(stencil.axes[0].index[0]), y = int64_t(stencil.axes[1].index[0]);
  }

  FOVEAL_PORTABLE bool is_on_map(int64_t x, int64_t y) const {
    return x >= 0 && x < job.second.size[3] && y >= 0 && y < job.second.size[2];
  }

  CorrelationJob job;
  View cells;
  Index threads;
  Axis<Index> columns, rows, numbers;
};

/// Computes the dot products over the channels, with one thread per cell.
template <typename Base>
struct Multiply : Base {
  using Base::Base, Base::job;
  using T = typename Base::Real;
  using Offset = typename Base::Offset;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    typename Base::Thread own;
    if (!this->find(own)) return;
    const int i = int(own.number) / job.window.cells(0), j = int(own.number) % job.window.cells(0);
    int64_t x = 0, y = 0;
    this->find_centre(own, x, y);
    x += job.window.offset_of(0, j), y += job.window.offset_of(1, i);
    T sum = 0;
    for (Offset channel = 0; channel < Offset(job.first.size[1]) && this->is_on_map(x, y); ++channel) {
      sum = std::fma(read_any<T>(job.first, offset_in(job.first, own.image, channel, own.y, own.x)),
                     read_any<T>(job.second, offset_in(job.second, own.image, channel, Offset(y), Offset(x))), sum);
    }
    write_any(this->cells, this->at(this->cells, own, i, j), sum);
  }
};

/// Interpolates the cells bilinearly, with one thread per step.
template <typename Base>
struct Blend : Base {
  using Base::Base, Base::job;
  using T = typename Base::Real;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    typename Base::Thread own;
    if (!this->find(own)) return;
    const int dy = int(own.number) / job.window.side(0), dx = int(own.number) % job.window.side(0);
    const auto stencil = this->stencil_of(own);
    T weights[4], sum = stencil.initial();
    this->weigh(stencil, own, -1, weights);
    FOVEAL_DEVICE_UNROLL
    for (int tap = 0; tap < 4; ++tap) sum = std::fma(weights[tap], this->product(own, dy, dx, tap), sum);
    write_any(job.samples, this->at(job.samples, own, dy, dx), sum);
  }
};

/// The transpose of Blend, with a thread for each cell.
template <typename Base>
struct Spread : Base {
  using Base::Base, Base::job;
  using T = typename Base::Real;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    typename Base::Thread own;
    if (!this->find(own)) return;
    const int i = int(own.number) / job.window.cells(0), j = int(own.number) % job.window.cells(0);
    T weights[4], sum = 0;
    this->weigh(this->stencil_of(own), own, -1, weights);
    FOVEAL_DEVICE_UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      const int dy = job.window.step_of(1, i - tap / 2), dx = job.window.step_of(0, j - tap % 2);
      if (dy >= 0 && dx >= 0)
        sum = std::fma(weights[tap], read_any<T>(job.samples, this->at(job.samples, own, dy, dx)), sum);
    }
    write_any(this->cells, this->at(this->cells, own, i, j), sum);
  }
};

/// The coordinates' gradient, with a thread for each pixel.
template <typename Base>
struct Contract : Base {
  using Base::Base, Base::job;
  using T = typename Base::Real;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    typename Base::Thread own;
    if (!this->find(own)) return;
    T products[4] = {};
    for (int dy = 0; dy < job.window.side(1); ++dy) {
      for (int dx = 0; dx < job.window.side(0); ++dx) {
        const T sample = read_any<T>(job.samples, this->at(job.samples, own, dy, dx));
        FOVEAL_DEVICE_UNROLL
        for (int tap = 0; tap < 4; ++tap)
          products[tap] = std::fma(sample, this->product(own, dy, dx, tap), products[tap]);
      }
    }
    const auto stencil = this->stencil_of(own);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      T weights[4], sum = stencil.initial();
      this->weigh(stencil, own, axis, weights);
      FOVEAL_DEVICE_UNROLL
      for (int tap = 0; tap < 4; ++tap) sum = std::fma(weights[tap], products[tap], sum);
      const View& gradient = job.coordinates_gradient;
      store(gradient.template as<T>() + offset_in<typename Base::Offset>(gradient, own.image, axis, own.y, own.x), sum);
    }
  }
};

/// Computes both maps' gradients from the cells' gradient, with one thread per pixel and channel. Without coordinates,
/// the second map's gradient is a gather too, and needs no atomics: each pixel reads the windows at the opposite
/// displacements.
template <typename Base>
struct MapGradients : Base {
  using Base::job, Base::cells;
  using T = typename Base::Real;
  using Offset = typename Base::Offset;

  MapGradients(const CorrelationJob& job, const View& cells, const Sums& sums)
      : Base(job, cells, job.first.size[1]), sums(sums) {}

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    typename Base::Thread own;
    if (!this->find(own)) return;
    const auto place = [&](const View& map, int64_t x, int64_t y) {
      return offset_in(map, own.image, own.number, Offset(y), Offset(x));
    };
    const bool wants_first = job.first_gradient.data != nullptr;
    const bool gathers_second = !job.window.blends && job.second_gradient.data != nullptr;
    const T feature = sums.is_wanted() ? read_any<T>(job.first, place(job.first, own.x, own.y)) : T(0);
    int64_t centre_x = 0, centre_y = 0;
    this->find_centre(own, centre_x, centre_y);
    T first = 0, second = 0;
    for (int i = 0; i < job.window.cells(1); ++i) {
      for (int j = 0; j < job.window.cells(0); ++j) {
        const int64_t dx = job.window.offset_of(0, j), dy = job.window.offset_of(1, i);
        if (gathers_second && this->is_on_map(own.x - dx, own.y - dy)) {
          const typename Base::Thread other{own.image, Offset(own.y - dy), Offset(own.x - dx), own.number};
          second = std::fma(read_any<T>(cells, this->at(cells, other, i, j)),
                            read_any<T>(job.first, place(job.first, other.x, other.y)), second);
        }
        const int64_t x = centre_x + dx, y = centre_y + dy;
        if (!this->is_on_map(x, y)) continue;
        const T factor = read_any<T>(cells, this->at(cells, own, i, j));
        if (wants_first) first = std::fma(factor, read_any<T>(job.second, place(job.second, x, y)), first);
        if (sums.is_wanted()) sums.add(place(job.second_gradient, x, y), factor * feature);
      }
    }
    if (wants_first) write_any(job.first_gradient, place(job.first_gradient, own.x, own.y), first);
    if (gathers_second) write_any(job.second_gradient, place(job.second_gradient, own.x, own.y), second);
  }

  Sums sums;
};

}  // namespace foveal::cuda
