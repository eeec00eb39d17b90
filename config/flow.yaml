# The node's parameters, at their defaults. docs/settings.md explains each.
/**:
  ros__parameters:
    cloud_topics: [points]
    input_reliability: best_effort
    ego_motion: tf
    odom_frame: odom
    base_frame: base_link
    tf_timeout_s: 0.5
    model: ""
    device: auto
    backend: auto
    precision: float32
    range_m: 0.0
    moving_speed_m_s: 0.5
    min_range_m: 0.5
    max_gap_s: 0.5
