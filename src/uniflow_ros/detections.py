"""Tracked objects as 3D detections. Importing this needs vision_msgs."""

from vision_msgs.msg import BoundingBox3D, Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose

from uniflow_core.common.types import CLASS_NAMES
from uniflow_core.io.results import StampedObjects
from uniflow_ros.messages import boxes, header_message


def detections_message(stamped: StampedObjects) -> Detection3DArray:
    """Return each object's box, id, class and confidence. The type has no place for a velocity."""
    header = header_message(stamped.stamp_ns, stamped.frame_id)
    detections = []
    for each, (pose, size) in zip(stamped.objects, boxes(stamped.objects), strict=True):
        hypothesis = ObjectHypothesis(class_id=CLASS_NAMES[each["class"]], score=float(each["confidence"]))
        box = BoundingBox3D(center=pose, size=size)
        result = ObjectHypothesisWithPose(hypothesis=hypothesis)
        result.pose.pose = pose
        detections.append(Detection3D(header=header, results=[result], bbox=box, id=str(each["id"])))
    return Detection3DArray(header=header, detections=detections)
