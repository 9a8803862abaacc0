#include "engines/separable/splines.h"

#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {
namespace splines {

using at::Tensor;
using geometry::Padding;

/// Calls `visit(dimension)` for each filtered one, from the last.
template <typename Visit>
void for_each_axis(const Spline& spline, const Tensor& map, const Visit& visit) {
  for (int64_t dimension = map.dim() - 1; dimension >= 2; --dimension) {
    if ((spline.filtered_axes >> (map.dim() - 1 - dimension) & 1) != 0) visit(dimension);
  }
}

Tensor without_margin(const Spline& spline, Tensor padded) {
  for_each_axis(spline, padded, [&](int64_t axis) {
    padded = padded.narrow(axis, spline.margin, padded.size(axis) - 2 * spline.margin);
  });
  return padded;
}

/// How the filter continues the lines of a padded map. At a wide margin that matters little, and it follows SciPy.
Padding continuation(const Spline& spline) {
  if (spline.padding > Padding::kBorder || spline.margin < Spline::kWideMargin) return spline.padding;
  return spline.padding == Padding::kZeros ? Padding::kMirror : Padding::kReflection;
}

void filter(const Tensor& values, int64_t dimension, Padding padding) {
  launch(values.device(), PrefilterJob{volume_view_of(values), int(values.dim() - 1 - dimension), padding});
}

void fill_margin(const Spline& spline, const Tensor& padded, at::ArrayRef<double> fill) {
  const int64_t margin = spline.margin;
  for_each_axis(spline, padded, [&](int64_t axis) {
    const int64_t extent = padded.size(axis) - 2 * margin;
    for (const int64_t first : {int64_t{0}, margin + extent}) {
      const Tensor end = padded.narrow(axis, first, margin);
      if (spline.padding == Padding::kZeros && fill.size() <= 1) {
        end.fill_(fill.empty() ? 0 : fill[0]);
      } else if (spline.padding == Padding::kZeros) {
        for (int64_t channel = 0; channel < end.size(1); ++channel) end.select(1, channel).fill_(fill[channel]);
      } else {
        const int64_t step = spline.padding == Padding::kBorder ? margin : 1;
        for (int64_t i = 0; i < margin; i += step) {
          const int64_t source = margin + geometry::extended_index(first + i - margin, extent, spline.padding);
          end.narrow(axis, i, step).copy_(padded.narrow(axis, source, 1));
        }
      }
    }
  });
}

}  // namespace splines

View volume_view_of(const at::Tensor& map) {
  View view = view_of(map);
  if (view.rank == 5) return view;
  for (int64_t* numbers : {view.size, view.stride}) std::copy_backward(numbers + 2, numbers + 4, numbers + 5);
  view.rank = 5, view.size[2] = 1, view.stride[2] = 0;
  return view;
}

at::Tensor Spline::allocate_for(const at::Tensor& map) const {
  c10::SymDimVector sizes(map.sym_sizes());
  splines::for_each_axis(*this, map, [&](int64_t axis) { sizes[axis] += 2 * margin; });
  return allocate(sizes, map.options().dtype(compute_type(map)));
}

at::Tensor Spline::coefficients(const at::Tensor& map, at::ArrayRef<double> fill) const {
  at::Tensor padded = allocate_for(map);
  const at::Tensor inner = splines::without_margin(*this, padded);
  inner.copy_(map);
  // The coefficients of a periodic line repeat as its pixels do.
  const bool is_periodic = padding > geometry::Padding::kBorder;
  if (margin > 0 && !is_periodic) splines::fill_margin(*this, padded, fill);
  splines::for_each_axis(*this, map, [&](int64_t axis) {
    splines::filter(is_periodic ? inner : padded, axis, splines::continuation(*this));
  });
  if (margin > 0 && is_periodic) splines::fill_margin(*this, padded, fill);
  return padded;
}

void Spline::pull_back(const at::Tensor& for_coefficients, const at::Tensor& for_map) const {
  using geometry::Padding;
  TORCH_INTERNAL_ASSERT(padding <= Padding::kBorder || margin == 0);
  const Padding continuation = splines::continuation(*this);
  at::Tensor sums = for_coefficients;
  splines::for_each_axis(*this, for_map, [&](int64_t axis) {
    const int64_t extent = sums.size(axis);
    const auto ends = [&] { return sums.slice(axis, 0, extent, std::max<int64_t>(extent - 1, 1)); };
    if (continuation <= Padding::kBorder) {
      // The filter of an endless line is symmetric, and its border gathers all that spreads beyond an end.
      constexpr double kPole = 1.7320508075688772 - 2;
      at::Tensor wider = Spline{Padding::kZeros, 1, 1 << (sums.dim() - 1 - axis)}.coefficients(sums);
      sums = wider.narrow(axis, 1, extent);
      sums.select(axis, 0).add_(wider.select(axis, 0), 1 / (1 - kPole));
      sums.select(axis, -1).add_(wider.select(axis, -1), 1 / (1 - kPole));
    } else {
      // Only a mirror's filter is not symmetric, because its ends have no image.
      if (continuation == Padding::kMirror) ends().mul_(2);
      splines::filter(sums, axis, continuation);
      if (continuation == Padding::kMirror) ends().mul_(0.5);
    }
    const at::Tensor inner = sums.narrow(axis, margin, extent - 2 * margin);
    if (padding == Padding::kBorder) {
      inner.select(axis, 0).add_(sums.narrow(axis, 0, margin).sum(axis));
      inner.select(axis, -1).add_(sums.narrow(axis, extent - margin, margin).sum(axis));
    }
    sums = inner;
  });
  for_map.copy_(sums);
}

}  // namespace foveal
