#include "family.h"

namespace foveal::fuzz {
namespace {

const Family deform_conv3d("deform_conv3d", [](Draw& draw) { return convolution_arguments(draw, 3); });

}  // namespace
}  // namespace foveal::fuzz
