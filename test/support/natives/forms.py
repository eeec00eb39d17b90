"""Each native form, by a name that starts with its dataset's: what makes its drive, and what writes it."""

from functools import partial

from natives import aeva, av2, token_tables, waymo

FORMS = {
    "av2": (av2.make_drive, av2.write),
    "waymo v1": (waymo.make_drive, waymo.write_v1),
    "waymo v1 with flow": (waymo.make_drive, partial(waymo.write_v1, with_flow=True)),
    "waymo v2": (waymo.make_drive, waymo.write_v2),
    "waymo v2 in reverse order": (waymo.make_drive, partial(waymo.write_v2, order=-1)),
    "waymo v2 near the origin": (partial(waymo.make_drive, origin_m=(860, 15568, -651)), waymo.write_v2),
    "nuscenes": (token_tables.nuscenes_drive, token_tables.write_nuscenes),
    "truckscenes": (token_tables.truck_drive, token_tables.write_truckscenes),
    "aeva 1": (aeva.make_drive, partial(aeva.write, split=None)),
    "aeva 2": (aeva.make_drive, aeva.write),
}
