// The CUDA driver as an application uses it. It is loaded on first use, so that one program runs
// on a real GPU and on the stand-in, and so that a test can choose when it appears.
#pragma once

#include "doubles/cuda/controls.h"
#include "gtest/api/support/buffer.h"

#include <cuda.h>

#define NAME_OF(function) #function
/// A function of the driver, in the version that <cuda.h> picks, or a control of the stand-in.
#define DRIVER(function)                                                                           \
    reinterpret_cast<decltype(&(function))>(::weft::test::driver_function(NAME_OF(function)))

#define SKIP_ON_HARDWARE(reason)                                                                   \
    if (!::weft::test::on_double())                                                                \
    GTEST_SKIP() << "only the stand-in driver " reason

namespace weft::test {

/// Why no test can run, or nothing. It starts the driver.
std::string why_no_gpu();
bool on_double();
void* driver_function(const char* name);
void must(CUresult result, Caller caller = Caller());

/// Has a call of the stand-in fail until the test ends.
void break_call(const char* name, CUresult result = CUDA_ERROR_UNKNOWN, unsigned after = 0);
void break_copies();
/// Makes the stand-in's streams slow. On hardware it does nothing.
void slow_down(unsigned milliseconds);
/// How many copies and kernels the stand-in has been given.
uint64_t submissions();

CUcontext primary_context(int device = 0);
CUcontext current_context();
size_t free_device_memory();

/// Makes a context current for a while. Otherwise a test's threads have none.
class Using {
public:
    explicit Using(CUcontext context = primary_context());
    Using(const Using&) = delete;
    ~Using();
};

using OwnContext = std::unique_ptr<CUctx_st, void (*)(CUcontext)>;
/// A context that is neither primary nor current.
OwnContext create_context(int device = 0);

/// Runs `work` on the tests' own stream, which waits for no other, and waits for it.
void on_stream(const std::function<void(CUstream)>& work);
void upload(uint64_t address, ConstBytes bytes);
void download(uint64_t address, Bytes bytes);

/// Anonymous pages, at `address` if that is given and free.
class Pages {
public:
    explicit Pages(size_t size, uint64_t address = 0);
    Pages(const Pages&) = delete;
    ~Pages();

    uint64_t address() const { return address_of(bytes.data()); }

    Bytes bytes;
};

} // namespace weft::test
