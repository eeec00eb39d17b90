<?xml version="1.0"?>
<package format="3">
  <name>people_msgs</name>
  <version>0.0.0</version>
  <description>People for the tests, since PyPI's ROS wheels lack it.</description>
  <maintainer email="none@example.invalid">UniFlow for ROS 2 contributors</maintainer>
  <license>MIT</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
