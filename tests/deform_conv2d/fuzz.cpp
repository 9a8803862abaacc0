#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments convolution_call(Draw& draw) {
  Arguments call = convolution_arguments(draw, 2);
  for (const auto& [list, name] : {std::pair{"stride", "stride"}, {"padding", "pad"}, {"dilation", "dilation"}}) {
    call[std::string(name) + "_h"] = call[list].toIntVector()[0];
    call[std::string(name) + "_w"] = call[list].toIntVector()[1];
  }
  return call;
}

const Family deform_conv2d("deform_conv2d", convolution_call);

}  // namespace
}  // namespace foveal::fuzz
