#include "family.h"

namespace foveal::fuzz {
namespace {

const Family roi_align_rotated("roi_align_rotated", [](Draw& draw) {
  Arguments arguments = region_arguments(draw, /*is_position_sensitive=*/false, 1);
  append_columns(draw, arguments, 1, 360);
  return arguments;
});

}  // namespace
}  // namespace foveal::fuzz
