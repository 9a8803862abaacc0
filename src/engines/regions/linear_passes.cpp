#include "engines/regions/linear_passes.h"

#include <ATen/ops/empty_like.h>

#include "engines/regions/bin_tiles.h"
#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

void check_options(const LinearRegions& call, size_t maps, const char* features_name, const at::Tensor& features) {
  call.checks.that(maps == call.scales.size(), "scales must hold one number for each of the ", maps,
                   " levels, but holds ", call.scales.size());
  for (const double scale : call.scales) check_spatial_scale(call.checks, scale);
  call.regions.check(call.checks, features_name, features);
}

void check_maps(const LinearRegions& call, at::TensorList maps) {
  call.checks.that(!maps.empty(), call.maps_name, " must hold at least one level, but holds 0");
  for (const at::Tensor& map : maps) {
    check_feature_map(call.checks, call.maps_name, map, call.regions.rank());
    c10::SymDimVector sizes(map.sym_sizes());
    std::copy_n(maps[0].sym_sizes().begin(), 2, sizes.begin());
    call.checks.shape("each level", map, sizes);
    call.checks.same_device("each level", map, "the first", maps[0]);
    call.checks.that(compute_type(map) == compute_type(maps[0]), "all levels must be float64 or none, but they mix ",
                     maps[0].scalar_type(), " and ", map.scalar_type());
    call.checks.that(map.is_floating_point() ? maps[0].is_floating_point() : map.dtype() == maps[0].dtype(),
                     "all levels must be floating or of one integer type, but they mix ", maps[0].scalar_type(),
                     " and ", map.scalar_type());
  }
  check_options(call, maps.size(), call.maps_name, maps[0]);
}

c10::SymDimVector sample_sizes(const LinearRegions& call, const c10::SymInt& channels) {
  if (!call.binning.is_position_sensitive) return call.regions.result_sizes(channels);
  // One factor at a time, because their product may overflow.
  const c10::SymInt &rows = call.regions.pooled_height, &columns = call.regions.pooled_width;
  call.checks.that((channels % rows).sym_eq(0).sym_and((channels / rows % columns).sym_eq(0)),
                   "the input's channels must be a multiple of the ", rows, " x ", columns, " bins, but are ",
                   channels);
  return call.regions.result_sizes(channels / rows / columns);
}

/// (N, C, D, H, W) as (N, C, D * H, W). That is a view of every tensor that foveal allocates, and of most others.
at::Tensor stacked(const at::Tensor& volumes) {
  return volumes.dim() == 5 ? volumes.flatten(2, 3) : volumes;
}

/// As above, for inputs. It sets `stacking` to the row mapping, and does not materialise expanded axes.
at::Tensor stacked(at::Tensor volumes, geometry::Stacking& stacking) {
  if (volumes.dim() != 5) return volumes;
  const at::DimVector sizes(volumes.sizes());
  for (int64_t axis = 0; axis < 5; ++axis) {
    if (volumes.stride(axis) == 0 && sizes[axis] > 1) volumes = volumes.narrow(axis, 0, 1);
  }
  stacking = {int32_t(sizes[2]), int32_t(sizes[3]), volumes.size(2) > 1 ? int32_t(volumes.size(3)) : 0,
              volumes.size(3) > 1 ? 1 : 0};
  return stacked(volumes).expand({sizes[0], sizes[1], -1, sizes[4]});
}

void run_tile(const LinearRegions& call, Pass pass, const at::Tensor& rois, at::TensorList maps,
              const at::Tensor& samples, const at::Tensor& rois_gradient, const BinTile& tile) {
  const at::Tensor directions = packed(call.regions.directions, rois.scalar_type()), bins = stacked(samples);
  RotatedRegionJob job{{pass,
                        call.binning,
                        {},
                        view_of(rois),
                        view_of(directions),
                        tile.of(view_of(bins)),
                        view_of(rois_gradient),
                        samples.dim() == 5 ? samples.size(2) : 1,
                        tile}};
  c10::SmallVector<at::Tensor, 4> sheets;
  for (size_t level = 0; level < maps.size(); ++level) {
    geometry::Stacking stacking;
    sheets.push_back(stacked(maps[level], stacking));
    job.levels.push_back({view_of(sheets.back()), call.scales[level], stacking});
  }
  call.regions.is_rotated ? launch(rois.device(), job) : launch<LinearRegionJob>(rois.device(), job);
}

