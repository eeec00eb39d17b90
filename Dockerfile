# The node, with its kernels compiled. docs/guides/docker.md says how to run it.
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]

ARG APT_PACKAGES=""
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 python3-venv ${APT_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=""
ENV PATH=/opt/uniflow/venv/bin:${PATH}
RUN /usr/bin/python3 -m venv --system-site-packages /opt/uniflow/venv \
    && pip install --no-cache-dir --upgrade pip \
    && if [ -n "${TORCH_INDEX}" ]; then pip install --no-cache-dir --index-url "${TORCH_INDEX}" torch; fi

WORKDIR /opt/uniflow
COPY . src/uniflow_ros
RUN source "/opt/ros/${ROS_DISTRO}/setup.bash" \
    && pip install --no-cache-dir ./src/uniflow_ros "numpy<2" "setuptools<80" "packaging>=24.2" \
        ${TORCH_INDEX:+"./src/uniflow_ros[networks]"} \
    && python -m colcon build \
    && source install/setup.bash \
    && python -m uniflow_train warm-up \
    && rm -rf build log src

ENTRYPOINT ["/bin/bash", "-c", "source /opt/uniflow/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "uniflow_ros", "flow.launch.py"]
