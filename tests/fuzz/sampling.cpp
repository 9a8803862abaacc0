#include "family.h"

namespace foveal::fuzz {
namespace {

/// All but the points. Those have `sizes`, which start with the batch.
Arguments sampling_arguments(Draw& draw, Sizes& sizes) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(), mode = draw.between(0, 4);
  Sizes map{images, channels, draw.extent(), draw.extent()};
  sizes = {images, draw.between(1, 5), std::max<int64_t>(draw.count(), 1)};
  if (draw.flag()) {
    map.insert(map.begin() + 2, draw.between(1, 5));
    sizes.insert(sizes.begin() + 1, draw.between(1, 2));
  }
  Sizes samples = sizes;
  samples.insert(samples.begin() + 1, channels);
  const bool is_whole = draw.takes_pictures && draw.flag();
  const at::ScalarType type =
      is_whole ? (mode == 1 || mode == 3 ? draw.whole_type() : draw.one_of({at::kByte, at::kShort, at::kUInt16}))
               : draw.feature_type();
  const auto fills = size_t(draw.one_of<int64_t>({0, 1, channels}));
  return {{"input", is_whole ? draw.laid_out(at::randint(256, map), type) : draw.tensor(map, type)},
          {"grad", draw.tensor(samples, is_whole ? at::kFloat : type)},
          {"interpolation_mode", mode},
          {"padding_mode", draw.between(0, 4)},
          {"fill", std::vector<double>(fills, draw.one_of({7.5, -1e30, 300.0}))},
          {"output_mask", draw.flags(2)},
          {"channels_last", draw.flag()},
          {"contiguous", draw.flag()}};
}

void add_points(Draw& draw, Arguments& arguments, const char* name, const at::Tensor& points) {
  arguments[name] = points;
  arguments["directions"] = arguments["input"].toTensor().is_floating_point() ? draw.directions(points) : c10::IValue();
}

Arguments grid_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  if (sizes[0] > 1 && draw.one_in(3)) call["input"] = call["input"].toTensor().narrow(0, 1, 1);
  if (draw.one_in(17)) {
    sizes.back() = 0;
    call["grad"] = call["grad"].toTensor().narrow(-1, 0, 0);
  }
  sizes.push_back(std::ssize(sizes) - 1);
  const double reach = draw.one_of({0.8, 1.3, 6.0});
  add_points(draw, call, "grid", draw.tensor(sizes, draw.coordinate_type(), -reach, reach));
  call["align_corners"] = draw.flag();
  call["propagate_nan"] = draw.flag();
  return call;
}

const Family grid_sample("grid_sample", grid_call);

Arguments warp_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  const int64_t rank = std::ssize(sizes) - 1, rows = draw.between(rank, rank + 1);
  const Sizes shape = draw.flag() ? Sizes{sizes[0], rows, rank + 1} : Sizes{rows, rank + 1};
  const double spread = draw.one_of({0.02, 0.3, 3.0});
  const at::Tensor changes = draw.values(shape, -spread, spread);
  if (rows == 4) changes.select(-2, 3).zero_();
  const at::Tensor matrix = changes + at::eye(rows, rank + 1);
  add_points(draw, call, "matrix", draw.laid_out(matrix, draw.coordinate_type(), /*may_expand=*/rows != 4));
  call["size"] = Sizes(sizes.begin() + 1, sizes.end());
  const int64_t mode = call["interpolation_mode"].toInt();
  call["antialias"] = draw.one_in(4) && call["grad"].toTensor().numel() < 200 && rank == 2 && (mode == 0 || mode == 2);
  return call;
}

const Family warp("warp", warp_call);

Arguments flow_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  sizes.insert(sizes.begin() + 1, std::ssize(sizes) - 1);
  const double reach = draw.one_of({0.8, 4.0, 60.0});
  add_points(draw, call, "flow", draw.tensor(sizes, draw.coordinate_type(), -reach, reach));
  return call;
}

const Family flow_warp("flow_warp", flow_call);

