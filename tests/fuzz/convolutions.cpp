#include "family.h"

namespace foveal::fuzz {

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

}  // namespace foveal::fuzz
