# The node's parameters, at their defaults. docs/reference/settings.md explains each.
/**:
  ros__parameters:
    cloud_topics: [points]
    scan_topics: ""
    input_reliability: best_effort
    publish_tf: false
    ego_motion: auto
    refine_odometry: true
    odom_frame: odom
    base_frame: base_link
    tf_timeout_s: 0.5
    min_confidence: 0.0
    scan_frame: ""
    sync_window_s: 0.06
    sync_timeout_s: 0.3
    robot_radius_m: 0.25
    robot_speed_m_s: 0.5
    prediction_horizon_s: 5.0
    deskew: true
    point_time_field: ""
    point_time_unit: auto
    point_time_origin: auto
    body_box_m: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    model: ""
    device: auto
    backend: auto
    precision: float32
    range_m: 0.0
    moving_speed_m_s: 0.5
    min_range_m: 0.5
    min_scan_range_m: 0.1
    max_gap_s: 0.5
