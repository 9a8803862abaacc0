"""What users store with a release, and what they call. Run with that release's foveal, this writes a folder of files:

python tests/release/stored.py tests/release/<its version or commit>
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import torch
from torch.jit._script import script
from torch.jit._serialization import save

import foveal


def modules():
    return {
        "convolve": foveal.DeformConv2d(4, 8, 3, padding=1),
        "pyramid": foveal.MultiScaleRoIAlign(["fine", "coarse"], 2, 2, canonical_scale=8),
        "align": foveal.RoIAlign(2, 0.5, -1, True),
        "pool": foveal.RoIPool(2, 0.5),
        "ps_align": foveal.PSRoIAlign(2, 0.5, 2),
        "ps_pool": foveal.PSRoIPool(2, 0.5),
        "rotated": foveal.RoIAlignRotated(2, 0.5, 2),
        "convolve3d": foveal.DeformConv3d(4, 2, 1),
    }


class Model(torch.nn.Module):
    def __init__(self, parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x, offset, grid, boxes, value, shapes, starts, locations, weights):
        fine = self.convolve(x, offset)
        crops = [self.pyramid({"fine": fine, "coarse": foveal.grid_sample(fine, grid)}, [boxes], [(16, 16)])]
        crops += [self.align(fine, [boxes]), self.pool(fine, [boxes])]
        crops += [self.ps_align(fine, [boxes]), self.ps_pool(fine, [boxes])]
        scores = boxes[:, 0]
        if hasattr(self, "rotated"):  # which the first release lacks
            turned = torch.cat([boxes, 20 * scores[:, None]], 1)
            crops += [self.rotated(fine, [turned])]
            volume = self.convolve3d(x[:, :, None], offset[:, :3, None])[:, :, 0]
            warped = foveal.warp(foveal.flow_warp(volume, offset[:, :2]), offset[:, 0, :2, :3], (8, 8))
            costs = foveal.correlation(foveal.splat(warped, offset[:, :2]), volume, 1).flatten(1, 2)
            crops += [self.align(costs, [boxes]), foveal.box_iou(turned, turned[:4], "cxcywhr").view(-1, 1, 2, 2)]
        kept = foveal.nms(boxes, scores, 0.3), foveal.batched_nms(boxes, scores, (scores > 4).long(), 0.3, 5)
        return torch.cat(crops, 1), foveal.deform_attn(value, shapes, starts, locations, weights), kept[0], kept[1]


def random_inputs():
    maps = torch.randn(1, 4, 8, 8), torch.randn(1, 18, 8, 8), torch.randn(1, 4, 4, 2)
    boxes = torch.rand(9, 4) * 8 + torch.tensor([0, 0, 8, 8])
    levels = torch.tensor([[3, 3], [2, 1]]), torch.tensor([0, 9])
    return *maps, boxes, torch.randn(1, 11, 2, 3), *levels, torch.rand(1, 5, 2, 2, 2, 2), torch.rand(1, 5, 2, 2, 2)


def interface():
    callables = {name: getattr(foveal, name) for name in foveal.__all__ if callable(getattr(foveal, name))}
    callables |= {f"{name}.forward": value.forward for name, value in callables.items() if hasattr(value, "forward")}
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("foveal::")]
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols"]
    symbols = subprocess.check_output([*command, foveal._library.LAYER], text=True)
    return {
        "python": {
            name: [f"{p.name} {p.kind.name} {p.default!r}" for p in inspect.signature(value).parameters.values()]
            for name, value in sorted(callables.items())
        },
        "schemas": sorted(str(torch._C._dispatch_find_schema_or_throw(name, "").schema()) for name in names),
        "c++": sorted(symbols.splitlines()),
    }


if __name__ == "__main__":
    folder, parts, inputs = Path(sys.argv[1]), modules(), random_inputs()
    folder.mkdir()
    model = Model(parts).requires_grad_(False)
    torch.save({"inputs": inputs, "outputs": model(*inputs)}, folder / "call.pt")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    torch.save(parts, folder / "modules.pt")
    torch.save(torch.fx.symbolic_trace(parts["convolve"]), folder / "graph_module.pt")
    save(script(model), folder / "torchscript.pt")
    program = torch.export.export(model, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which holds the paths of this machine
    torch.export.save(program, folder / "program.pt2")
    (folder / "interface.json").write_text(json.dumps({"torch": torch.__version__} | interface(), indent=1) + "\n")
