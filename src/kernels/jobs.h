// All the work that operators can hand to a back end.
#pragma once

#include "kernels/deform_attn.h"
#include "kernels/deform_conv.h"
#include "kernels/grid_sample.h"
#include "kernels/linear_regions.h"
#include "kernels/nms.h"
#include "kernels/roi_pool.h"
