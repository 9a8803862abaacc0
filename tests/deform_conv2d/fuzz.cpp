#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments convolution_call(Draw& draw) {
  Arguments call;
  const int64_t images = draw.one_of<int64_t>({1, 2, 0}), groups = draw.between(1, 2), offsets = draw.between(1, 2);
  const int64_t channels = std::max(groups, offsets) * draw.count(), filters = groups * draw.count();
  Sizes input{images, channels}, weight{filters, channels / groups}, positions;
  for (const std::string axis : {"_h", "_w"}) {
    const int64_t window = draw.between(1, 3), stride = draw.between(1, 2), padding = draw.between(0, 2);
    const int64_t dilation = draw.between(1, 2), reach = dilation * (window - 1) + 1;
    input.push_back(std::max(draw.between(1, 12), reach - 2 * padding));
    weight.push_back(window);
    positions.push_back((input.back() + 2 * padding - reach) / stride + 1);
    call.insert({{"stride" + axis, stride}, {"pad" + axis, padding}, {"dilation" + axis, dilation}});
  }
  const auto planes = [&](int64_t count) { return Sizes{images, count, positions[0], positions[1]}; };
  const int64_t steps = offsets * weight[2] * weight[3];
  const at::ScalarType type = draw.feature_type();
  const at::Tensor offset = draw.tensor(planes(2 * steps), draw.coordinate_type(), -3, 3);
  call.insert({{"input", draw.tensor(input, type)},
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
               {"channels_last", draw.flag()},
               {"contiguous", draw.flag()}});
  return call;
}

const Family deform_conv2d("deform_conv2d", convolution_call);

}  // namespace
}  // namespace foveal::fuzz
