cmake_minimum_required(VERSION 3.21)
project(cpp_consumer CXX)

find_package(owr_perception REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer ${owr_perception_TARGETS})
