#include "family.h"

namespace foveal::fuzz {
namespace {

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

}  // namespace
}  // namespace foveal::fuzz
