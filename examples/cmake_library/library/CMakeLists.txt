# An ordinary library, which knows nothing of kerndyno.
cmake_minimum_required(VERSION 3.16)
project(blur C)

add_library(blur src/blur.c src/across.c src/down.c)
set_target_properties(blur PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(blur PUBLIC include)

find_package(OpenMP)
if(OpenMP_C_FOUND)
  target_link_libraries(blur PUBLIC OpenMP::OpenMP_C)
endif()
