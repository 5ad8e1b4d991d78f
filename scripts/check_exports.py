"""Import the exports of a level walk into OpenSim and Blender: `python scripts/check_exports.py STEM HEIGHT`.

Reads STEM.trc, STEM.bvh and STEM.mot, which `fmpose lift --height HEIGHT` wrote, prints each measurement with its
accepted range, and exits with status 1 if one is outside it. `make test-exports` runs it on the demo clip, in an
environment with the `opensim` and `bpy` wheels. The model and the Halpe26 setup files are those of `pose2sim` (BSD-3).
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import bpy
import numpy as np
import opensim

SETUP_DIRECTORY = Path(str(distribution("pose2sim").locate_file("Pose2Sim/OpenSim_Setup")))
HEAD_JOINT_FRACTION = 0.93  # the height of Human3.6M's head joint, as a fraction of the stature
HEEL_MARKER_HEIGHT = 0.04  # metres above the sole

Measurement = tuple[str, float, float, float]  # name, value, minimum, maximum


def read_mot(path: Path) -> dict[str, np.ndarray]:
    table = opensim.TimeSeriesTable(str(path))
    columns = {name: table.getDependentColumn(name).to_numpy() for name in table.getColumnLabels()}
    return columns | {"time": np.array(table.getIndependentColumn())}


def compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def scale_model(trc_path: Path, time: np.ndarray) -> opensim.Model:
    """Return Pose2Sim's model, scaled on the marker distances in `trc_path`."""
    model = opensim.Model(str(SETUP_DIRECTORY / "Model_Pose2Sim_simple.osim"))
    model.set_MarkerSet(opensim.MarkerSet(str(SETUP_DIRECTORY / "Markers_Halpe26.xml")))
    model.initSystem()
    tool = opensim.ScaleTool(str(SETUP_DIRECTORY / "Scaling_Setup_Pose2Sim_Halpe26.xml"))
    scaler, time_range = tool.getModelScaler(), opensim.ArrayDouble()
    for value in time[[0, -1]]:
        time_range.append(value)
    scaler.setTimeRange(time_range)
    scaler.setMarkerFileName(str(trc_path))
    scaler.setPrintResultFiles(False)
    if not scaler.processModel(model):
        raise RuntimeError(f"OpenSim could not scale the model on {trc_path}.")
    return model


def solve_inverse_kinematics(model: opensim.Model, trc_path: Path, time: np.ndarray) -> dict[str, np.ndarray]:
    tool = opensim.InverseKinematicsTool(str(SETUP_DIRECTORY / "IK_Setup_Pose2Sim_Halpe26.xml"), False)
    tool.setModel(model)
    tool.setMarkerDataFileName(str(trc_path))
    tool.setStartTime(time[0])
    tool.setEndTime(time[-1])
    with tempfile.TemporaryDirectory() as directory:
        tool.setResultsDir(directory)
        tool.setOutputMotionFileName(f"{directory}/ik.mot")
        tool.run()
        return read_mot(Path(directory) / "ik.mot")


