"""Follow the README's install lines in a mock of Ubuntu with ROS 2, up to the node's start. It needs micromamba.

    python test/support/mock_install.py humble FOLDER    # Ubuntu 22.04, Python 3.10
    python test/support/mock_install.py jazzy FOLDER     # Ubuntu 24.04, Python 3.12

FOLDER/usr is the system's Python, with the versions that apt installs beside ROS and colcon, and FOLDER/ros is ROS.
Both are built once, which needs make and g++. FOLDER/home is made anew for each run. These parts are stand-ins:

- Python comes from conda-forge and its packages from PyPI, so neither has Ubuntu's patches.
- ROS is Jazzy's rclpy from PyPI, for both systems.
- `sudo` and `rviz2` do nothing, and `ros2 launch` starts the installed node without the launch file.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHONS = {"humble": "3.10", "jazzy": "3.12"}
APT_VERSIONS = {  # In Ubuntu 22.04, and in 24.04.
    "attrs": ("21.2.0", "23.2.0"),
    "certifi": ("2020.6.20", "2023.11.17"),
    "click": ("8.0.3", "8.1.6"),
    "contourpy": (None, "1.1.1"),  # 24.04 has 1.0.7, of which PyPI has no wheel for Python 3.12.
    "coverage": ("6.2", "7.4.4"),
    "cycler": ("0.11.0", "0.11.0"),
    "docutils": ("0.17.1", "0.20.1"),
    "empy": ("3.3.4", "3.3.4"),
    "fonttools": ("4.29.1", "4.46.0"),
    "idna": ("2.10", "3.6"),  # PyPI's requests refuses 22.04's 3.3.
    "importlib-metadata": ("4.6.4", "4.12.0"),
    "jinja2": ("3.0.3", "3.1.2"),
    "kiwisolver": ("1.3.2", "1.4.5"),
    "lark": ("1.1.1", "1.1.9"),
    "lz4": ("3.1.10", "4.3.3"),  # The nearest wheels to 3.1.3 and 4.0.2.
    "markupsafe": ("2.0.1", "2.1.5"),
    "matplotlib": ("3.5.1", "3.7.3"),  # The nearest wheel to 24.04's 3.6.3.
    "more-itertools": ("8.10.0", "10.2.0"),
    "mpmath": ("1.2.1", "1.2.1"),
    "numpy": ("1.21.5", "1.26.4"),
    "packaging": ("21.3", "24.0"),
    "pillow": ("9.0.1", "10.2.0"),
    "pip": ("22.0.2", "24.0"),
    "pluggy": ("0.13.0", "1.4.0"),
    "psutil": ("5.9.0", "5.9.8"),
    "pygments": ("2.11.2", "2.17.2"),
    "pyparsing": ("2.4.7", "3.1.1"),
    "pytest": ("6.2.5", "7.4.4"),
    "pytest-cov": ("3.0.0", "4.1.0"),
    "python-dateutil": ("2.8.1", "2.8.2"),
    "pyyaml": ("5.3.1", "6.0.1"),  # 22.04's 5.4.1 no longer builds from PyPI.
    "requests": ("2.25.1", "2.31.0"),
    "rich": (None, "13.7.1"),
    "scipy": ("1.8.0", "1.11.4"),
    "setuptools": ("59.6.0", "68.1.2"),
    "sympy": ("1.9", "1.12"),
    "typing-extensions": ("3.10.0.2", "4.10.0"),
    "zipp": ("1.0.0", "1.0.0"),
}
NOT_ROS = r"catkin.pkg|cmake|docutils|empy|lark.*|numpy|packaging|pip|pyparsing|python.dateutil|pyyaml|setuptools|six"
STAND_INS = """
sudo() { :; }
rviz2() { :; }
ros2() { exec ~/ros2_ws/install/uniflow_ros/lib/uniflow_ros/flow_node --ros-args --remap "${@:4}"; }
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def installed(prefix):
    listing = subprocess.check_output([prefix / "bin/python3", "-m", "pip", "list", "--format=json"])
    return {each["name"] for each in json.loads(listing)}


def install_lines(page):
    """Return the block of a page that installs the node."""
    blocks = re.findall(r"```bash\n(.*?)```", page.read_text(), re.DOTALL)
    (block,) = (each for each in blocks if "colcon build" in each)
    return block


