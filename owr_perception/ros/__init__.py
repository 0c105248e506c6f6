"""The ROS 2 nodes: thin ways in to the two pipelines."""
