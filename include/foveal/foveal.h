// Differentiable vision operators for LibTorch. A wrong call throws c10::Error before any work is done.
#pragma once

#include <foveal/nms.h>
#include <foveal/roi_align.h>
