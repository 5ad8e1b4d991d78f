"""The lifter's contract, which must hold for any weights."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import fmpose
from fmpose import camera, limits
from fmpose import peaks as pk
from fmpose.data import datasets, sample
from fmpose.inference import result, sampling, sequences
from fmpose.inference.lifter import Lifter
from fmpose.models import checkpoints
from fmpose.models.base import MODELS, HeatmapConfig, HeatmapModel
from fmpose.models.default import DefaultConfig, FlowHead
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.motion import retiming
from fmpose.skeleton import JOINTS, LAYOUTS, Skeleton
from fmpose.utils.batching import split_range

CONFIG = DefaultConfig(32, 32, 1, flow_width=16, flow_blocks=1, temporal_width=16, temporal_blocks=2)
K = camera.make_intrinsics(1000, (960, 540))
WORLD = sample.clips()[0].positions[:60].astype(float)
SCENE = (WORLD - WORLD[:, :1]) * [1, -1, -1] + [0, 0, 4]
POINTS = camera.project_points(SCENE, K)
MAPS = datasets.frames("sample", "test").heatmaps(np.arange(0, 40, 10))


@pytest.fixture(scope="module")
def lifter(make_random_model):
    return Lifter(make_random_model(CONFIG), "cpu")


@pytest.fixture(scope="module")
def paper(make_random_model):
    return Lifter(make_random_model(PaperConfig(16, n_steps=2)), "cpu")


@pytest.fixture(
    scope="module",
    params=[
        CONFIG,
        PaperConfig(16, n_steps=2),
        PaperConfig(16, cell_selection="random", n_steps=2),
        DiffPoseConfig(16, 8, 1, 8),
    ],
    ids=["default", "paper", "random", "diffpose"],
)
def any_lifter(request, make_random_model):
    return Lifter(make_random_model(request.param), "cpu")


@pytest.fixture(scope="module")
def lift(lifter):
    return lambda points, **options: lifter.from_keypoints(points, "h36m17", **{"hypotheses": 5} | options)


@pytest.fixture
def local_model(lifter, monkeypatch):
    """Disable the slowdown, the constant body and the motion gain, which depend on the whole clip."""
    monkeypatch.setattr(lifter.model, "config", replace(CONFIG, constant_body=False, motion_gain_std=0))
    monkeypatch.setattr(retiming, "slowdown", lambda points, scores, time: np.ones(len(time)))


def assert_results_close(a, b, rows=slice(None), atol=2e-5):
    for name in ("pose", "spread", "hypotheses"):
        assert_allclose(getattr(a, name)[rows], getattr(b, name), atol=atol, equal_nan=False, err_msg=name)


def find_lifted_frames(out):
    finite = [np.isfinite(x).reshape(len(x), -1) for x in (out.pose, out.spread, out.hypotheses)]
    assert all((x == finite[0][:, :1]).all() for x in finite)  # a frame is entirely finite or entirely NaN
    return finite[0][:, 0]


def test_results_are_root_relative(any_lifter):
    out = any_lifter.from_heatmaps(MAPS, "mpii16", hypotheses=7)
    assert (out.pose.shape, out.spread.shape, out.hypotheses.shape) == ((4, 17, 3), (4, 17), (4, 7, 17, 3))
    assert find_lifted_frames(out).all()
    assert not out.pose[:, 0].any() and not out.hypotheses[:, :, 0].any()


def test_spread_is_the_90th_percentile_radius(lift):
    out = lift(POINTS[:3], hypotheses=200, intrinsics=K)
    distances = np.linalg.norm(out.hypotheses - out.pose[:, None], axis=-1)
    assert_allclose(out.spread, np.quantile(distances, 0.9, axis=1), atol=1e-6)


def test_results_do_not_depend_on_batching(any_lifter):
    together, alone = (any_lifter.from_heatmaps(maps, "mpii16", hypotheses=3) for maps in (MAPS, MAPS[2:3]))
    assert_results_close(together, alone, slice(2, 3), atol=1e-3)


def test_seed_determines_the_hypotheses(any_lifter):
    state = torch.get_rng_state()
    first, again, other = (any_lifter.from_heatmaps(MAPS[:1], "mpii16", hypotheses=3, seed=s) for s in (1, 1, 2))
    assert_array_equal(first.hypotheses, again.hypotheses)
    assert not np.allclose(first.hypotheses, other.hypotheses, atol=1e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_one_hypothesis_starts_from_zero_and_has_no_spread(lift):
    first, other = (lift(POINTS[:3], hypotheses=1, seed=seed) for seed in (0, 1))
    assert_allclose(first.hypotheses[:, 0], other.pose, rtol=0, equal_nan=False)
    assert np.isnan(first.spread).all()


@pytest.mark.parametrize("fps", [None, 12, 60])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, (3000, -2000)), (0.01, (0, 0)), (0.001, (-0.96, -0.54)), (7.5, (-40, 11))]
)
def test_result_is_invariant_to_keypoint_translation_and_scale(lift, scale, shift, fps):
    assert_results_close(lift(POINTS * scale + shift, fps=fps), lift(POINTS, fps=fps), atol=1e-4)


def test_result_is_invariant_to_a_square_box(any_lifter):
    placed = any_lifter.from_heatmaps(MAPS, "mpii16", hypotheses=3, boxes=[100, 50, 420, 370])
    assert_results_close(placed, any_lifter.from_heatmaps(MAPS, "mpii16", hypotheses=3))


def test_boxes_map_cells_to_pixels(lifter):
    cells = np.random.default_rng(0).uniform(8, 24, (1, 17, 2))
    columns, rows = np.meshgrid(np.arange(32), np.arange(48))
    maps = np.exp(-((columns - cells[..., :1, None]) ** 2 + (rows - cells[..., 1:, None]) ** 2) / 8)
    peaks = np.full((1, 17, 9), np.nan)  # cells are 10 pixels wide and 5 high
    peaks[..., pk.POSITION], peaks[..., 2:6] = (cells + 0.5) * [10, 5] + [1400, 100], [1, 400, 0, 100]
    actual = lifter.from_heatmaps(maps, "h36m17", boxes=[[1400, 100, 1720, 340]], intrinsics=K, hypotheses=3)
    assert_results_close(actual, lifter.from_peaks(peaks, "h36m17", intrinsics=K, hypotheses=3))


def test_intrinsics_make_the_pose_equivariant_to_panning(lift):
    centred = SCENE[:1] - [0, SCENE[0, :, 1].mean(), 0] + [0, 0, 16]
    pan = Rotation.from_euler("y", 30, degrees=True).as_matrix()
    ahead, aside = (lift(camera.project_points(scene, K), intrinsics=K) for scene in (centred, centred @ pan.T))
    assert_allclose(aside.hypotheses, ahead.hypotheses @ pan.T, atol=0.01)


def test_intrinsics_rotate_the_paper_pose_towards_its_box(paper):
    boxes = [1910, 490, 2010, 590]  # 45 degrees to the right
    rotated = paper.from_heatmaps(MAPS, "mpii16", hypotheses=3, boxes=boxes, intrinsics=K)
    pan = Rotation.from_euler("y", 45, degrees=True).as_matrix()
    assert_allclose(rotated.pose, paper.from_heatmaps(MAPS, "mpii16", hypotheses=3).pose @ pan.T, atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_result_is_invariant_to_the_layout(lifter, lift, layout):
    limbs = {name: POINTS[:2, j] for j, name in enumerate(JOINTS) if name.startswith(("left", "right"))}

    def arrange_joints(names):
        return np.stack([limbs.get(name, np.full((2, 2), np.nan)) for name in names], axis=1)

    assert_results_close(
        lifter.from_keypoints(arrange_joints(LAYOUTS[layout]), layout, hypotheses=5), lift(arrange_joints(JOINTS))
    )


@pytest.mark.parametrize("fps", [None, 60])
def test_long_input_samples_hypotheses_lazily(lift, fps, monkeypatch):
    eager, batch_sizes = lift(POINTS, fps=fps, intrinsics=K), []
    expected, sample_residuals = eager.hypotheses[[41, 3]], FlowHead.sample_residuals

    def count_frames(head, distribution, *arguments):
        batch_sizes.append(len(distribution.pose))
        return sample_residuals(head, distribution, *arguments)

    monkeypatch.setattr(result, "_MAX_CACHED_HYPOTHESES", 0)
    points = POINTS.copy()
    lazy = lift(points, fps=fps, intrinsics=K)
    points[:] = 0  # the caller may reuse the array
    monkeypatch.setattr(FlowHead, "sample_residuals", count_frames)
    assert_allclose(lazy.sample([41, 3]), expected, atol=2e-5)
    assert 2 <= sum(batch_sizes) <= 8
    assert_results_close(lazy, eager)


@pytest.mark.parametrize("intrinsics", [None, K])
@pytest.mark.parametrize("damage", ["three joints", "no joints", "one point"])
def test_unliftable_frame_is_nan_and_does_not_affect_others(lift, damage, intrinsics):
    points = POINTS[:3].copy()
    points[1, 3 if damage == "three joints" else 0 :] = 500 if damage == "one point" else np.nan
    out = lift(points, intrinsics=intrinsics)
    assert find_lifted_frames(out).tolist() == [True, False, True]
    assert_results_close(out, lift(POINTS[[0, 2]], intrinsics=intrinsics), [0, 2])


@pytest.mark.parametrize("value", [0, np.nan])
def test_empty_heatmaps_are_nan_and_do_not_affect_other_frames(any_lifter, value):
    maps = MAPS[:2].copy()
    maps[0] = value
    assert find_lifted_frames(any_lifter.from_heatmaps(maps, "mpii16", hypotheses=3)).tolist() == [False, True]


def test_from_heatmaps_accepts_zero_frames(any_lifter):
    assert any_lifter.from_heatmaps(MAPS[:0], "mpii16", hypotheses=3).hypotheses.shape == (0, 3, 17, 3)


@pytest.mark.parametrize("options", [{}, {"fps": 30}, {"time": []}, {"intrinsics": K}])
def test_from_keypoints_accepts_zero_frames(lift, options):
    out = lift(POINTS[:0], **options)
    assert (out.pose.shape, out.spread.shape, out.hypotheses.shape) == ((0, 17, 3), (0, 17), (0, 5, 17, 3))


CONVERSIONS = {
    "list": np.ndarray.tolist,
    "integers": lambda x: x.astype(np.uint16),
    "half": lambda x: x.astype(np.float16),
    "tensor": lambda x: torch.tensor(x, requires_grad=True),
    "half tensor": lambda x: torch.tensor(x).half(),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_from_keypoints_accepts_any_numeric_type(lift, kind):
    points = POINTS[:3].round()
    assert_results_close(lift(CONVERSIONS[kind](points), intrinsics=torch.tensor(K)), lift(points, intrinsics=K))


def test_from_peaks_promotes_half_precision(lifter):
    peaks = pk.convert_keypoints(POINTS[:3].round())
    assert_results_close(
        *(lifter.from_peaks(x, "h36m17", hypotheses=3, intrinsics=K) for x in (peaks.astype("f2"), peaks))
    )


def test_masked_keypoints_are_missing(lift):
    masked = np.ma.array(POINTS[:2], copy=True)
    masked[:, 3] = np.ma.masked
    assert_results_close(lift(masked), lift(masked.filled(np.nan)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_from_heatmaps_accepts_half_precision_tensors(any_lifter, dtype):
    maps = torch.tensor(MAPS[:1], dtype=dtype, requires_grad=True)
    assert_results_close(
        *(any_lifter.from_heatmaps(x, "mpii16", hypotheses=3) for x in (maps, maps.detach().float().numpy()))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": POINTS[0]}, r"shape \(N, 17, 2 or 3\) for layout h36m17, got \(17, 2\)"),
        ({"points": POINTS[:, :16]}, r"got \(60, 16, 2\)"),
        ({"points": POINTS.swapaxes(1, 2)}, r"got \(60, 2, 17\)"),
        ({"points": POINTS.astype(str)}, "Expected numbers"),
        ({"points": np.broadcast_to(POINTS[0], (limits.LIMITS["frames"] + 1, 17, 2))}, "Too many frames"),
        ({"layout": "coco"}, "Unknown layout 'coco': expected one of h36m17, mpii16, coco17"),
        ({"hypotheses": 0}, "hypotheses to be a positive integer"),
        ({"hypotheses": 2.5}, "hypotheses to be a positive integer"),
        ({"hypotheses": 10**9}, "Too many hypotheses"),
        ({"seed": -1}, "seed"),
        ({"seed": None}, "seed"),
        ({"fps": 0}, "positive frame rate"),
        ({"fps": np.nan}, "positive frame rate"),
        ({"fps": "30"}, "Expected numbers for fps"),
        ({"fps": 30, "time": np.arange(60)}, "got both"),
        ({"time": np.arange(59)}, r"time of shape \(60,\)"),
        ({"time": np.arange(60) // 2}, "increasing"),
        ({"intrinsics": K.T}, "Expected intrinsics"),
        ({"intrinsics": np.eye(4)}, "Expected intrinsics"),
    ],
)
def test_from_keypoints_rejects_invalid_arguments(lifter, change, message):
    with pytest.raises(ValueError, match=message):
        lifter.from_keypoints(**{"points": POINTS, "layout": "h36m17"} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"maps": MAPS[0]}, r"shape \(N, 16, h, w\)"),
        ({"maps": np.moveaxis(MAPS, 1, -1)}, r"got \(4, 64, 64, 16\)"),
        ({"maps": 12 * MAPS - 8}, "sigmoid"),
        ({"intrinsics": K}, "Expected boxes="),
        ({"boxes": np.ones((3, 4))}, r"boxes of shape \(4, 4\)"),
        ({"boxes": [300, 200, 100, 100]}, "right beyond left"),
    ],
)
def test_from_heatmaps_rejects_invalid_arguments(lifter, change, message):
    with pytest.raises(ValueError, match=message):
        lifter.from_heatmaps(**{"maps": MAPS, "layout": "mpii16"} | change)


@pytest.mark.parametrize(
    "call",
    [
        lambda paper: paper.from_keypoints(POINTS, "h36m17"),
        lambda paper: paper.from_heatmaps(MAPS[:, [*range(16), 0]], "coco17"),
        lambda paper: paper.from_heatmaps(MAPS[..., :48], "mpii16"),
        lambda paper: paper.from_heatmaps(MAPS, "mpii16", fps=50),
    ],
)
def test_paper_model_rejects_input_other_than_mpii_heatmaps(paper, call):
    with pytest.raises(ValueError, match="mpii16 heatmaps"):
        call(paper)


def test_load_accepts_a_checkpoint_path(lifter, lift, tmp_path):
    checkpoints.save_model(lifter.model, tmp_path / "mine.safetensors")
    loaded = fmpose.load(str(tmp_path / "mine.safetensors"), "cpu")
    assert_results_close(loaded.from_keypoints(POINTS, "h36m17", hypotheses=5, fps=12), lift(POINTS, fps=12))


@dataclass(frozen=True)
class ChainConfig(HeatmapConfig):
    pass


class ChainModel(HeatmapModel):
    config_type = ChainConfig

    def __init__(self, config):
        super().__init__(config)
        self.out = torch.nn.Linear(2 * config.heatmap_count, 3 * config.skeleton.joint_count)

    def sample(self, cells, hypotheses, generator):
        noise = torch.randn(hypotheses, self.out.out_features, generator=generator)
        return (self.out(cells[..., 0].flatten(1))[:, None] + noise).unflatten(-1, (-1, 3))


def test_load_accepts_a_registered_model_with_its_own_skeleton(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS.entries, "chain", ChainModel)
    config = ChainConfig(skeleton=Skeleton(tuple("abcde"), (-1, 0, 1, 2, 3)), heatmap_count=3)
    checkpoints.save_model(ChainModel(config), tmp_path / "chain.safetensors")
    lifter = fmpose.load(tmp_path / "chain.safetensors", "cpu")
    out = lifter.from_heatmaps(MAPS[:, :3], hypotheses=7)
    assert (out.pose.shape, out.spread.shape, out.hypotheses.shape) == ((4, 5, 3), (4, 5), (4, 7, 5, 3))
    assert_allclose(out.pose, out.hypotheses.mean(1), atol=1e-6)
    with pytest.raises(ValueError, match=r"\(N, 3, h, w\)"):
        lifter.from_heatmaps(MAPS)


def test_load_rejects_an_unknown_model():
    with pytest.raises(FileNotFoundError, match="expected 'default', 'paper' or the path"):
        fmpose.load("defualt")


def test_model_without_temporal_blocks_lifts_a_sequence_frame_by_frame(make_random_model):
    lifter = Lifter(make_random_model(replace(CONFIG, temporal_blocks=0)))
    assert_results_close(*(lifter.from_keypoints(POINTS, "h36m17", hypotheses=3, fps=fps) for fps in (30, None)))


@pytest.mark.parametrize("fps", [0.5, 12, 50, 1000])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 9, 10, 28])
def test_sequence_has_one_pose_per_frame(lift, n, fps):
    out = lift(POINTS[:n], fps=fps)
    assert find_lifted_frames(out).tolist() == [True] * n
    assert out.pace.shape == (n,)


def test_time_is_equivalent_to_fps(lift):
    assert_results_close(lift(POINTS, time=100 + np.arange(60) / 50), lift(POINTS, fps=50), atol=1e-4)


@pytest.mark.parametrize("fps", [12, 50, 240])
@pytest.mark.parametrize(
    "missing_frames",
    [[0], [59], [20], [20, 22], list(range(10, 50))],
    ids=lambda missing_frames: str(missing_frames[:3]),
)
def test_nan_does_not_propagate_through_a_sequence(lift, missing_frames, fps):
    points = POINTS.copy()
    points[missing_frames] = points[:, 3] = points[5:8, 13] = np.nan
    assert np.flatnonzero(~find_lifted_frames(lift(points, fps=fps, intrinsics=K))).tolist() == missing_frames


@pytest.mark.parametrize("fps", [None, 12, 60])
def test_result_does_not_depend_on_internal_batch_size(lift, fps, monkeypatch):
    whole = lift(POINTS, fps=fps, intrinsics=K)
    assert len(whole.hypotheses) == 60  # sampled before the batch size changes
    for module in (result, sampling, sequences):
        monkeypatch.setattr(module, "split_range", lambda count, size: split_range(count, 7))
    assert_results_close(lift(POINTS, fps=fps, intrinsics=K), whole)


def find_changed_frames(lift, frames, **options):
    shifted = POINTS.copy()
    shifted[frames, 11:] += 80
    before, after = (lift(points, **options).hypotheses for points in (POINTS, shifted))
    return np.flatnonzero(np.abs(after - before).max((1, 2, 3)) > 0).tolist()


def test_sample_affects_exactly_its_receptive_field(lift, local_model):
    assert lift(POINTS, fps=sequences.SAMPLE_RATE).receptive_field == 9
    assert find_changed_frames(lift, [30], fps=sequences.SAMPLE_RATE) == list(range(26, 35))


def make_time_with_gap(fps):
    return np.arange(60) / fps + 0.6 * (np.arange(60) >= 30)


@pytest.mark.parametrize("fps", [sequences.SAMPLE_RATE, 60, 240])
def test_segments_are_independent(lift, local_model, fps):
    assert find_changed_frames(lift, slice(30, None), time=make_time_with_gap(fps)) == list(range(30, 60))
    assert find_changed_frames(lift, slice(30), time=make_time_with_gap(fps)) == list(range(30))


def test_coincident_joints_are_a_missing_frame_in_a_sequence(lift):
    collapsed, missing = POINTS.copy(), POINTS.copy()
    collapsed[20, :, :2], missing[20] = 300, np.nan
    assert_allclose(lift(collapsed, fps=60).hypotheses, lift(missing, fps=60).hypotheses, equal_nan=True)


def test_isolated_frames_are_lifted_independently(lift):
    assert_results_close(lift(POINTS, fps=1), lift(POINTS))
