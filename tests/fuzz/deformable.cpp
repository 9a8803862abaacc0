#include "family.h"

namespace foveal::fuzz {
namespace {

/// A number for each axis of a convolution.
struct Window {
  Sizes extent, size, stride, padding, dilation, positions;
};

Window draw_window(Draw& draw, int64_t rank) {
  Window window;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = draw.between(1, 5 - rank), stride = draw.between(1, 2), padding = draw.between(0, 4 - rank);
    const int64_t dilation = draw.between(1, 2), reach = dilation * (size - 1) + 1;
    window.extent.push_back(std::max(draw.between(1, rank == 2 ? 12 : 5), reach - 2 * padding));
    window.size.push_back(size);
    window.stride.push_back(stride);
    window.padding.push_back(padding);
    window.dilation.push_back(dilation);
    window.positions.push_back((window.extent.back() + 2 * padding - reach) / stride + 1);
  }
  return window;
}

Arguments convolution_arguments(Draw& draw, int64_t rank) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), groups = draw.between(1, 2), offsets = draw.between(1, 2);
  const int64_t channels = std::max(groups, offsets) * draw.count(), filters = groups * draw.count();
  Window window = draw_window(draw, rank);
  const bool is_same = draw.one_in(4);
  if (is_same) window.stride.assign(rank, 1), window.positions = window.extent;
  const auto shape = [](int64_t first, int64_t second, Sizes rest) {
    rest.insert(rest.begin(), {first, second});
    return rest;
  };
  const auto planes = [&](int64_t count) { return shape(images, count, window.positions); };
  const int64_t steps = offsets * c10::multiply_integers(window.size);
  const at::ScalarType type = draw.feature_type();
  const at::Tensor offset = draw.tensor(planes(rank * steps), draw.coordinate_type(), -3, 3);
  return {{"input", draw.tensor(shape(images, channels, window.extent), type)},
          {"weight", draw.tensor(shape(filters, channels / groups, window.size), type)},
          {"offset", offset},
          {"mask", draw.tensor(planes(steps), draw.coordinate_type())},
          {"bias", draw.flag() ? c10::IValue(draw.tensor({filters}, type)) : c10::IValue()},
          {"grad", draw.tensor(planes(filters), type)},
          {"directions", draw.directions(offset)},
          {"stride", window.stride},
          {"padding", window.padding},
          {"dilation", window.dilation},
          {"same_padding", is_same},
          {"groups", groups},
          {"offset_groups", offsets},
          {"use_mask", draw.flag()},
          {"output_mask", draw.flags(5)},
          {"channels_last", draw.flag()},
          {"contiguous", draw.flag()}};
}

Arguments convolution_call(Draw& draw) {
  Arguments call = convolution_arguments(draw, 2);
  for (const auto& [list, name] : {std::pair{"stride", "stride"}, {"padding", "pad"}, {"dilation", "dilation"}}) {
    call[std::string(name) + "_h"] = call[list].toIntVector()[0];
    call[std::string(name) + "_w"] = call[list].toIntVector()[1];
  }
  return call;
}

const Family deform_conv2d("deform_conv2d", convolution_call);

const Family deform_conv3d("deform_conv3d", [](Draw& draw) { return convolution_arguments(draw, 3); });

Arguments attention_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), queries = draw.count(), heads = draw.between(1, 3);
  const int64_t depth = draw.count(), levels = draw.between(1, 3), points = draw.one_of<int64_t>({1, 2, 4, 0});
  Sizes shapes, starts;
  int64_t pixels = 0;
  for (int64_t level = 0; level < levels; ++level) {
    shapes.insert(shapes.end(), {draw.between(1, 9), draw.between(1, 9)});
    starts.push_back(std::exchange(pixels, pixels + shapes[2 * level] * shapes[2 * level + 1]));
  }
  const at::ScalarType type = draw.feature_type();
  Sizes counts(levels, points), samples{images, queries, heads, levels, points};
  counts.back() = draw.between(0, 3);
  const bool is_uneven = draw.flag();
  if (is_uneven) samples = {images, queries, heads, c10::sum_integers(counts)};
  const at::Tensor weights = draw.tensor(samples, draw.coordinate_type());
  samples.push_back(2);
  const at::Tensor locations = draw.tensor(samples, draw.coordinate_type(), -0.2, 1.2);
  return {{"value", draw.tensor({images, pixels, heads, depth}, type)},
          {"spatial_shapes", at::tensor(shapes).view({levels, 2})},
          {"level_start_index", at::tensor(starts)},
          {"sampling_locations", locations},
          {"attention_weights", weights},
          {"propagate_nan", draw.flag()},
          {"points_per_level", is_uneven ? c10::IValue(counts) : c10::IValue()},
          {"discrete", draw.flag()},
          {"grad", draw.tensor({images, queries, heads * depth}, type)},
          {"directions", draw.directions(locations)},
          {"output_mask", draw.flags(3)}};
}

const Family deform_attn("deform_attn", attention_call);

Arguments aggregation_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), groups = draw.between(1, 3), channels = groups * draw.count();
  const Window window = draw_window(draw, 2);
  const int64_t rows = window.positions[0], columns = window.positions[1], steps = window.size[0] * window.size[1];
  const at::ScalarType type = draw.feature_type();
  const at::Tensor offset = draw.tensor({images, rows, columns, groups, steps, 2}, draw.coordinate_type(), -3, 3);
  return {{"input", draw.tensor({images, window.extent[0], window.extent[1], channels}, type)},
          {"offset", offset},
          {"mask", draw.tensor({images, rows, columns, groups, steps}, draw.coordinate_type())},
          {"grad", draw.tensor({images, rows, columns, channels}, type)},
          {"directions", draw.directions(offset)},
          {"kernel_size", window.size},
          {"stride", window.stride},
          {"padding", window.padding},
          {"dilation", window.dilation},
          {"propagate_nan", draw.flag()},
          {"offset_scale", draw.one_of({1.0, 2.5, 0.0})},
          {"output_mask", draw.flags(3)}};
}

const Family deform_aggregate("deform_aggregate", aggregation_call);

}  // namespace
}  // namespace foveal::fuzz
