# The cases for a real GPU, which run.sh builds with nvcc. The C files are compiled here too, so
# that CI checks them.

check_LTLIBRARIES += test/gpu_cases/libcases.la
test_gpu_cases_libcases_la_SOURCES = \
    test/gpu_cases/capture.c \
    test/gpu_cases/cases.h \
    test/gpu_cases/default_stream.c \
    test/gpu_cases/device_api.h \
    test/gpu_cases/gpu.h \
    test/gpu_cases/kernel_puts.c \
    test/gpu_cases/kernels.c \
    test/gpu_cases/kinds.c \
    test/gpu_cases/lifetime.c \
    test/gpu_cases/main.c \
    test/gpu_cases/operations.c \
    test/gpu_cases/operations.h \
    test/gpu_cases/pair.c \
    test/gpu_cases/pair.h \
    test/gpu_cases/stream_order.c \
    test/gpu_cases/verdict.c \
    test/gpu_cases/verdict.h
test_gpu_cases_libcases_la_LDFLAGS =
