"""Fake-tensor rule for nms and batched_nms."""

from foveal._fake import register_dynamic_length

register_dynamic_length("nms", "batched_nms")
