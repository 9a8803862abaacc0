#include "family.h"

namespace foveal::fuzz {
namespace {

const Family roi_pool("roi_pool",
                      [](Draw& draw) { return region_arguments(draw, /*is_position_sensitive=*/false, 1); });

}  // namespace
}  // namespace foveal::fuzz
