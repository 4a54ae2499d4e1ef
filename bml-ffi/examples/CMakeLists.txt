# Builds the example against an installed bml:
#
#   cmake -S bml-ffi/examples -B build -DCMAKE_PREFIX_PATH=$HOME/.local
#   cmake --build build && (cd build && ctest)

cmake_minimum_required(VERSION 3.13)
project(ring C)

find_package(bml 0.1 CONFIG REQUIRED COMPONENTS command)

add_executable(ring ring.c)
target_compile_features(ring PRIVATE c_std_11)
target_link_libraries(ring PRIVATE bml::bml)

enable_testing()
add_test(NAME ring COMMAND bml::command run -n 2 -- $<TARGET_FILE:ring> 1)
