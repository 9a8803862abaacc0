"""Fake-tensor rule for soft_nms."""

from foveal._fake import register_dynamic_length

register_dynamic_length("soft_nms")
