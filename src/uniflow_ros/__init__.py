"""The ROS 2 node. Its topics and parameters are the public interface, not these modules."""
