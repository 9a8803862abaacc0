#include "family.h"

namespace foveal::fuzz {
namespace {

const Family position_sensitive("ps_roi",
                                [](Draw& draw) { return region_arguments(draw, /*is_position_sensitive=*/true, 1); });

}  // namespace
}  // namespace foveal::fuzz
