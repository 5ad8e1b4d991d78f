"""The expected poses come from NumPy forward passes that use the released names and share no code with the library."""

import numpy as np
import pytest
import torch

import fmpose
from fmpose.models import released
from fmpose.models.paper import PaperModel

LEFT, RIGHT = [4, 5, 6, 11, 12, 13], [1, 2, 3, 14, 15, 16]
SIDES = {"h36m17": (LEFT, RIGHT), "coco17": (list(range(1, 17, 2)), list(range(2, 17, 2)))}


def make_random_weights(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])) for name, shape in shapes.items()}


def save_checkpoint(path, key, weights, **rest):
    torch.save({key: {name: torch.tensor(value).float() for name, value in weights.items()}, **rest}, path)
    return path


def make_fmpose_weights(inputs, width=32):
    layers = {
        "condnet.cond_in": (128, inputs), "condnet.gcns.0.linear": (128, 128), "condnet.cond_out": (64, 2048),
        "embed": (width, 116), "outlayer": (51, width),
        **{f"res{i}.l{j}": (width, width) for i in (1, 2) for j in (1, 2)},
        **{f"res{i}.ln{j}": (width,) for i in (1, 2) for j in (1, 2)},
    }  # fmt: skip
    shapes = {"condnet.pos_enc.weight": (16, 128), "condnet.gcns.0.A": (16, 16)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return make_random_weights(shapes)


def compute_fmpose_pose(w, features):
    """One frame's features (16, inputs) to its pose, from a start of zero."""

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def silu(x):
        return x / (1 + np.exp(-x))

    def norm(name, x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def velocity(x, t):
        h = linear("embed", np.concatenate([x, [t], c]))
        for res in ("res1", "res2"):
            h = h + norm(f"{res}.ln2", silu(linear(f"{res}.l2", norm(f"{res}.ln1", silu(linear(f"{res}.l1", h))))))
        return linear("outlayer", h)

    joints = linear("condnet.gcns.0.linear", linear("condnet.cond_in", features) + w["condnet.pos_enc.weight"])
    c = linear("condnet.cond_out", silu(w["condnet.gcns.0.A"] @ joints).ravel())
    x = np.zeros(51)
    for t in np.arange(25) / 25:
        x = x + 0.04 * velocity(x + 0.02 * velocity(x, t), t + 0.02)
    pose = x.reshape(17, 3) * [1, -1, -1]
    return pose - pose[0]


def lift_heatmaps(path, maps):
    return fmpose.load(path, "cpu").from_heatmaps(maps[None], "mpii16", hypotheses=1, seed=0).pose[0]


def standardise_cells(cells, ddof=0):
    """The cells (16, 2) of one rank."""
    centred = cells / 64 - (cells / 64).mean(0)
    return centred / centred.std(ddof=ddof)


@pytest.mark.parametrize("k", [48, 1])
def test_top_k_checkpoint_gives_the_official_pose(tmp_path, k):
    weights, maps = make_fmpose_weights(2 * k), np.random.default_rng(1).random((16, 64, 64))
    pose = lift_heatmaps(save_checkpoint(tmp_path / "model.pt", "net", weights), maps)

    shuffle = torch.rand(k, generator=torch.Generator().manual_seed(0)).argsort()
    best = np.argsort(-maps.reshape(16, -1))
    ranks = np.stack(
        [standardise_cells(np.stack([best[:, r] // 64, best[:, r] % 64], 1)) for r in shuffle.tolist()], -1
    )
    np.testing.assert_allclose(pose, compute_fmpose_pose(weights, np.hstack([ranks[:, 0], ranks[:, 1]])), atol=1e-4)


def test_random_sampling_checkpoint_gives_the_official_pose(tmp_path):
    # With one positive cell per heatmap, every sample is that cell. Only the shuffled index of the argmax is random.
    weights, cells = make_fmpose_weights(98), np.random.default_rng(1).integers(64, size=(16, 2))
    maps = np.full((16, 64, 64), -0.01)
    maps[range(16), *cells.T] = 1
    pose = lift_heatmaps(save_checkpoint(tmp_path / "model.pt", "net", weights), maps)

    errors = []
    for index in range(49):
        ranks = np.stack([standardise_cells(cells, ddof=int(rank != index)) for rank in range(49)], -1)
        errors.append(np.abs(pose - compute_fmpose_pose(weights, np.hstack([ranks[:, 0], ranks[:, 1]]))).max())
    assert min(errors) < 1e-5 < np.median(errors)


def test_full_size_checkpoint_has_the_published_parameter_count(tmp_path):
    model = released.load(save_checkpoint(tmp_path / "model.pt", "net", make_fmpose_weights(96, width=1024)))
    assert isinstance(model, PaperModel)
    assert not model.training
    assert sum(parameter.numel() for parameter in model.parameters()) == 4_541_043


def make_videopose_weights(blocks, channels, width=8):
    shapes = {"expand_conv.weight": (width, 17 * channels, 3), "shrink.weight": (51, width, 1), "shrink.bias": (51,)}
    shapes |= {f"layers_conv.{i}.weight": (width, width, 1 if i % 2 else 3) for i in range(2 * blocks)}
    for norm in ("expand_bn", *(f"layers_bn.{i}" for i in range(2 * blocks))):
        shapes |= {f"{norm}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}
    return {name: 0.5 + abs(w) if name.endswith("var") else w for name, w in make_random_weights(shapes).items()}


def compute_videopose_poses(w, blocks, causal, screen):
    def layer(conv, norm, x, dilation=1):
        kernel = w[f"{conv}.weight"]
        length = len(x) - dilation * (kernel.shape[2] - 1)
        y = sum(x[tap * dilation :][:length] @ kernel[:, :, tap].T for tap in range(kernel.shape[2]))
        y = (y - w[f"{norm}.running_mean"]) / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        return np.maximum(y * w[f"{norm}.weight"] + w[f"{norm}.bias"], 0)

    pad = (3 ** (blocks + 1) - 1) // 2
    x = np.pad(screen.reshape(len(screen), -1), ((2 * pad, 0) if causal else (pad, pad), (0, 0)), "edge")
    x = layer("expand_conv", "expand_bn", x)
    for b in range(blocks):
        d = 3 ** (b + 1)
        y = layer(f"layers_conv.{2 * b}", f"layers_bn.{2 * b}", x, d)
        x = (x[2 * d :] if causal else x[d:-d]) + layer(f"layers_conv.{2 * b + 1}", f"layers_bn.{2 * b + 1}", y)
    return (x @ w["shrink.weight"][..., 0].T + w["shrink.bias"]).reshape(-1, 17, 3)


def flip_points(points, left, right):
    result = points.copy()
    result[:, left + right] = points[:, right + left]
    result[..., 0] *= -1
    return result


@pytest.mark.parametrize(
    ("blocks", "layout", "causal", "channels"),
    [(4, "h36m17", False, 2), (2, "coco17", True, 2), (1, "coco17", False, 3)],
)
def test_videopose3d_checkpoint_gives_its_authors_poses(tmp_path, blocks, layout, causal, channels):
    weights = make_videopose_weights(blocks, channels)
    path = save_checkpoint(
        tmp_path / "model.bin", "model_pos", weights, random_state=np.random.RandomState(0), model_traj=None
    )
    keypoints = np.random.default_rng(1).random((20, 17, 3)) * [1920, 1080, 1]
    poses = released.load(path, layout=layout, causal=causal).lift(keypoints, (1920, 1080))

    screen = (keypoints * [2 / 1920, 2 / 1920, 1] - [1, 1080 / 1920, 0])[..., :channels]
    other = flip_points(
        compute_videopose_poses(weights, blocks, causal, flip_points(screen, *SIDES[layout])), LEFT, RIGHT
    )
    expected = (compute_videopose_poses(weights, blocks, causal, screen) + other) / 2
    np.testing.assert_allclose(poses, expected - expected[:, :1], atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"layout": "coco17"}, {"causal": False}, {"layout": "mpii16", "causal": False}]
)
def test_videopose3d_requires_layout_and_causal(tmp_path, options):
    with pytest.raises(ValueError, match=r"layout=.*causal="):
        released.load(save_checkpoint(tmp_path / "model.bin", "model_pos", make_videopose_weights(1, 2)), **options)


@pytest.mark.parametrize("keypoints", [np.full((5, 17, 2), np.nan), np.ones((5, 16, 2)), np.ones((0, 17, 2))])
def test_videopose3d_rejects_invalid_keypoints(tmp_path, keypoints):
    path = save_checkpoint(tmp_path / "model.bin", "model_pos", make_videopose_weights(1, 2))
    with pytest.raises(ValueError, match="Expected"):
        released.load(path, layout="coco17", causal=False).lift(keypoints, (640, 480))


@pytest.mark.parametrize(
    "weights", [{"conv1.weight": np.ones(3)}, make_fmpose_weights(96) | {"res1.l1.bias": np.ones(3)}]
)
def test_other_weights_are_rejected(tmp_path, weights):
    with pytest.raises(ValueError, match="expected a checkpoint of FMPose or VideoPose3D"):
        released.load(save_checkpoint(tmp_path / "model.pt", "net", weights))
