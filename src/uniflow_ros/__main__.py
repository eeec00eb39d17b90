"""Start the node: `ros2 run uniflow_ros flow_node`, or `python -m uniflow_ros`."""

import signal
import sys
import threading

from uniflow_core.errors import UniflowError, missing_module


def main() -> None:
    """Run until SIGINT or SIGTERM, which end the node with status 0."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        from uniflow_ros.node import run

        run(stop)
    except UniflowError as error:
        sys.exit(f"flow_node: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"flow_node: {missing_module(error, 'source ROS 2, and activate the venv that holds uniflow_ros')}")


if __name__ == "__main__":
    main()
