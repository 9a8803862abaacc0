// Valid calls. A family's arguments go by their names in the schemas, so one set serves all its operators.
#pragma once

#include <map>
#include <string>

#include "draw.h"

namespace foveal::fuzz {

struct Call {
  std::string name;
  std::map<std::string, c10::IValue> arguments;
};

inline Call region_call(Draw& draw) {
  const std::string name = draw.one_of<const char*>(
      {"roi_align", "roi_align_backward", "roi_align_backward_rois", "roi_pool", "roi_pool_values", "roi_pool_at",
       "roi_pool_backward", "ps_roi_align", "ps_roi_align_backward", "ps_roi_align_backward_rois", "ps_roi_pool",
       "ps_roi_pool_backward", "multi_scale_roi_align", "multi_scale_roi_align_backward",
       "multi_scale_roi_align_backward_rois"});
  const bool is_position_sensitive = name.starts_with("ps_");
  const int64_t rows = draw.between(1, 3), columns = draw.one_of<int64_t>({1, 2, 3, is_position_sensitive ? 1 : 17});
  const int64_t images = draw.between(1, 2), boxes = draw.count(), outputs = draw.count();
  const int64_t channels = outputs * (is_position_sensitive ? rows * columns : 1);
  const at::ScalarType type = draw.feature_type();

  std::vector<at::Tensor> features;
  std::vector<double> scales;
  Sizes heights, widths;
  for (int64_t levels = name.starts_with("multi") ? draw.between(1, 3) : 1; levels > 0; --levels) {
    heights.push_back(draw.extent());
    widths.push_back(draw.extent());
    scales.push_back(scales.empty() ? 1 : scales.back() / 2);
    features.push_back(draw.tensor({images, channels, heights.back(), widths.back()}, type));
  }
  const at::Tensor indices = at::arange(boxes, at::kDouble).remainder(images).unsqueeze(1);
  const at::Tensor corners = draw.values({boxes, 4}, -3, double(std::max(heights[0], widths[0]) + 3));
  const at::Tensor rois = draw.laid_out(at::cat({indices, corners}, 1), draw.coordinate_type());
  const Sizes samples{boxes, outputs, rows, columns};
  const at::Tensor argmax = at::arange(c10::multiply_integers(samples)).remainder(heights[0] * widths[0] + 1) - 1;
  return {name,
          {{"input", features[0]},
           {"features", features},
           {"rois", rois},
           {"grad", draw.tensor(samples, type)},
           {"argmax", draw.laid_out(argmax.view(samples), draw.one_of({at::kInt, at::kLong}))},
           {"directions", draw.directions(rois)},
           {"spatial_scale", 1.0},
           {"scales", scales},
           {"pooled_height", rows},
           {"pooled_width", columns},
           {"sampling_ratio", draw.one_of<int64_t>({2, -1, 1, 5})},
           {"aligned", draw.flag()},
           {"canonical_scale", 8},
           {"canonical_level", 1},
           {"batch_size", images},
           {"channels", channels},
           {"height", heights[0]},
           {"width", widths[0]},
           {"heights", heights},
           {"widths", widths},
           {"output_mask", draw.flags(scales.size())},
           {"channels_last", name.starts_with("multi") ? c10::IValue(draw.flags(scales.size())) : draw.flag()}}};
}

inline Call suppression_call(Draw& draw) {
  const int64_t count = draw.count() * draw.one_of<int64_t>({1, 20});
  const at::Tensor corners = draw.values({count, 2}, -5, draw.one_of({5.0, 500.0}));
  const at::Tensor boxes = at::cat({corners, corners + draw.values({count, 2}, -1, 30)}, 1);
  return {draw.one_of<const char*>({"nms", "batched_nms"}),
          {{"dets", draw.laid_out(boxes, draw.coordinate_type())},
           {"scores", draw.tensor({count}, draw.coordinate_type())},
           {"idxs", draw.tensor({count}, draw.coordinate_type(), 0, double(draw.count()))},
           {"iou_threshold", double(draw.between(-2, 22)) / 20},
           {"max_output", draw.flag() ? c10::IValue(draw.count()) : c10::IValue()}}};
}

inline Call grid_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(), rank = draw.between(2, 3);
  Sizes map{images, channels, draw.extent(), draw.extent()}, points{draw.between(1, 5), draw.count()};
  if (rank == 3) map.insert(map.begin() + 2, draw.between(1, 5));
  if (rank == 3) points.insert(points.begin(), draw.between(1, 2));
  Sizes samples{images, channels}, grid_sizes{images};
  for (Sizes* sizes : {&samples, &grid_sizes}) sizes->insert(sizes->end(), points.begin(), points.end());
  grid_sizes.push_back(rank);
  const at::ScalarType type = draw.feature_type();
  const double reach = draw.one_of({0.8, 1.3, 6.0});
  const at::Tensor grid = draw.tensor(grid_sizes, draw.coordinate_type(), -reach, reach);
  return {draw.one_of<const char*>({"grid_sample", "grid_sample_backward"}),
          {{"input", draw.tensor(map, type)},
           {"grid", grid},
           {"grad", draw.tensor(samples, type)},
           {"directions", draw.directions(grid)},
           {"interpolation_mode", draw.between(0, 2)},
           {"padding_mode", draw.between(0, 2)},
           {"align_corners", draw.flag()},
           {"output_mask", draw.flags(2)},
           {"channels_last", draw.flag()}}};
}

