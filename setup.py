"""Metadata lives here, because Humble's setuptools predates pyproject.toml's [project] table."""

from glob import glob

from setuptools import find_packages, setup

NAME = "uniflow_ros"
NETWORKS = ["huggingface_hub>=0.24", "torch>=2.6"]

setup(
    name=NAME,
    version="0.1.0",
    description="LiDAR scene flow: every point's velocity, in real time, from PointCloud2 and TF.",
    license="MIT",
    python_requires=">=3.10",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={
        "uniflow_core": ["py.typed", "models/default.safetensors", "tracking/existence.safetensors"],
        "uniflow_train": ["coverage/*.html"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        *((f"share/{NAME}/{folder}", glob(f"{folder}*.*")) for folder in glob("config/**/", recursive=True)),
        # Not a console script: that would name the Python that ran colcon, and miss the venv's libraries.
        (f"lib/{NAME}", ["scripts/flow_node"]),
    ],
    entry_points={"console_scripts": ["uniflow_train = uniflow_train.cli:main"]},
    install_requires=[
        # Numba imports coverage if it is there, and fails on the older one that apt's colcon brings.
        "coverage>=7.6.1",
        "kiss-icp>=1.2.3",
        "matplotlib>=3.8.4",
        "mcap>=1.1",
        "numba>=0.60",
        "numpy>=1.26",
        "pillow>=10",
        "pydantic>=2.6",
        "pypcd4>=1.2",
        "python-neo-lzf>=0.3.5",
        "pyyaml>=6",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4.3",
        "scipy>=1.13",
        "typer>=0.19",
        "zstandard>=0.22",
    ],
    extras_require={
        "networks": NETWORKS,
        "train": [
            *NETWORKS,
            "h5py>=3.11",
            "ijson>=3.2",
            "jinja2>=3",
            "lightning>=2.6",
            "pyarrow>=15",
            "pypng>=0.20220715",
            "tensorboard>=2.17",
            "threadpoolctl>=3.1",
        ],
        "rerun": ["rerun-sdk>=0.47"],
        "icp-flow": ["hdbscan>=0.8.40"],
        "linefit": ["linefit>=1.1"],
        "triton": [*NETWORKS, "triton>=3.2"],
        "spconv": [*NETWORKS, "spconv>=2.3.8"],
        "spconv-cu120": [*NETWORKS, "spconv-cu120", "numpy<2"],
        "spconv-cu126": [*NETWORKS, "spconv-cu126>=2.3.8"],
    },
    zip_safe=False,
)
