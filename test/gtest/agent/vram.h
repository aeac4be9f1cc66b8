// What the agent's tests with a GPU share.
#pragma once

#include "support.h"

#include "gtest/gpu/cuda_gpu.h"

namespace weft::test::agents {

/// The seed 0 leaves it blank.
class Allocation {
public:
    Allocation(size_t size, uint64_t seed) : size(size)
    {
        const Using context;
        must(DRIVER(cuMemAlloc)(&address, size));
        gpu().upload(address, seed != 0 ? Buffer(size, seed) : Buffer(size));
    }
    Allocation(const Allocation&) = delete;
    ~Allocation()
    {
        const Using context;
        EXPECT_EQ(DRIVER(cuMemFree)(address), CUDA_SUCCESS);
    }

    const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(address); }
    Buffer contents() const
    {
        Buffer copy(size);
        gpu().download(address, copy.bytes());
        return copy;
    }

    CUdeviceptr address = 0;
    size_t size;
};

struct Vram : Allocation {
    Vram(Agent& owner, size_t bytes, uint64_t seed = 0)
        : Allocation(bytes, seed), region(owner.register_memory(Kind::vram, data(), bytes))
    {}

    agent::Region region;
};

class Gpu : public ApiTest {
protected:
    static agent::Options with_cuda(const std::string& transports)
    {
        return {.ucx = {{"TLS", transports}}};
    }

    Gpu() { EXPECT_EQ(gpu().why_absent(), ""); }
    ~Gpu() override
    {
        EXPECT_EQ(current_context(), nullptr);
        if (on_double()) {
            CONTROL(gpu_double_reset)();
            EXPECT_STREQ(CONTROL(gpu_double_take_offences)(), "");
        }
    }
};

} // namespace weft::test::agents
