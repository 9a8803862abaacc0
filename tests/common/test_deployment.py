"""Models that use foveal, away from the process that made them."""

import copy
import pickle

import pytest
import torch

import foveal
from release.stored import Model, modules, random_inputs
from support import LIBTORCH, ROOT, assert_near, random_rois, run
from support.torchscript import save, script


def test_cpp_runs_torchscript_and_aotinductor(tmp_path):
    run("cmake", "-S", ROOT / "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={foveal.cmake_prefix_path}")
    run("cmake", "--build", tmp_path, "--target", "run_model")
    assert "libpython" not in run("ldd", tmp_path / "run_model")
    model, inputs = Model(modules()), random_inputs()
    torch.save(inputs, tmp_path / "inputs.pt")

    def run_in_cpp(name):
        files = [tmp_path / file for file in ("run_model", name, "inputs.pt", "outputs.pt")]
        run(*files, LD_LIBRARY_PATH=str(LIBTORCH / "lib"))
        return torch.load(tmp_path / "outputs.pt")

    torch._inductor.aoti_compile_and_package(
        torch.export.export(model, inputs, strict=False), package_path=str(tmp_path / "model.pt2")
    )
    assert_near(run_in_cpp("model.pt2"), model(*inputs))

    save(script(model), tmp_path / "model.pt")
    trainable = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    results = model(*inputs)
    assert_near(run_in_cpp("model.pt"), [*results, *torch.autograd.grad(sum(r.sum() for r in results), trainable)])


class PostProcessing(torch.nn.Module):
    def forward(self, boxes, logits):
        scores, classes = logits.softmax(1).max(1)
        kept = foveal.batched_nms(boxes, scores, classes, 0.5, 100)
        return boxes[kept], scores[kept], classes[kept]


def test_post_processing_compiles_and_exports_for_any_number_of_boxes():
    def detections(count):
        return random_rois(count, 1, 300, 300, 0.3)[:, 1:].float(), torch.randn(count, 5)

    model, count = PostProcessing(), torch.export.Dim("count")
    exported = torch.export.export(model, detections(20), dynamic_shapes=[{0: count}] * 2).module()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for inputs in map(detections, (30, 5000, 0)):
        assert_near(exported(*inputs), model(*inputs))
        assert_near(compiled(*inputs), model(*inputs))


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets = torch.nn.Conv2d(3, 18, 3)
        self.convolve = foveal.DeformConv2d(3, 4, 3)
        self.align = foveal.RoIAlign(2, 1.0, 2)

    def forward(self, x):
        return self.align(self.convolve(x, self.offsets(x)), [torch.tensor([[0.5, 1, 4, 5]])] * len(x)).square().mean()


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()
    return [parameter.grad for parameter in model.parameters()]


def train_one_rank(rank, model, x, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(
        train(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model)), x.chunk(2)[rank]), folder / f"{rank}.pt"
    )
    torch.distributed.destroy_process_group()


def test_distributed_training_has_the_gradients_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, x = Head(), torch.randn(4, 3, 8, 8)
    torch.multiprocessing.spawn(train_one_rank, (model, x, tmp_path), nprocs=2)
    expected = train(model, x)
    for rank in range(2):
        assert_near(torch.load(tmp_path / f"{rank}.pt"), expected)


def test_modules_pickle_and_copy():
    model, inputs = Model(modules()), random_inputs()
    expected = model(*inputs)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_near(twin(*inputs), expected)


class Outcomes(torch.utils.data.Dataset):
    def __init__(self):
        self.head, self.images = Head().requires_grad_(False), torch.randn(3, 1, 3, 100, 100)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.head(self.images[index])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_modules_run_in_loader_workers(start):
    data = Outcomes()
    expected = [data[index] for index in range(len(data))]  # so that the parent's threads exist before a fork
    loader = torch.utils.data.DataLoader(
        data, batch_size=None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert_near(list(loader), expected)
