# A host that finds an installed kreg:  cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(host LANGUAGES CXX)

find_package(kreg 0.1 REQUIRED)
add_executable(host ../gemm.cpp)
target_compile_features(host PRIVATE cxx_std_20)
target_link_libraries(host PRIVATE kreg::kreg)
