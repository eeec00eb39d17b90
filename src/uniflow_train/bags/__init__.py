"""Reading, writing and annotating rosbags, without ROS."""
