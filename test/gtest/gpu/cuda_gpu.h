// What CUDA's own tests need of its driver.
#pragma once

#include "gpu.h"

#include <cuda.h>

#define DRIVER(function) CALL_OF(::weft::test::cuda_gpu(), function)

namespace weft::test {

void must(CUresult result, Caller caller = Caller());

CUcontext primary_context(int device = 0);
CUcontext current_context();
size_t free_device_memory();
/// Maps new VMM memory that lies on the GPU `home`, unless on the host, and is open to `user`.
void map_new_handle(uint64_t address, size_t size, Source source, int home, int user);

/// Adjacent handles, of which every third is twice as long as the others.
class ManyHandles {
public:
    explicit ManyHandles(size_t count, Source source = Source::vmm);
    ManyHandles(const ManyHandles&) = delete;
    ~ManyHandles();

    static size_t offset_of(size_t handle) { return (handle + handle / 3) * granule; }
    uint64_t edge(size_t handle) const { return base_ + offset_of(handle); }
    size_t size() const { return size_; }
    void replace(size_t handle) const;

private:
    Source source_;
    CUdeviceptr base_ = 0;
    size_t size_;
};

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

} // namespace weft::test
