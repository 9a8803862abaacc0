#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments warp_call(Draw& draw) {
  Sizes sizes;
  Arguments call = sampling_arguments(draw, sizes);
  const int64_t rank = std::ssize(sizes) - 1, rows = draw.between(rank, rank + 1);
  const Sizes shape = draw.flag() ? Sizes{sizes[0], rows, rank + 1} : Sizes{rows, rank + 1};
  const double spread = draw.one_of({0.02, 0.3, 3.0});
  const at::Tensor changes = draw.values(shape, -spread, spread);
  if (rows == 4 && !draw.one_in(8)) changes.select(-2, 3).zero_();
  const at::Tensor matrix = changes + at::eye(rows, rank + 1);
  add_points(draw, call, "matrix", draw.laid_out(matrix, draw.coordinate_type()));
  call["size"] = Sizes(sizes.begin() + 1, sizes.end());
  call["antialias"] = draw.one_in(4) && call["grad"].toTensor().numel() < 200 && rank == 2;
  return call;
}

const Family warp("warp", warp_call);

}  // namespace
}  // namespace foveal::fuzz