def measure_opensim(stem: Path, height: float, angles: dict[str, np.ndarray]) -> Iterator[Measurement]:
    model = scale_model(stem.with_suffix(".trc"), angles["time"])
    state = model.initSystem()
    head, heel = (model.getMarkerSet().get(name).getLocationInGround(state)[1] for name in ("Head", "RHeel"))
    yield "height of the scaled model (m)", head - heel + HEEL_MARKER_HEIGHT, 0.95 * height, 1.05 * height
    yield "foot length (m)", measure_foot_length(model, state), 0.12 * height, 0.15 * height

    solution = solve_inverse_kinematics(model, stem.with_suffix(".trc"), angles["time"])
    state, foot_heights = model.initSystem(), []
    for frame in range(len(solution["time"])):
        for coordinate in model.getCoordinateSet():
            value = solution[coordinate.getName()][frame]
            is_angle = coordinate.getMotionType() == opensim.Coordinate.Rotational
            coordinate.setValue(state, np.radians(value) if is_angle else value, False)
        model.realizePosition(state)
        bodies = (model.getBodySet().get(f"{body}_{side}") for body in ("calcn", "toes") for side in "rl")
        foot_heights.append(min(body.getPositionInGround(state)[1] for body in bodies))
    yield "lowest foot body, minimum (m)", min(foot_heights), -0.01, 0.05
    yield "lowest foot body, median (m)", float(np.median(foot_heights)), 0, 0.05
    yield "largest hip rotation (deg)", np.abs([solution[f"hip_rotation_{side}"] for side in "rl"]).max(), 0, 25
    for name in ("knee_angle", "ankle_angle"):
        differences = np.array([solution[f"{name}_{side}"] - angles[f"{name}_{side}"] for side in "rl"])
        yield f"{name}: RMS difference from .mot (deg)", compute_rms(differences), 0, 5
    # These have constant offsets, since Halpe26's hip, shoulder and elbow markers are not at the joint centres.
    for name in ("hip_flexion", "hip_adduction", "hip_rotation", "arm_flex", "arm_add", "arm_rot", "elbow_flex"):
        correlation = min(np.corrcoef(solution[f"{name}_{side}"], angles[f"{name}_{side}"])[0, 1] for side in "rl")
        yield f"{name}: correlation with .mot", correlation, 0.5, 1


def measure_foot_length(model: opensim.Model, state: opensim.State) -> float:
    heel, toe = (model.getMarkerSet().get(name).getLocationInGround(state).to_numpy() for name in ("RHeel", "RBigToe"))
    return float(np.linalg.norm(toe - heel))


def measure_blender(stem: Path, height: float, angles: dict[str, np.ndarray]) -> Iterator[Measurement]:
    bpy.ops.import_anim.bvh(filepath=str(stem.with_suffix(".bvh")), update_scene_fps=True)
    armature, scene = bpy.context.object, bpy.context.scene
    rest_heights = [(armature.matrix_world @ bone.tail_local).z for bone in armature.data.bones]
    yield "height of the rest pose (m)", np.ptp(rest_heights) / HEAD_JOINT_FRACTION, 0.95 * height, 1.05 * height
    frame_rate = 1 / np.median(np.diff(angles["time"]))
    yield "frame rate (Hz)", scene.render.fps / scene.render.fps_base, frame_rate - 0.01, frame_rate + 0.01

    bones, lowest_points, knee_errors = armature.pose.bones, [], []
    for frame in range(len(angles["time"])):
        scene.frame_set(frame + 1)
        lowest_points.append(min((armature.matrix_world @ end).z for bone in bones for end in (bone.head, bone.tail)))
        for side in ("Right", "Left"):
            flexion = np.degrees(bones[f"{side}UpLeg"].vector.angle(bones[f"{side}Leg"].vector))
            knee_errors.append(flexion - abs(angles[f"knee_angle_{side[0].lower()}"][frame]))
    yield "lowest point, minimum (m)", min(lowest_points), -0.01, 0.01
    yield "lowest point, median (m)", float(np.median(lowest_points)), -0.01, 0.02
    yield "knee_angle: RMS difference from .mot (deg)", compute_rms(np.array(knee_errors)), 0, 2


def run_checks() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stem", type=Path)
    parser.add_argument("height", type=float, help="metres")
    arguments = parser.parse_args()
    opensim.Logger.removeFileSink()
    opensim.Logger.setLevelString("error")
    stem, failure_count = arguments.stem.resolve(), 0
    angles = read_mot(stem.with_suffix(".mot"))
    programs = {f"OpenSim {opensim.__version__}": measure_opensim, f"Blender {bpy.app.version_string}": measure_blender}
    for program, measure in programs.items():
        for name, value, minimum, maximum in measure(stem, arguments.height, angles):
            status = "ok" if minimum <= value <= maximum else "FAILED"
            failure_count += status != "ok"
            print(f"{program:14} {name:46} {value:z8.3f}  in [{minimum:.3f}, {maximum:.3f}]  {status}")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(run_checks())
