// Differentiable vision operators for LibTorch. A wrong call throws c10::Error before any work is done.
#pragma once

#include <foveal/box_iou.h>
#include <foveal/connected_components.h>
#include <foveal/correlation.h>
#include <foveal/deform_aggregate.h>
#include <foveal/deform_attn.h>
#include <foveal/deform_conv2d.h>
#include <foveal/deform_conv3d.h>
#include <foveal/flow_warp.h>
#include <foveal/grid_sample.h>
#include <foveal/linear_assignment.h>
#include <foveal/multi_scale_roi_align.h>
#include <foveal/multiclass_nms.h>
#include <foveal/nms.h>
#include <foveal/paste_masks.h>
#include <foveal/position_sensitive.h>
#include <foveal/roi_align.h>
#include <foveal/roi_pool.h>
#include <foveal/soft_nms.h>
#include <foveal/splat.h>
#include <foveal/warp.h>
