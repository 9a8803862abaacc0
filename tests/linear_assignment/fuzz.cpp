#include "family.h"

namespace foveal::fuzz {
namespace {

const Family linear_assignment("linear_assignment", [](Draw& draw) -> Arguments {
  const int64_t problems = draw.between(0, 3), columns = draw.count();
  return {
      {"cost",
       draw.tensor({problems, draw.count(), columns}, draw.one_in(4) ? draw.whole_type() : draw.feature_type())},
      {"cost_limit", draw.flag() ? c10::IValue(draw.one_of({-1e300, -0.5, 0.0, 0.3, 1e38, 1e300})) : c10::IValue()},
      {"counts", draw.flag() ? c10::IValue(draw.tensor({problems}, at::kLong, 0, double(columns))) : c10::IValue()}};
});

}  // namespace
}  // namespace foveal::fuzz
