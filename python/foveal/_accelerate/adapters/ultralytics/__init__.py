"""Ultralytics."""

from foveal._accelerate.adapters.ultralytics import detection, masks

PATCHES = [*detection.PATCHES, *masks.PATCHES]