inline Call convolution_call(Draw& draw) {
  Call call{draw.one_of<const char*>({"deform_conv2d", "deform_conv2d_backward"}), {}};
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), groups = draw.between(1, 2), offsets = draw.between(1, 2);
  const int64_t channels = std::max(groups, offsets) * draw.count(), filters = groups * draw.count();
  Sizes input{images, channels}, weight{filters, channels / groups}, positions;
  for (const std::string axis : {"_h", "_w"}) {
    const int64_t window = draw.between(1, 3), stride = draw.between(1, 2), padding = draw.between(0, 2);
    const int64_t dilation = draw.between(1, 2), reach = dilation * (window - 1) + 1;
    input.push_back(std::max(draw.between(1, 12), reach - 2 * padding));
    weight.push_back(window);
    positions.push_back((input.back() + 2 * padding - reach) / stride + 1);
    call.arguments.insert({{"stride" + axis, stride}, {"pad" + axis, padding}, {"dilation" + axis, dilation}});
  }
  const auto planes = [&](int64_t count) { return Sizes{images, count, positions[0], positions[1]}; };
  const int64_t steps = offsets * weight[2] * weight[3];
  const at::ScalarType type = draw.feature_type();
  const at::Tensor offset = draw.tensor(planes(2 * steps), draw.coordinate_type(), -3, 3);
  call.arguments.insert({{"input", draw.tensor(input, type)},
                         {"weight", draw.tensor(weight, type)},
                         {"offset", offset},
                         {"mask", draw.tensor(planes(steps), draw.coordinate_type())},
                         {"bias", draw.flag() ? c10::IValue(draw.tensor({filters}, type)) : c10::IValue()},
                         {"grad", draw.tensor(planes(filters), type)},
                         {"directions", draw.directions(offset)},
                         {"groups", groups},
                         {"offset_groups", offsets},
                         {"use_mask", draw.flag()},
                         {"output_mask", draw.flags(5)},
                         {"channels_last", draw.flag()}});
  return call;
}

inline Call attention_call(Draw& draw) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), queries = draw.count(), heads = draw.between(1, 3);
  const int64_t depth = draw.count(), levels = draw.between(1, 3), points = draw.one_of<int64_t>({1, 2, 4, 0});
  Sizes shapes, starts;
  int64_t pixels = 0;
  for (int64_t level = 0; level < levels; ++level) {
    shapes.insert(shapes.end(), {draw.between(1, 9), draw.between(1, 9)});
    starts.push_back(std::exchange(pixels, pixels + shapes[2 * level] * shapes[2 * level + 1]));
  }
  const at::ScalarType type = draw.feature_type();
  const at::Tensor locations =
      draw.tensor({images, queries, heads, levels, points, 2}, draw.coordinate_type(), -0.2, 1.2);
  return {draw.one_of<const char*>({"deform_attn", "deform_attn_backward"}),
          {{"value", draw.tensor({images, pixels, heads, depth}, type)},
           {"spatial_shapes", at::tensor(shapes).view({levels, 2})},
           {"level_start_index", at::tensor(starts)},
           {"sampling_locations", locations},
           {"attention_weights", draw.tensor({images, queries, heads, levels, points}, draw.coordinate_type())},
           {"grad", draw.tensor({images, queries, heads * depth}, type)},
           {"directions", draw.directions(locations)},
           {"output_mask", draw.flags(3)}}};
}

inline Call any_call(Draw& draw) {
  return draw.one_of({region_call, region_call, suppression_call, grid_call, convolution_call, attention_call})(draw);
}

}  // namespace foveal::fuzz
