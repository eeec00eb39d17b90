cmake_minimum_required(VERSION 3.20)
project(people_msgs)
set(USES geometry_msgs std_msgs)
include(../generate.cmake)
