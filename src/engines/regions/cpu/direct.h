// The direct route: scalar loops over the taps that access the maps in place, with no sorting or repacking.
//
// The other routes sort boxes and interleave channels, which pays only if each box has enough outputs that share taps.
// A position-sensitive operator with few classes has too few, and so has a call with a handful of bins.
#pragma once

#include "engines/regions/job.h"

namespace foveal::cpu::FOVEAL_ISA {

struct DirectPlan {
  enum class Order : uint8_t {
    kNone,  // another route is faster
    kBoxByBox,
    kPlaneByPlane,  // all boxes visit a few planes while the next ones are prefetched
  };

  Order order = Order::kNone;
  int64_t workers = 1;
  bool sums_rows = false;  // whether average pooling is vectorised along the rows of its bins
};

template <typename T>
DirectPlan choose_direct(const LinearRegionJob& job);

template <typename T>
void run_directly(const LinearRegionJob& job, DirectPlan plan);

}  // namespace foveal::cpu::FOVEAL_ISA
