# Nav2 on ROS 2 Jazzy, for a differential-drive robot among people. docs/guides/nav2.md explains it.
# Whatever is not listed keeps the default in Nav2's source. Lines marked ROBOT describe your robot.
#
# /scan must hold every obstacle, people too. Whatever prevents a collision reads it, and never the node's output.
# Heights are measured in the odom or map frame, whose z can drift. So no source has a lower limit near the floor.

amcl:
  ros__parameters:
    base_frame_id: base_link
    scan_topic: /flow/static_scan

slam_toolbox:
  ros__parameters:
    base_frame: base_link
    scan_topic: /flow/static_scan
    max_laser_range: 20.0
    map_update_interval: 5.0

bt_navigator:
  ros__parameters:
    odom_topic: /odom  # ROBOT: /flow/odometry, if the node's publish_tf gives the odometry.
    error_code_names: [compute_path_error_code, follow_path_error_code]

controller_server:
  ros__parameters:
    odom_topic: /odom  # ROBOT: as above.
    controller_frequency: 20.0
    failure_tolerance: 0.3
    controller_plugins: [FollowPath]
    FollowPath:
      plugin: nav2_mppi_controller::MPPIController
      motion_model: DiffDrive
      vx_max: 0.5  # ROBOT: give the node the same robot_speed_m_s.
      vx_min: -0.35  # ROBOT
      vy_max: 0.0
      wz_max: 1.9  # ROBOT
      ax_max: 3.0
      ax_min: -3.0
      az_max: 3.5
      time_steps: 56
      model_dt: 0.05
      batch_size: 1000
      regenerate_noises: true
      vx_std: 0.2
      wz_std: 0.6  # Wide enough to find a way round a person.
      temperature: 0.3
      gamma: 0.015
      prune_distance: 1.7
      critics:
        - ConstraintCritic
        - CostCritic
        - GoalCritic
        - GoalAngleCritic
        - PathAlignCritic
        - PathFollowCritic
        - PathAngleCritic
        - PreferForwardCritic
      ConstraintCritic:
        cost_weight: 4.0
      CostCritic:
        cost_weight: 55.0  # Far above the usual 3.81, or the robot would drive through the predicted costs.
        collision_cost: 1000000.0
        near_goal_distance: 0.5
      GoalCritic:
        cost_weight: 5.0
        threshold_to_consider: 1.4
      GoalAngleCritic:
        cost_weight: 3.0
        threshold_to_consider: 0.5
      PathAlignCritic:
        cost_weight: 2.0  # Low, so that the robot leaves its route to step aside.
        threshold_to_consider: 0.5
        offset_from_furthest: 20
        max_path_occupancy_ratio: 0.05
        trajectory_point_step: 4
      PathFollowCritic:
        cost_weight: 8.0  # High enough to pull the robot through a narrow gap.
        threshold_to_consider: 1.4
        offset_from_furthest: 5
      PathAngleCritic:
        cost_weight: 2.0
        threshold_to_consider: 0.5
        offset_from_furthest: 4
        max_angle_to_furthest: 1.0
      PreferForwardCritic:
        cost_weight: 5.0
        threshold_to_consider: 0.5

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.25  # ROBOT: give the node the same robot_radius_m.
      rolling_window: true
      width: 5
      height: 5
      resolution: 0.05
      update_frequency: 10.0
      # Without these two, the predicted layer would erase the obstacles, and its own costs would be read as free.
      use_maximum: true
      trinary_costmap: false
      plugins: [obstacle_layer, predicted_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -100.0
        max_obstacle_height: 100.0
        observation_sources: scan floor
        scan:
          topic: /scan
          data_type: LaserScan
          marking: true
          clearing: true
          min_obstacle_height: -100.0
          max_obstacle_height: 100.0
          obstacle_max_range: 2.5
          raytrace_max_range: 3.5
        # A 3D LiDAR's rays to the floor clear the trail of a person who has no wall behind them.
        floor:
          topic: /flow/static
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -100.0
          max_obstacle_height: 2.0
          raytrace_max_range: 3.5
      predicted_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /flow/predicted_occupancy
        map_subscribe_transient_local: true
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.6
        cost_scaling_factor: 25.0  # Steep, or with CostCritic's high weight the robot would stop at every door.

# The route ignores people who walk past. One who keeps standing becomes an obstacle, and the route goes round.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.25  # ROBOT
      resolution: 0.05
      update_frequency: 1.0
      track_unknown_space: true
      plugins: [static_layer, obstacle_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -100.0
        observation_sources: obstacles floor
        obstacles:
          topic: /flow/static_obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -100.0
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
        floor:
          topic: /flow/static
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -100.0
          max_obstacle_height: 2.0
          raytrace_max_range: 6.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.7
        cost_scaling_factor: 3.0

velocity_smoother:
  ros__parameters:
    max_velocity: [0.5, 0.0, 1.9]  # ROBOT
    min_velocity: [-0.35, 0.0, -1.9]  # ROBOT
    max_accel: [2.5, 0.0, 3.2]  # ROBOT
    max_decel: [-2.5, 0.0, -3.2]  # ROBOT

collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.2
    source_timeout: 1.0
    polygons: [approach]
    approach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.2
      simulation_time_step: 0.1
      min_points: 4
    observation_sources: [scan]
    scan:
      type: scan
      topic: /scan

# Nav2's launch files start this server, and it fails without a plugin.
docking_server:
  ros__parameters:
    dock_plugins: [dock]
    dock:
      plugin: opennav_docking::SimpleChargingDock
