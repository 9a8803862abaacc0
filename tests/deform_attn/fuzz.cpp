#include "family.h"

namespace foveal::fuzz {
namespace {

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
          {"points_per_level", is_uneven ? c10::IValue(counts) : c10::IValue()},
          {"discrete", draw.flag()},
          {"grad", draw.tensor({images, queries, heads * depth}, type)},
          {"directions", draw.directions(locations)},
          {"output_mask", draw.flags(3)}};
}

const Family deform_attn("deform_attn", attention_call);

}  // namespace
}  // namespace foveal::fuzz
