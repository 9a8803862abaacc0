#include "layer/window.h"

namespace foveal {

c10::SymInt WindowOptions::checked_positions(const Checks& checks, const c10::SymInt& extent,
                                             const c10::SymInt& size) const {
  checks.at_least("stride", stride, 1);
  checks.at_least("padding", padding, 0);
  checks.at_least("dilation", dilation, 1);
  for (const c10::SymInt& value : {stride, padding, dilation}) {
    checks.that(value.maybe_as_int().value_or(0) <= INT32_MAX,
                "stride, padding and dilation must be below 2^31, but one is ", value);
  }
  if (keeps_size) {
    checks.that(stride.sym_eq(1), "stride must be 1 with padding=\"same\", but is ", stride);
    return extent;
  }
  const c10::SymInt reach = dilation * (size - 1) + 1, padded = extent + padding * 2;
  checks.that(reach.sym_le(padded), "the dilated kernel must fit the padded input's ", padded, " pixels, but spans ",
              reach);
  return (padded - reach) / stride + 1;
}

geometry::ConvolutionAxis WindowOptions::for_kernels(int64_t size, int64_t positions) const {
  const int64_t step = dilation.expect_int();
  return {size, stride.expect_int(), keeps_size ? step * (size - 1) / 2 : padding.expect_int(), step, positions};
}

}  // namespace foveal
