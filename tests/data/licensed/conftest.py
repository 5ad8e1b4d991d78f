"""Small files in the layouts of the licensed datasets. All show one known pose, placed by the names of its joints."""

import pickle
import shutil
import sys
from types import ModuleType, SimpleNamespace

import h5py
import numpy as np
import pytest
import tables
import torch
from cdflib.cdfwrite import CDF
from PIL import Image
from scipy.sparse import csc_matrix
from scipy.spatial.transform import Rotation

from fmpose.footage.video import Frame, write_video
from fmpose.skeleton import JOINTS, LAYOUTS

# Metres, camera frame. The person faces the camera with the left hand raised and the right foot forward.
BODY = {
    "pelvis": (0, 0, 0), "spine": (0, -0.25, 0.01), "thorax": (0, -0.5, 0), "neck": (0, -0.6, -0.05),
    "head": (0, -0.72, 0), "left_hip": (0.13, 0, 0), "left_knee": (0.14, 0.45, 0.02), "left_ankle": (0.15, 0.9, 0.1),
    "right_hip": (-0.13, 0, 0), "right_knee": (-0.14, 0.4, -0.2), "right_ankle": (-0.15, 0.85, -0.3),
    "left_shoulder": (0.17, -0.47, 0), "left_elbow": (0.4, -0.6, 0), "left_wrist": (0.45, -0.85, -0.05),
    "right_shoulder": (-0.17, -0.47, 0), "right_elbow": (-0.22, -0.2, 0.03), "right_wrist": (-0.23, 0.04, -0.04),
}  # fmt: skip
H36M = (
    "pelvis right_hip right_knee right_ankle - - left_hip left_knee left_ankle - - - spine thorax neck head - "
    "left_shoulder left_elbow left_wrist - - - - - right_shoulder right_elbow right_wrist - - - -"
)
MPI = (
    "head thorax right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist right_hip right_knee "
    "right_ankle left_hip left_knee left_ankle pelvis spine neck"
)
REGRESSOR = (
    "pelvis left_hip left_knee left_ankle right_hip right_knee right_ankle spine thorax neck head "
    "left_shoulder left_elbow left_wrist right_shoulder right_elbow right_wrist"
)
SMPL_PARENTS = [2**32 - 1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
CAMERAS = {
    "54138969": ((1145.05, 1143.78), (512.54, 515.45)), "55011271": ((1149.68, 1147.59), (508.85, 508.06)),
    "58860488": ((1149.14, 1148.80), (519.82, 501.40)), "60457274": ((1145.51, 1144.77), (514.97, 501.88)),
}  # fmt: skip
TAKES = {
    "S1": ["TakingPhoto 1"], "S5": ["Posing", "Waiting 1"], "S6": ["Eating 2"], "S7": ["Sitting"],
    "S8": ["Walking", "WalkTogether 1"], "S9": ["Directions", "Directions 1"], "S11": ["Directions"],
}  # fmt: skip
FRAMES = 12
PELVIS = np.array([0.3, -0.2, 5])
# The world and camera rotations are inverses, so a reader that skips either one fails.
TO_WORLD = Rotation.from_rotvec([0.4, 2.0, -0.7])
EXTRINSICS = np.block([[TO_WORLD.inv().as_matrix(), PELVIS[:, None]], [np.eye(4)[3]]])


def get_joints(names):
    return np.array([BODY.get(name, (0, 0, 0.1)) for name in (names.split() if isinstance(names, str) else names)])


POSE = get_joints(JOINTS)
CELLS = np.round(32 + 30 * get_joints(LAYOUTS["mpii16"])[:, 1::-1]).astype(int)  # row and column of each map's peak
MAPS = np.exp(-((np.indices((64, 64)) - CELLS[..., None, None]) ** 2).sum(1) / 8)


def project_points(points, camera="54138969"):
    focal, centre = CAMERAS[camera]
    flat = points[..., :2] / points[..., 2:]
    squared = (flat**2).sum(-1, keepdims=True)
    return flat * (1 - 0.2 * squared + 0.24 * squared**2) * focal + centre


def make_walk(names, frames):
    """Return the pose `(frames, J, 3)` translating across the view."""
    return get_joints(names) + PELVIS + np.linspace(0, 1, frames)[:, None, None] * [-1, 0, 0.5]


def make_image(frame, size=(1000, 1000)):
    """The red channel encodes `frame`."""
    return np.full((*size, 3), (20 * frame, 128, 128), np.uint8)


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_cdf(path, values):
    with CDF(create_parent(path), {"Majority": "Column_major"}) as file:
        pose = values.reshape(1, len(values), -1)
        kind = {"Data_Type": CDF.CDF_DOUBLE, "Num_Elements": 1, "Rec_Vary": True, "Compress": 0}
        stored = pose.ravel("F").reshape(pose.shape)  # cdflib writes the values in the order given
        file.write_var({"Variable": "Pose", "Dim_Sizes": list(pose.shape[1:]), **kind}, var_data=stored)


def write_h36m(root, prefix="MyPoseFeatures/", frames=FRAMES):
    for subject, takes in TAKES.items():
        for stem in (f"{take}.{camera}" for take in takes for camera in list(CAMERAS)[:2]):
            positions = make_walk(H36M, frames)
            write_cdf(root / subject / f"{prefix}D3_Positions_mono/{stem}.cdf", 1000 * positions)
            write_cdf(root / subject / f"{prefix}D2_Positions/{stem}.cdf", project_points(positions, stem[-8:]))
    listed = "/S9/Directions.55011271/8.jpg\r\n/S11/Directions.55011271/12.jpg\r\n"
    (root / "framelist_h36m_hard_subset").write_text(listed)


def write_videos(root):
    write_video(root / "video.mp4", (Frame(make_image(frame, (800, 800)), None) for frame in range(FRAMES + 1)), 50)
    for subject, takes in TAKES.items():
        for stem in (f"{take}.{camera}" for take in takes for camera in list(CAMERAS)[:2]):
            shutil.copy(root / "video.mp4", create_parent(root / subject / f"Videos/{stem}.mp4"))
    (root / "S11/Videos/Directions.54138969.mp4").write_bytes(b"broken")
    (root / "S5/Videos/Waiting 1.55011271.mp4").write_bytes(b"broken")


def write_archives(root):
    positions = make_walk(H36M, FRAMES)
    world = TO_WORLD.apply((positions - PELVIS).reshape(-1, 3)).reshape(positions.shape).astype(np.float32)
    views = [project_points(make_walk(JOINTS, FRAMES), camera).astype(np.float32) for camera in CAMERAS]
    detected = [np.concatenate([view, view[:3]]) + 1 for view in views]
    for name, entry, value in [
        ("3d_h36m", "positions_3d", world),
        ("2d_h36m_gt", "positions_2d", views),
        ("2d_h36m_cpn_ft_h36m_dbb", "positions_2d", detected),
    ]:
        content = {subject: {t.replace("Taking", ""): value for t in takes} for subject, takes in TAKES.items()}
        np.savez_compressed(create_parent(root / f"data_{name}.npz"), **{entry: content}, metadata={"num_joints": 17})


def write_3dhp(root):
    for name in (f"mpi_inf_3dhp_test_set/TS{number}" for number in range(1, 7)):
        with h5py.File(create_parent(root / name / "annot_data.mat"), "w", userblock_size=512) as file:
            file["valid_frame"] = [[0.0], [1.0], [0.0], [1.0]]
            file["univ_annot3"] = 1000 * make_walk(MPI, 4)[:, None]
            file["annot3"] = 1100 * make_walk(MPI, 4)[:, None]
            file["annot2"] = project_points(make_walk(MPI, 4))[:, None]
        for frame in (1, 3):
            Image.fromarray(make_image(frame)).save(
                create_parent(root / name / f"imageSequence/img_{frame + 1:06d}.jpg")
            )


def make_stub(patch, path, **attributes):
    """Return an object that pickles as one of a class which is not installed."""
    module, _, name = path.rpartition(".")
    for parent in (module.partition(".")[0], module):
        if parent not in sys.modules:
            patch.setitem(sys.modules, parent, ModuleType(parent))
    instance = vars(sys.modules[module]).setdefault(name, type(name, (), {"__module__": module}))()
    vars(instance).update(attributes)
    return instance


def write_smpl(root, protocol=2):
    """A body of 40 vertices, the first 17 of which lie, at rest, on the known pose."""
    rng = np.random.default_rng(0)
    model = {
        "v_template": np.vstack([get_joints(REGRESSOR), rng.normal(0, 0.3, (23, 3))]),
        "shapedirs": rng.normal(0, 0.01, (40, 3, 10)),
        "posedirs": rng.normal(0, 0.01, (40, 3, 207)),
        "J_regressor": rng.dirichlet(np.ones(40), 24),
        "weights": rng.dirichlet(np.ones(24), 40),
        "kintree_table": np.array([SMPL_PARENTS, range(24)], np.uint32),
    }
    np.save(create_parent(root / "J_regressor_h36m.npy"), np.eye(17, 40))
    with pytest.MonkeyPatch.context() as patch:
        shapes = make_stub(patch, "chumpy.ch.Ch", x=model["shapedirs"], _dirty_vars=set())
        written = model | {"shapedirs": shapes, "J_regressor": csc_matrix(model["J_regressor"])}
        (root / "SMPL_NEUTRAL.pkl").write_bytes(pickle.dumps(written, protocol))
    return model


def make_smpl_angles():
    return np.vstack([TO_WORLD.as_rotvec(), np.zeros((23, 3))])


def write_3dpw(root):
    write_smpl(root)
    detected = np.ones((4, 3, 18))
    detected[1] = 0
    for part in ("train", "test"):
        sequence = {
            "sequence": f"downtown_{part}_00",
            "poses": [np.tile(make_smpl_angles().ravel(), (4, 1))] * 2,
            "betas": [np.zeros(300), np.zeros(10)],
            "jointPositions": [np.tile(TO_WORLD.apply(get_joints(H36M)[:24]).ravel(), (4, 1))] * 2,
            "poses2d": [detected, np.ones((4, 3, 18))],
            "cam_poses": np.tile(EXTRINSICS, (4, 1, 1)),
            "cam_intrinsics": np.array([[1000, 0, 500], [0, 1000, 500], [0, 0, 1.0]]),
        }
        create_parent(root / f"sequenceFiles/{part}/downtown_{part}_00.pkl").write_bytes(pickle.dumps(sequence, 2))
        for frame in range(4):
            Image.fromarray(make_image(frame)).save(
                create_parent(root / f"imageFiles/downtown_{part}_00/image_{frame:05d}.jpg")
            )


def write_table(path, columns, parts):
    """Cell (0, 0) of a row's first map holds minus the row's number."""
    shared = {"hardsubset": tables.BoolCol(1), "frame_orig": tables.IntCol(4), "subaction": tables.StringCol(1)}
    shared |= {"action": tables.StringCol(32), "subject": tables.StringCol(10), "cam": tables.StringCol(8)}
    shared |= {"heatmap": tables.Float16Col(shape=(16, 64, 64))}
    description = shared | {name: tables.Float32Col(shape=np.shape(value)) for name, value in columns.items()}
    with tables.open_file(create_parent(path), "w") as file:
        for part, rows in parts.items():
            table = file.create_table("/dataset", f"{part}set", description, createparents=True)
            for number, row in enumerate(rows):
                maps = MAPS.astype(np.float16)
                maps[0, 0, 0] = -number
                for name, value in (columns | row | {"heatmap": maps}).items():
                    table.row[name] = value
                table.row.append()
            table.flush()


def write_tables(data):
    millimetres = 1000 * (POSE + PELVIS).T
    takes = {
        "train": [("S1", "Photo", 40), ("S8", "Walking", 20), ("S8", "WalkTogether", 40)],
        "test": [("S9", "Directions", 40), ("S11", "SittingDown", 25)],
    }
    rows = {
        part: [
            {"subject": s, "action": a, "subaction": "0", "hardsubset": i % 10 == 1} for s, a, n in t for i in range(n)
        ]
        for part, t in takes.items()
    }
    write_table(data / "h36m/H36M_dataset_h36m_hrnet.h5", {"gt_3d": millimetres}, rows)
    rows = {"test": [{"subject": f"TS{number}", "action": f"TS{number}"} for number in range(1, 7)]}
    write_table(data / "3dhp/3DHP_dataset_orig_hrnet.h5", {"gt_3d": 1.1 * millimetres, "gt_3d_uni": millimetres}, rows)
    columns = {"gt_3d": np.zeros((24, 3)), "cam": EXTRINSICS, "poses": make_smpl_angles(), "betas": np.zeros(10)}
    rows = {"train": [{"action": "downtown_car_00"}] * 70, "valid": [], "test": [{"action": "office_phoneCall_00"}] * 4}
    write_table(data / "3dpw/3DPW_dataset_orig_hrnet.h5", columns, rows)
    write_smpl(data / "3dpw")


def write_loaders(data, scale=1000):
    """Every cell of row n is n, or -n in the sampling variant's files, and the highest cell is 0.5."""
    h36m = [("Photo", "S1", "0", "54138969", 3)] * 3 + [(b"Walking", b"S8", b"1", b"54138969", np.int32(3))] * 2
    for directory, kind, names in [
        ("h36m/loader_h36m", "h36m.H36MDataset", ["trainset", "easyset", "hardset"]),
        ("h36m/loader_h36m/seed_40", "h36m.H36MDataset", ["trainset"]),
        ("3dhp/loader_3dhp", "3dhp.HPDatasetH5", ["GSset_org", "noGSset_org", "outdoorset_org"]),
        ("3dpw/loader_3dpw", "3dpw.PW3DDataset", ["trainset", "testset"]),
    ]:
        for name in names:
            count = 2 if name == "hardset" else 5
            ground_truth = np.tile(scale * POSE * [1, -1, -1], (count, 1, 1))
            state = {"p3d_gt_17j": ground_truth} if "3dpw" in kind else {"p3d_gt": torch.tensor(ground_truth).float()}
            numbers = torch.arange(float(count)) * (-1 if "seed" in directory else 1)
            state["topks"] = numbers[:, None, None, None].repeat(1, 16, 2, 96)
            state |= {"p2d_hrnet": torch.full((count, 16, 2), 0.5), "frame_info": h36m[:count]}
            with pytest.MonkeyPatch.context() as patch:
                torch.save(
                    make_stub(patch, f"data.data_{kind}", **state), create_parent(data / directory / f"{name}.pt")
                )


@pytest.fixture
def fixtures():
    """This module's constants and writers."""
    return SimpleNamespace(**globals())


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty data directory, with an empty cache beside it."""
    monkeypatch.setenv("FMPOSE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("FMPOSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "data"


@pytest.fixture(scope="session")
def table_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    write_tables(directory)
    return directory


@pytest.fixture
def official_directory(data_directory, table_directory):
    """A data directory with the three official tables."""
    return shutil.copytree(table_directory, data_directory)
