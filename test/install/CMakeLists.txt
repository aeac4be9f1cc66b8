cmake_minimum_required(VERSION 3.13)
project(hello C)

find_package(${PACKAGE} ${VERSION} CONFIG REQUIRED PATHS ${LIBDIR}/cmake NO_DEFAULT_PATH)
add_executable(hello hello.c)
target_link_libraries(hello ${TARGETS})
