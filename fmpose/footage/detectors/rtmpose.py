"""OpenMMLab's YOLOX and RTMPose (Halpe's 26 joints), through rtmlib, which downloads their weights."""

from typing import Any

import numpy as np

from fmpose import peaks as pk
from fmpose.footage.detections import Detections
from fmpose.footage.detectors import DETECTORS
from fmpose.footage.detectors.frame_reader import FrameReader
from fmpose.utils.extras import require_extra


@DETECTORS.register("rtmpose")
def detect_people(*args: Any, **kwargs: Any) -> Detections:
    """Run RTMPose on each frame. The arguments are those of `FrameReader`."""
    with require_extra("rtmpose"):
        from rtmlib import BodyWithFeet

    reader, model, records = FrameReader(*args, **kwargs), BodyWithFeet(), []
    for index, (image, _, _) in enumerate(reader):
        bgr_image = np.ascontiguousarray(image[..., ::-1])
        if len(boxes := model.det_model(bgr_image)):  # without boxes, rtmlib would fit a pose to the whole image
            points, scores = model.pose_model(bgr_image, bboxes=boxes)
            records += [(index, peaks, -1) for peaks in pk.convert_keypoints(np.dstack([points, scores.clip(0, 1)]))]
    return reader.collect_detections(records, "halpe26")
