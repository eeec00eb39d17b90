"""Start the node: `ros2 run uniflow_ros flow_node`, or `python -m uniflow_ros`."""

import gc
import os
import sys

from uniflow_core.common.errors import UniflowError, is_out_of_memory, missing_module
from uniflow_ros.signals import on_ending


def main() -> None:
    """Run until SIGINT, SIGTERM or SIGHUP, which end the node with status 0."""
    # While the libraries load there is nothing to finish, and some of them would swallow an exception.
    on_ending(lambda: os._exit(0))
    try:
        gc.disable()  # What the libraries create lives on, so looking through it again and again is wasted.
        from uniflow_ros.node import run

        gc.freeze()
        gc.enable()
        run()
    except UniflowError as error:
        sys.exit(f"flow_node: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"flow_node: {missing_module(error, 'source ROS 2, and activate the venv that holds uniflow_ros')}")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("flow_node: memory ran out: free some, or raise the container's limit")


if __name__ == "__main__":
    main()
