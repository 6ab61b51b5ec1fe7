# A program that holds the library once for each config in the table.
cmake_minimum_required(VERSION 3.16)
project(program C)
find_package(OpenMP REQUIRED)

add_executable(program main.c)
target_include_directories(program PRIVATE ../library/include)

include(blur_table.cmake)
file(GLOB sources ../library/src/*.c)
foreach(id ${blur_CONFIGS})
  add_library(blur_${id} STATIC ${sources})
  target_include_directories(blur_${id} PRIVATE ../library/include)
  target_compile_options(blur_${id} PRIVATE "SHELL:${blur_${id}_FLAGS}")
  # Every function that the library exports gets the config's number, so that the copies stay apart.
  foreach(name blur blur_down blur_across)
    target_compile_definitions(blur_${id} PRIVATE ${name}=${name}_${id})
  endforeach()
  target_link_libraries(blur_${id} PUBLIC OpenMP::OpenMP_C)
  target_link_libraries(program PRIVATE blur_${id})
endforeach()
