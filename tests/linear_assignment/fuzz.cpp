#include "family.h"

namespace foveal::fuzz {
namespace {

const Family linear_assignment("linear_assignment", [](Draw& draw) -> Arguments {
  const int64_t problems = draw.between(0, 3), columns = draw.count();
  return {
      {"cost", draw.tensor({problems, draw.count(), columns}, draw.feature_type())},
      {"counts", draw.flag() ? c10::IValue(draw.tensor({problems}, at::kLong, 0, double(columns))) : c10::IValue()}};
});

}  // namespace
}  // namespace foveal::fuzz