Arguments resize_call(Draw& draw, int64_t fewest_channels) {
  Sizes map{draw.one_of<int64_t>({1, 2, 0}), std::max(draw.count(), fewest_channels), draw.extent(), draw.extent()};
  Sizes size{draw.extent(), draw.one_of<int64_t>({draw.extent(), map[3], 2 * map[3], 70})};
  if (draw.flag()) {
    map.insert(map.begin() + 2, draw.between(1, 5));
    size.insert(size.begin(), draw.between(1, 7));
  }
  Sizes resized = size;
  resized.insert(resized.begin(), map.begin(), map.begin() + 2);
  const std::string mode = draw.one_of({"bilinear", "bicubic", "nearest", "nearest-exact", "area", "label", "spline"});
  const bool is_whole = draw.takes_pictures && draw.flag(), copies = mode[0] == 'n' || mode == "label";
  const at::ScalarType type = !is_whole ? draw.feature_type()
                              : copies  ? draw.whole_type()
                                        : draw.one_of({at::kByte, at::kShort, at::kUInt16});
  const std::vector<double> scales(size.size(), draw.one_of({0.0, 0.3, 1.0, 2.5, 1e8}));
  return {{"input", is_whole ? draw.laid_out(at::randint(4, map), type) : draw.tensor(map, type)},
          {"grad", draw.tensor(resized, is_whole ? at::kFloat : type)},
          {"size", size},
          {"input_size", Sizes(map.begin() + 2, map.end())},
          {"threshold", 0.3},
          {"mode", mode},
          {"align_corners", mode[0] != 'n' && mode != "area" && draw.flag()},
          {"antialias", mode[0] == 'b' && draw.flag()},
          {"scales", (mode[0] == 'b' || mode[0] == 'n') && draw.one_in(3) ? c10::IValue(scales) : c10::IValue()},
          {"pixelwise", draw.flag()},
          {"channels_last", draw.flag()}};
}

const Family resize("resize", [](Draw& draw) { return resize_call(draw, 0); });
const Family resize_argmax("resize_argmax", [](Draw& draw) { return resize_call(draw, 1); });

Arguments splat_call(Draw& draw) {
  Sizes sizes{draw.one_of<int64_t>({1, 2, 0}), draw.count(), draw.extent(), draw.extent()};
  if (draw.flag()) sizes.insert(sizes.begin() + 2, draw.between(1, 3));
  const at::ScalarType type = draw.feature_type();
  Arguments call{{"input", draw.tensor(sizes, type)},
                 {"grad", draw.tensor(sizes, type)},
                 {"output_mask", draw.flags(2)},
                 {"channels_last", draw.flag()},
                 {"contiguous", draw.flag()}};
  sizes[1] = 1;
  call["weight"] = draw.tensor(sizes, draw.coordinate_type());
  sizes[1] = std::ssize(sizes) - 2;
  add_points(draw, call, "flow", draw.tensor(sizes, draw.coordinate_type(), -4, 4));
  return call;
}

const Family splat("splat", splat_call);

Arguments correlation_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(),
                radius = draw.one_of<int64_t>({1, 0, 2, 6}), radius_x = draw.one_of<int64_t>({radius, 0, 5});
  const int64_t rows = draw.between(1, 9), columns = draw.extent();
  const at::ScalarType type = draw.feature_type();
  Arguments call{{"input1", draw.tensor({images, channels, rows, columns}, type)},
                 {"input2", draw.tensor({images, channels, rows, columns}, type)},
                 {"grad", draw.tensor({images, 2 * radius + 1, 2 * radius_x + 1, rows, columns}, type)},
                 {"radius", radius},
                 {"radius_x", radius_x},
                 {"dilation", draw.one_of<int64_t>({1, 2, 1, 32768})},
                 {"coordinates", {}},
                 {"directions", {}},
                 {"output_mask", draw.flags(3)},
                 {"channels_last", draw.flags(2)}};
  if (draw.one_in(3)) return call;
  const at::Tensor coordinates =
      draw.tensor({images, 2, rows, columns}, draw.coordinate_type(), -2, draw.one_of({3.0, 30.0}));
  call["input2"] = draw.tensor({images, channels, draw.extent(), draw.extent()}, type);
  call["coordinates"] = coordinates;
  call["directions"] = draw.directions(coordinates);
  return call;
}

const Family correlation("correlation", correlation_call);

}  // namespace
}  // namespace foveal::fuzz