def build_system(distro, usr):
    """Make a Python that holds apt's packages, and whose venvs start with apt's pip and setuptools."""
    version = PYTHONS[distro]
    column = list(PYTHONS).index(distro)
    pins = {name: versions[column] for name, versions in APT_VERSIONS.items() if versions[column]}
    packages = [f"python={version}", "pip"]
    run("micromamba", "create", "--quiet", "--yes", "--prefix", usr, "--channel", "conda-forge", *packages)
    pip = [usr / "bin/python3", "-m", "pip", "--quiet"]
    run(*pip, "uninstall", "--yes", *installed(usr) - {"pip"})

    ensurepip = usr / f"lib/python{version}/ensurepip"
    seeds = [f"{name}=={pins[name]}" for name in ("pip", "setuptools")]
    run(*pip, "download", "--no-deps", "--dest", ensurepip / "_bundled", *seeds)
    module = ensurepip / "__init__.py"
    text = re.sub(
        r'^(_(PIP|SETUPTOOLS)_VERSION) = ".*"',
        lambda match: f'{match[1]} = "{pins[match[2].lower()]}"',
        module.read_text(),
        flags=re.MULTILINE,
    )
    module.unlink()  # It is a hard link into micromamba's cache.
    module.write_text(text)
    run(*pip, "install", "colcon-common-extensions", *(f"{name}=={pin}" for name, pin in pins.items()))


def build_ros(distro, usr, ros):
    """Lay ROS out as apt does: alone in a prefix that `setup.bash` puts on the paths."""
    run(usr / "bin/python3", "-m", "venv", "--clear", "--upgrade-deps", ros)
    pip = [ros / "bin/python3", "-m", "pip", "--quiet"]
    requirements = (ROOT / "test/support/requirements.txt").read_text().splitlines()
    run(*pip, "install", "numpy<2", *(line for line in requirements if line.startswith(("ros-", "catkin", "cmake"))))
    run("make", "--directory", ROOT, f"VENV={ros}", f"--old-file={ros}/.tools", ros / "messages/tf2_msgs.built")
    run(*pip, "uninstall", "--yes", *(name for name in installed(ros) if re.fullmatch(NOT_ROS, name.lower())))
    (packages,) = ros.glob("lib/python3*/site-packages")
    libraries = ":".join(map(str, [ros / "lib", *packages.glob("ros_*.libs")]))
    line = f"export ROS_DISTRO={distro} AMENT_PREFIX_PATH={ros} PYTHONPATH={packages} LD_LIBRARY_PATH={libraries}\n"
    for name in ("local_setup.bash", "setup.bash"):
        (ros / name).write_text(line)


def new_home(home):
    """Make a home with the checkout in a workspace, and return the environment of a terminal there."""
    shutil.rmtree(home, ignore_errors=True)
    checkout = home / "ros2_ws/src/uniflow_ros"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, checkout / name)
    inherited = {name: value for name, value in os.environ.items() if re.match(r"(?i)PIP_|SSL_|\w+_PROXY", name)}
    return inherited | {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "PIP_CACHE_DIR": str(home.with_name("pip")),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_DOMAIN_ID": "17",
        "ROS_PYTHON_CHECK_FIELDS": "1",
    }


def follow(lines, folder):
    """Run the lines in a new home, and end the node once it is ready. Return what went wrong, if anything did."""
    lines = re.sub(r"/opt/ros/\w+", str(folder / "ros"), lines.replace("/usr/bin/", f"{folder}/usr/bin/"))
    command = ["bash", "-e", "-c", f"{STAND_INS}\n{lines}"]
    environment = new_home(folder / "home")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    log = ""
    with subprocess.Popen(command, cwd=folder / "home", env=environment, **pipes) as shell:
        for line in shell.stdout:
            print(line, end="", flush=True)
            log += line
            if "[flow_node]: ready on" in line:
                shell.send_signal(signal.SIGINT)
    if shell.returncode or "[flow_node]: ready on" not in log:
        return f"the lines ended with status {shell.returncode}"
    if "Ready to run" not in log or "[flow_node]: compiling" in log:
        return "warm-up did not compile the node's kernels"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("distro", choices=PYTHONS)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--page", type=Path, default=ROOT / "README.md", help="such as an earlier release's README")
    given = parser.parse_args()
    if not (given.folder / "ros/setup.bash").exists():
        build_system(given.distro, given.folder / "usr")
        build_ros(given.distro, given.folder / "usr", given.folder / "ros")
    if fault := follow(install_lines(given.page), given.folder):
        sys.exit(f"{given.distro}: {fault}")
    print(f"{given.distro}: the install, warm-up and the node's start all worked")


if __name__ == "__main__":
    main()
