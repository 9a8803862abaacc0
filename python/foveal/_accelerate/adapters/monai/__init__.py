"""MONAI."""

from foveal._accelerate.adapters.monai import boxes, components, spatial

PATCHES = [*boxes.PATCHES, *components.PATCHES, *spatial.PATCHES]
