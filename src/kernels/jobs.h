// All the work that operators can hand to a back end.
#pragma once

#include "kernels/grid_sample.h"
#include "kernels/linear_regions.h"
#include "kernels/nms.h"
#include "kernels/roi_pool.h"
