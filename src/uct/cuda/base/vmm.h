// The owned pieces of CUDA's virtual memory management. None of them belongs to a context.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// A reference to physical memory. Its mappings keep that memory without it.
class VmmHandle : NonMovable {
public:
    /// New memory.
    VmmHandle(const CUmemAllocationProp& properties, std::size_t length);
    /// What is mapped at an address.
    explicit VmmHandle(std::uint64_t address);
    /// What another process exported.
    VmmHandle(void* shared, CUmemAllocationHandleType type);
    ~VmmHandle();

    CUmemGenericAllocationHandle get() const { return handle_; }

private:
    CUmemGenericAllocationHandle handle_ = 0;
};

/// Reserved addresses, which are filled from the front.
class VmmRange : NonMovable {
public:
    explicit VmmRange(std::size_t length);
    /// Takes over a full range that was given up with leak().
    VmmRange(std::uint64_t base, std::size_t length) : base_(base), length_(length), mapped_(length)
    {}
    ~VmmRange();

    std::uint64_t base() const { return base_; }

    void append(const VmmHandle& memory, std::size_t length);
    void open_to(CUdevice device);
    void leak() { length_ = mapped_ = 0; }

private:
    CUdeviceptr base_ = 0;
    std::size_t length_;
    std::size_t mapped_ = 0;
};

} // namespace weft::uct::cuda
