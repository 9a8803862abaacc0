#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments region_arguments(Draw& draw, bool is_position_sensitive, int64_t levels) {
  const int64_t rows = draw.between(1, 3), columns = draw.one_of<int64_t>({1, 2, 3, is_position_sensitive ? 1 : 17});
  const int64_t images = draw.between(1, 2), boxes = draw.count(), outputs = draw.count();
  const int64_t channels = outputs * (is_position_sensitive ? rows * columns : 1);
  const at::ScalarType type = draw.takes_pictures && draw.one_in(5) ? at::kByte : draw.feature_type();

  std::vector<at::Tensor> features;
  std::vector<double> scales;
  Sizes heights, widths;
  for (int64_t level = 0; level < levels; ++level) {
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
  return {{"input", features[0]},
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
          {"channels_last", draw.flag()},
          {"contiguous", draw.flag()}};
}

void append_columns(Draw& draw, Arguments& arguments, int64_t count, double largest) {
  const at::Tensor upright = arguments["rois"].toTensor();
  const at::Tensor added = draw.values({upright.size(0), count}, -largest / 4, largest);
  const at::Tensor rois = draw.laid_out(at::cat({upright, added}, 1), upright.scalar_type());
  arguments["rois"] = rois;
  arguments["directions"] = draw.directions(rois);
}

const Family roi_align("roi_align",
                       [](Draw& draw) { return region_arguments(draw, /*is_position_sensitive=*/false, 1); });

const Family roi_align_3d("roi_align_3d", [](Draw& draw) {
  Arguments arguments = region_arguments(draw, /*is_position_sensitive=*/false, 1);
  const int64_t depth = draw.between(1, 4), slices = draw.between(1, 3);
  for (const auto& [name, size] : {std::pair("input", depth), std::pair("grad", slices)}) {
    Sizes sizes = arguments[name].toTensor().sizes().vec();
    sizes.insert(sizes.begin() + 2, size);
    arguments[name] = draw.tensor(sizes, arguments[name].toTensor().scalar_type());
  }
  arguments.insert({{"depth", depth}, {"pooled_depth", slices}});
  append_columns(draw, arguments, 2, 6);
  return arguments;
});

const Family roi_align_rotated("roi_align_rotated", [](Draw& draw) {
  Arguments arguments = region_arguments(draw, /*is_position_sensitive=*/false, 1);
  append_columns(draw, arguments, 1, 360);
  return arguments;
});

const Family roi_pool("roi_pool",
                      [](Draw& draw) { return region_arguments(draw, /*is_position_sensitive=*/false, 1); });

const Family position_sensitive("ps_roi",
                                [](Draw& draw) { return region_arguments(draw, /*is_position_sensitive=*/true, 1); });

const Family pyramid("multi_scale_roi_align", [](Draw& draw) {
  const int64_t levels = draw.between(1, 3);
  Arguments arguments = region_arguments(draw, /*is_position_sensitive=*/false, levels);
  arguments["channels_last"] = draw.flags(levels);
  return arguments;
});

const Family paste_masks("paste_masks", [](Draw& draw) -> Arguments {
  const int64_t count = draw.between(0, 5), height = draw.extent(), width = draw.extent();
  const at::ScalarType type = draw.feature_type();
  const at::Tensor boxes = draw.tensor({count, 4}, draw.coordinate_type(), -5, double(std::max(height, width) + 5));
  return {{"masks", draw.tensor({count, draw.extent(), draw.extent()}, type)},
          {"boxes", boxes},
          {"grad", draw.tensor({count, height, width}, type)},
          {"height", height},
          {"width", width},
          {"threshold", draw.flag() ? c10::IValue(0.5) : c10::IValue()},
          {"output_mask", draw.flags(2)},
          {"directions", draw.directions(boxes)}};
});

}  // namespace
}  // namespace foveal::fuzz
