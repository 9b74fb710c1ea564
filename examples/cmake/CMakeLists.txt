# cmake -B build -DPOSTLINK_TRAINING=ON && cmake --build build
# postlink train build/calculator -o calculator.profile -- {} --selftest
# cmake -B build -DPOSTLINK_TRAINING=OFF && cmake --build build
cmake_minimum_required(VERSION 3.21)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(calculator CXX)

# A project of your own keeps a copy of this file.
include(../../wrapper/Postlink.cmake)

add_executable(calculator ../cpp/calculator.cc)
target_compile_features(calculator PRIVATE cxx_std_17)
postlink_optimize(calculator PROFILE calculator.profile)
