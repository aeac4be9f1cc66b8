#include "cuda_streams.h"

namespace weft::test {
namespace {

constexpr const char* spin_source = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry test_spin(.param .u64 word)
{
    .reg .pred %zero;
    .reg .b32 %value;
    .reg .b64 %address;
    ld.param.u64 %address, [word];
again:
    ld.volatile.global.u32 %value, [%address];
    setp.eq.u32 %zero, %value, 0;
    @%zero bra again;
    ret;
}
)";

struct SpinModule {
    SpinModule()
    {
        const Using scope;
        CUmodule module = nullptr;
        must(DRIVER(cuMemHostRegister)(words.bytes.data(), words.bytes.size(),
                                       CU_MEMHOSTREGISTER_DEVICEMAP));
        must(DRIVER(cuModuleLoadData)(&module, spin_source));
        must(DRIVER(cuModuleGetFunction)(&function, module, "test_spin"));
    }

    Pages words{4 * kib}; ///< One for each launch.
    size_t launches = 0;
    CUfunction function = nullptr;
};

SpinModule& spin_module()
{
    static SpinModule& loaded = *new SpinModule;
    return loaded;
}

} // namespace

CUstream create_stream(unsigned flags)
{
    const Using scope;
    CUstream stream = nullptr;
    must(DRIVER(cuStreamCreate)(&stream, flags));
    return stream;
}

bool is_idle(CUstream stream)
{
    const Using scope;
    return DRIVER(cuStreamQuery)(stream) == CUDA_SUCCESS;
}

Kernel::Kernel(CUstream stream, std::chrono::milliseconds time)
{
    SpinModule& loaded = spin_module();
    auto* word = reinterpret_cast<unsigned*>(loaded.words.bytes.data()) + loaded.launches++;
    void* arguments[] = {&word};
    const Using scope;
    must(DRIVER(cuLaunchKernel)(loaded.function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
    timer_ = std::jthread([this, word, time, stopped = stop_.get_future()] {
        has_ended_ = stopped.wait_for(time) == std::future_status::timeout;
        __atomic_store_n(word, 1, __ATOMIC_RELEASE);
    });
}

void Kernel::load()
{
    spin_module();
}

} // namespace weft::test
