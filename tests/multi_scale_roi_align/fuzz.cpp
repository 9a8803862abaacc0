#include "family.h"

namespace foveal::fuzz {
namespace {

const Family pyramid("multi_scale_roi_align", [](Draw& draw) {
  const int64_t levels = draw.between(1, 3);
  Arguments arguments = region_arguments(draw, /*is_position_sensitive=*/false, levels);
  arguments["channels_last"] = draw.flags(levels);
  return arguments;
});

}  // namespace
}  // namespace foveal::fuzz
