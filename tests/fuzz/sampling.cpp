#include "family.h"

namespace foveal::fuzz {

Arguments sampling_arguments(Draw& draw, Sizes& sizes) {
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), channels = draw.count(), mode = draw.between(0, 2);
  Sizes map{images, channels, draw.extent(), draw.extent()};
  sizes = {images, draw.between(1, 5), std::max<int64_t>(draw.count(), 1)};
  if (draw.flag()) {
    map.insert(map.begin() + 2, draw.between(1, 5));
    sizes.insert(sizes.begin() + 1, draw.between(1, 2));
  }
  Sizes samples = sizes;
  samples.insert(samples.begin() + 1, channels);
  const bool is_whole = draw.takes_pictures && draw.flag();
  const at::ScalarType type = is_whole
                                  ? (mode == 1 ? draw.whole_type() : draw.one_of({at::kByte, at::kShort, at::kUInt16}))
                                  : draw.feature_type();
  const auto fills = size_t(draw.one_of<int64_t>({0, 1, channels}));
  return {{"input", is_whole ? draw.laid_out(at::randint(256, map), type) : draw.tensor(map, type)},
          {"grad", draw.tensor(samples, is_whole ? at::kFloat : type)},
          {"interpolation_mode", mode},
          {"padding_mode", draw.between(0, 3)},
          {"fill", std::vector<double>(fills, draw.one_of({7.5, -1e30, 300.0}))},
          {"output_mask", draw.flags(2)},
          {"channels_last", draw.flag()},
          {"contiguous", draw.flag()}};
}

void add_points(Draw& draw, Arguments& arguments, const char* name, const at::Tensor& points) {
  arguments[name] = points;
  arguments["directions"] = arguments["input"].toTensor().is_floating_point() ? draw.directions(points) : c10::IValue();
}

}  // namespace foveal::fuzz