void run(const LinearRegions& call, Pass pass, const at::Tensor& rois, at::TensorList maps, const at::Tensor& samples,
         const at::Tensor& rois_gradient = {}) {
  const at::Tensor bins = stacked(samples);
  if (call.binning.is_position_sensitive) {  // untiled: a channel per bin already outweighs the tables
    const BinTile whole{{0, 0}, {bins.size(3), bins.size(2)}, {bins.size(3), bins.size(2)}};
    return run_tile(call, pass, rois, maps, samples, rois_gradient, whole);
  }
  const at::TensorList gradients = pass == Pass::kScatter ? maps : at::TensorList(rois_gradient);
  std::vector<at::Tensor> sums;  // accumulates the tiles' gradients in the compute type, to round only once
  for_each_tile(bins, [&](const BinTile& tile) {
    if (pass == Pass::kGather || tile.is_whole()) return run_tile(call, pass, rois, maps, samples, rois_gradient, tile);
    const auto terms = c10::fmap(gradients, [&](const at::Tensor& own) { return at::empty_like(own, rois.dtype()); });
    pass == Pass::kScatter ? run_tile(call, pass, rois, terms, samples, {}, tile)
                           : run_tile(call, pass, rois, maps, samples, terms[0], tile);
    for (size_t i = 0; i < sums.size(); ++i) sums[i].add_(terms[i]);
    if (sums.empty()) sums = terms;
  });
  for (size_t i = 0; i < sums.size(); ++i) gradients[i].copy_(sums[i]);
}

}  // namespace

at::Tensor LinearRegions::gather(at::TensorList maps, bool contiguous) const {
  check_maps(*this, maps);
  const c10::SymDimVector sizes = sample_sizes(*this, maps[0].sym_size(1));
  const at::Tensor rois = regions.packed_rois(checks, maps[0], maps[0].sym_size(0));
  at::Tensor output = allocate(sizes, maps[0].options(), keeps_channels_last(maps[0], contiguous));
  if (needs_values(output)) run(*this, Pass::kGather, rois, maps, output);
  return output;
}

std::vector<at::Tensor> LinearRegions::scatter(const at::Tensor& grad, c10::ArrayRef<MapGradient> maps) const {
  for (const MapGradient& map : maps) check_map_sizes(checks, map.sizes);
  check_options(*this, maps.size(), "grad", grad);
  check_grad(checks, grad, sample_sizes(*this, maps[0].sizes[1]));
  const at::Tensor rois = regions.packed_rois(checks, grad, maps[0].sizes[0]);
  std::vector<at::Tensor> gradients;
  for (MapGradient map : maps) {
    if (!map.is_wanted) map.sizes[0] = 0;
    gradients.push_back(allocate_map_gradient(map.sizes, grad, map.channels_last));
  }
  if (std::ranges::any_of(gradients, needs_values)) run(*this, Pass::kScatter, rois, gradients, grad);
  return gradients;
}

at::Tensor LinearRegions::contract(const at::Tensor& grad, at::TensorList maps) const {
  check_maps(*this, maps);
  check_grad(checks, grad, sample_sizes(*this, maps[0].sym_size(1)));
  checks.same_device_and_dtype("grad", grad, maps_name, maps[0]);
  const at::Tensor rois = regions.packed_rois(checks, grad, maps[0].sym_size(0));
  const at::Tensor gradient = allocate(rois.sym_sizes(), grad.options().dtype(compute_type(grad)));
  if (needs_values(gradient)) run(*this, Pass::kContract, rois, maps, grad, gradient);
  return cast_gradient_to(regions.rois, gradient);
}

}  // namespace foveal
