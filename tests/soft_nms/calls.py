import torch

import foveal
from nms.calls import labelled_detections
from support.descriptions import Description, Entry


def soft_nms(boxes, scores, classes):
    kept, lowered = foveal.soft_nms(boxes, scores, min_score=0.05, max_output=40, idxs=classes)
    return torch.stack([kept.to(lowered.dtype), lowered])


DESCRIPTION = Description([Entry(soft_nms, labelled_detections, differentiable=False, has_onnx_form=False)], [])
