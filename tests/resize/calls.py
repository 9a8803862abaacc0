import foveal
from support.descriptions import Description, Entry
from support.sampling import image, volume


def resize(x):
    return foveal.resize(x, (9, 6))


def resize_antialiased(x):
    return foveal.resize(x, (3, 7), "bicubic", antialias=True)


def resize_nearest(x):
    return foveal.resize(x, (7, 11), "nearest-exact")


def resize_volume(x):
    return foveal.resize(x, (5, 2, 8), "trilinear", align_corners=True)


def resize_spline(x):
    return foveal.resize(x, (5, 8), "spline")


def resize_threshold(x):
    return foveal.resize(x, (9, 6), "nearest", threshold=0.25)


def resize_argmax(x):
    return foveal.resize(x, (9, 6), argmax=True)


def picture(scale):
    return (image(scale),)


DESCRIPTION = Description(
    [
        *(Entry(call, picture, coordinates=()) for call in (resize, resize_antialiased, resize_nearest)),
        Entry(resize_volume, lambda scale: (volume(scale),), coordinates=()),
        Entry(resize_spline, picture, coordinates=(), has_onnx_form=False),
        *(Entry(call, picture, coordinates=(), differentiable=False) for call in (resize_threshold, resize_argmax)),
    ],
    [
        {"rows first": True, "slices first": True, "small row buffers": True},
        {"rows first": False, "slices first": False, "small row buffers": True},
    ],
)
