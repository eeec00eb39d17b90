"""The node's job on a bag."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from uniflow_core.clouds import Cloud
from uniflow_core.errors import UniflowError
from uniflow_core.settings import Settings
from uniflow_core.stream import FlowStream, Placement, Trouble
from uniflow_core.transforms import TransformError
from uniflow_train.bags import writer
from uniflow_train.bags.messages import FLOW_TOPIC, STATIC_TF_TOPIC, TF
from uniflow_train.bags.reader import Bag, Record, open_bag
from uniflow_train.output import staged
from uniflow_train.progress import progress


@dataclass
class Report:
    """What happened to a bag's clouds."""

    clouds: int = 0
    points: int = 0
    seconds: list[float] = field(default_factory=list)
    """Spent on each cloud that had a transform."""
    unplaced: str = ""
    """Why the last cloud without a transform had none."""
    invalid_transform: str = ""
    restarts: int = 0
    restart_cause: str = ""
    no_base: str = ""

    def note(self, trouble: Trouble, reason: str) -> None:
        """Keep the last reason for each trouble."""
        if trouble is Trouble.NO_HISTORY:
            self.restarts, self.restart_cause = self.restarts + 1, reason
        else:
            self.no_base = reason

    def check(self) -> None:
        """Refuse a run that estimated nothing."""
        if not self.seconds:
            raise UniflowError(f"no cloud has a transform, because {self.invalid_transform or self.unplaced}")
        if self.restarts >= max(1, len(self.seconds) - 1):
            raise UniflowError(f"no cloud can be compared with another, because {self.restart_cause}")

    def warnings(self) -> list[str]:
        """Return what the user should know of a run that succeeded."""
        lost = ((self.clouds - len(self.seconds), self.unplaced), (self.restarts, self.restart_cause))
        lines = [f"{count} of {self.clouds} clouds are not estimated, because {why}" for count, why in lost if count]
        return lines + [line for line in (self.invalid_transform, self.no_base) if line]


def predict(source: Path, output: Path, settings: Settings, topic: str | None = None, force: bool = False) -> Report:
    """Write a bag with one annotated cloud per input cloud, and the input's transforms."""
    if output.resolve() in (source.resolve(), *source.resolve().parents):
        raise UniflowError(f"the output {output} would replace the input: choose another output")
    with open_bag(source) as bag, staged(output, force, writer.CONTENTS) as draft:
        topic = bag.cloud_topic(topic)
        if settings.ego_motion == "tf" and not bag.transform_topics(topic):
            others = ", ".join(bag.topics_of(TF))
            raise UniflowError(
                f"{source} has no /tf{f' for {topic}, only {others}' if others else ''}: "
                "record odometry, or pass --ego-motion none for a fixed sensor"
            )
        report = Report()
        stream = FlowStream(settings, report.note)
        with writer.create_bag(draft) as out:
            placed = _place(_clouds(bag, topic, stream, out, report), stream, settings.tf_timeout_s, report)
            times_ns: deque[int] = deque()  # Each cloud keeps its own, although a late model returns it later.
            for time_ns, cloud, placement in progress(placed, "Estimating", bag.topics[topic].messages):
                start_s = time.perf_counter()
                done = stream.process(cloud, placement)
                if placement:
                    report.seconds.append(time.perf_counter() - start_s)
                report.clouds, report.points = report.clouds + 1, report.points + len(cloud)
                times_ns.append(time_ns)
                for annotated in done:
                    out.write_cloud(FLOW_TOPIC, times_ns.popleft(), annotated.cloud)
            for annotated in stream.finish():
                out.write_cloud(FLOW_TOPIC, times_ns.popleft(), annotated.cloud)
        report.check()
    return report


def _clouds(
    bag: Bag, topic: str, stream: FlowStream, out: writer.BagWriter, report: Report
) -> Iterator[tuple[int, Cloud | None]]:
    """Store and copy the transforms, and yield every message's time, with the cloud if it is one."""
    roles = bag.transform_topics(topic)

    def store(record: Record) -> None:
        try:
            stream.transforms.add(record.message, is_static=roles[record.topic] == STATIC_TF_TOPIC)
        except UniflowError as error:
            report.invalid_transform = str(error)

    # Static transforms hold for all time, however late they were recorded. Of two for one link, the first starts.
    for record in reversed(list(bag.read([name for name in roles if roles[name] == STATIC_TF_TOPIC]))):
        store(record)
    for record in bag.read({topic, *roles}):
        if record.topic == topic:
            try:
                cloud = Cloud.from_message(record.message)
            except UniflowError as error:
                raise UniflowError(f"{topic} at {record.time_ns / 1e9:.3f} s: {error}") from None
            yield record.time_ns, cloud
        else:
            store(record)
            out.write_transforms(roles[record.topic], record.time_ns, record.message)
            yield record.time_ns, None


def _place(
    events: Iterable[tuple[int, Cloud | None]], stream: FlowStream, timeout_s: float, report: Report
) -> Iterator[tuple[int, Cloud, Placement | None]]:
    """Hold each cloud, in order, until its transform is there or the bag has run on for the timeout."""
    waiting: deque[tuple[int, Cloud]] = deque()

    def release(now_ns: float) -> Iterator[tuple[int, Cloud, Placement | None]]:
        while waiting:
            time_ns, cloud = waiting[0]
            try:
                placement = stream.place(cloud)
            except TransformError as error:
                if now_ns - time_ns <= timeout_s * 1e9:
                    return
                placement, report.unplaced = None, str(error)
            waiting.popleft()
            yield time_ns, cloud, placement

    for time_ns, cloud in events:
        if cloud is not None:
            waiting.append((time_ns, cloud))
        yield from release(time_ns)
    yield from release(float("inf"))
