#include "family.h"

namespace foveal::fuzz {
namespace {

const Family soft_nms("soft_nms", [](Draw& draw) {
  Arguments arguments = suppression_arguments(draw);
  if (draw.flag()) arguments["idxs"] = {};
  arguments.insert({{"sigma", draw.one_of({0.5, 1e-3})},
                    {"min_score", draw.one_of({1e-3, 0.5, -0.5})},
                    {"method", draw.one_of({"linear", "gaussian"})}});
  return arguments;
});

}  // namespace
}  // namespace foveal::fuzz
