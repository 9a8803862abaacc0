#include "family.h"

namespace foveal::fuzz {
namespace {

const Family connected_components("connected_components", [](Draw& draw) -> Arguments {
  Sizes sizes{draw.between(0, 2), draw.extent(), draw.count()};
  if (draw.flag()) sizes.insert(sizes.begin() + 1, draw.between(1, 4));
  return {{"masks", draw.tensor(sizes, draw.flag() ? draw.whole_type() : draw.feature_type(), 0, 2)},
          {"diagonal", draw.flag()}};
});

}  // namespace
}  // namespace foveal::fuzz
