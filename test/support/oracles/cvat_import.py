"""Print, as JSON, the cuboids that Datumaro reads from a folder in the KITTI Raw format, as CVAT's importer does."""

import json
import sys
from pathlib import Path

from datumaro.components.annotation import AnnotationType
from datumaro.components.format_detection import apply_format_detector
from datumaro.plugins.kitti_raw_format.extractor import KittiRawExtractor, KittiRawImporter

apply_format_detector(sys.argv[1], KittiRawImporter.detect)
(source,) = KittiRawImporter.find_sources(sys.argv[1])
dataset = KittiRawExtractor(source["url"])
labels = dataset.categories()[AnnotationType.label]
frames = {}
for item in dataset:
    assert Path(item.media.path).exists()
    frames[item.id] = [
        {"label": labels[box.label].name, "position": box.position, "rotation": box.rotation, "scale": box.scale}
        | box.attributes
        | item.attributes
        for box in item.annotations
    ]
print(json.dumps(frames))
