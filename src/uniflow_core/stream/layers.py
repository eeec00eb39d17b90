"""A multi-layer scanner sends all its layers on one topic, each with its own frame id. Only one of them is used."""

from uniflow_core.common.settings import Settings
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.records import ReceivedCloud


class LayerFilter:
    """Keeps to the layer that `scan_frame` names, or else to the first that is heard, for as long as that comes."""

    def __init__(self) -> None:
        self._kept: dict[int, ScanCloud] = {}
        """Each sensor's last scan of its layer."""

    def refuse(self, received: ReceivedCloud, settings: Settings) -> DroppedCloud | None:
        """Return a scan as dropped if it is of another layer."""
        scan = received.cloud
        if not isinstance(scan, ScanCloud):
            return None
        kept = self._kept.get(received.sensor, scan)
        is_named = scan.frame_id.lstrip("/") == settings.scan_frame.lstrip("/")
        if is_named or scan.frame_id == kept.frame_id or abs(scan.stamp_ns - kept.stamp_ns) > 1e9 * settings.max_gap_s:
            self._kept[received.sensor] = scan
            return None
        cause = f"its topic carries several layers, and only {kept.frame_id!r} is used"
        return DroppedCloud(received, Drop.SKIPPED, f"{cause}: set scan_frame to the one that is level")
