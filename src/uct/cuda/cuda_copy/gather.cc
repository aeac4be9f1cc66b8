#include "uct/cuda/cuda_copy/gather.h"

#include "ucs/base/text.h"
#include "uct/cuda/base/context.h"

namespace weft::uct::cuda {
namespace {

constexpr unsigned threads = 128; // The kernel's strides are multiples of this.

static_assert(offsetof(Copy, to) == 0 && offsetof(Copy, from) == 8 &&
              offsetof(Copy, length) == 16 && sizeof(Copy) == 24);

// The driver compiles this for whichever GPU it finds. Each copy is a head of single bytes up to
// the destination's first 16-byte boundary, a body of 16-byte units, and a tail of single bytes.
constexpr const char* source = R"(
.version 6.0
.target sm_50
.address_size 64

.visible .entry weft_gather(.param .u64 list) .maxntid 128, 1, 1
{
    .shared .align 8 .u64 entry[3];
    .reg .pred %p<4>;
    .reg .b32 %thread, %length, %edge, %left, %shift, %slot, %w<16>;
    .reg .b64 %to, %from, %x, %y;

    // The list is across the bus, so three threads fetch the entry in one read for them all.
    mov.u32         %thread, %tid.x;
    setp.lt.u32     %p0, %thread, 3;
    mov.u32         %w0, %ctaid.x;
    mad.lo.u32      %w0, %w0, 3, %thread;
    ld.param.u64    %x, [list];
    mad.wide.u32    %x, %w0, 8, %x;
    mov.u32         %slot, entry;
    mad.lo.u32      %slot, %thread, 8, %slot;
    @%p0 ld.global.u64 %y, [%x];
    @%p0 st.shared.u64 [%slot], %y;
    bar.sync        0;
    ld.shared.u64   %to, [entry];
    ld.shared.u64   %from, [entry+8];
    ld.shared.u32   %length, [entry+16];

    // The head.
    cvt.u32.u64     %edge, %to;
    neg.s32         %edge, %edge;
    and.b32         %edge, %edge, 15;
    min.u32         %edge, %edge, %length;
    setp.lt.u32     %p0, %thread, %edge;
    cvt.u64.u32     %y, %thread;
    add.u64         %x, %from, %y;
    add.u64         %y, %to, %y;
    @%p0 ld.global.u8 %w0, [%x];
    @%p0 st.global.u8 [%y], %w0;
    cvt.u64.u32     %x, %edge;
    add.u64         %from, %from, %x;
    add.u64         %to, %to, %x;
    sub.u32         %length, %length, %edge;

    // The tail.
    and.b32         %edge, %length, 0xfffffff0;
    add.u32         %edge, %edge, %thread;
    setp.lt.u32     %p0, %edge, %length;
    cvt.u64.u32     %y, %edge;
    add.u64         %x, %from, %y;
    add.u64         %y, %to, %y;
    @%p0 ld.global.u8 %w0, [%x];
    @%p0 st.global.u8 [%y], %w0;

    // The body. %left counts the units from this thread's next one to the end.
    shr.u32         %left, %length, 4;
    sub.s32         %left, %left, %thread;
    setp.le.s32     %p0, %left, 0;
    @%p0 ret;
    mad.wide.u32    %from, %thread, 16, %from;
    mad.wide.u32    %to, %thread, 16, %to;
    cvt.u32.u64     %shift, %from;
    and.b32         %shift, %shift, 15;
    setp.ne.u32     %p0, %shift, 0;
    @%p0 bra        skewed;

aligned:            // Four loads are in flight at once, to hide the memory's latency.
    setp.gt.s32     %p1, %left, 128;
    setp.gt.s32     %p2, %left, 256;
    setp.gt.s32     %p3, %left, 384;
    ld.global.v4.u32      {%w0, %w1, %w2, %w3}, [%from];
    @%p1 ld.global.v4.u32 {%w4, %w5, %w6, %w7}, [%from+2048];
    @%p2 ld.global.v4.u32 {%w8, %w9, %w10, %w11}, [%from+4096];
    @%p3 ld.global.v4.u32 {%w12, %w13, %w14, %w15}, [%from+6144];
    st.global.v4.u32      [%to], {%w0, %w1, %w2, %w3};
    @%p1 st.global.v4.u32 [%to+2048], {%w4, %w5, %w6, %w7};
    @%p2 st.global.v4.u32 [%to+4096], {%w8, %w9, %w10, %w11};
    @%p3 st.global.v4.u32 [%to+6144], {%w12, %w13, %w14, %w15};
    add.u64         %from, %from, 8192;
    add.u64         %to, %to, 8192;
    sub.s32         %left, %left, 512;
    setp.gt.s32     %p0, %left, 0;
    @%p0 bra        aligned;
    ret;

skewed:             // Each unit is cut from the two aligned ones that it straddles.
    and.b64         %from, %from, 0xfffffffffffffff0;
    and.b32         %w0, %shift, 8;
    setp.ne.u32     %p2, %w0, 0;
    and.b32         %w0, %shift, 4;
    setp.ne.u32     %p1, %w0, 0;
    shl.b32         %shift, %shift, 3;
next:
    ld.global.v4.u32 {%w0, %w1, %w2, %w3}, [%from];
    ld.global.v4.u32 {%w4, %w5, %w6, %w7}, [%from+16];
    selp.b32        %w0, %w2, %w0, %p2;
    selp.b32        %w1, %w3, %w1, %p2;
    selp.b32        %w2, %w4, %w2, %p2;
    selp.b32        %w3, %w5, %w3, %p2;
    selp.b32        %w4, %w6, %w4, %p2;
    selp.b32        %w5, %w7, %w5, %p2;
    selp.b32        %w0, %w1, %w0, %p1;
    selp.b32        %w1, %w2, %w1, %p1;
    selp.b32        %w2, %w3, %w2, %p1;
    selp.b32        %w3, %w4, %w3, %p1;
    selp.b32        %w4, %w5, %w4, %p1;
    shf.r.wrap.b32  %w0, %w0, %w1, %shift;
    shf.r.wrap.b32  %w1, %w1, %w2, %shift;
    shf.r.wrap.b32  %w2, %w2, %w3, %shift;
    shf.r.wrap.b32  %w3, %w3, %w4, %shift;
    st.global.v4.u32 [%to], {%w0, %w1, %w2, %w3};
    add.u64         %from, %from, 2048;
    add.u64         %to, %to, 2048;
    sub.s32         %left, %left, 128;
    setp.gt.s32     %p0, %left, 0;
    @%p0 bra        next;
    ret;
}
)";

using Kernels = kit::LockedMap<CUfunction>; ///< By context.

CUfunction load_kernel()
{
    if (!supports(current_device(), CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)) {
        throw Error(UCS_ERR_UNSUPPORTED, "this GPU's kernels cannot use host addresses");
    }
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    check(driver.cuModuleLoadData(&module, source), "load the CUDA gather kernel");
    check(driver.cuModuleGetFunction(&kernel, module, "weft_gather"),
          "find the CUDA gather kernel");
    return kernel;
}

} // namespace

void load_gather_kernel(const GpuContext& context)
{
    auto& [mutex, by_context] = kit::singleton<Kernels>();
    std::unique_lock held(mutex);
    if (!by_context.try_emplace(context.id, nullptr).second) {
        return;
    }
    held.unlock();
    try {
        CUfunction kernel = load_kernel();
        held.lock();
        by_context[context.id] = kernel;
    } catch (const Error& error) {
        log(UCS_LOG_LEVEL_WARN,
            format("%s; lists of small copies will be slow", error.what()).c_str());
    }
}

CUfunction gather_kernel_in(const GpuContext& context)
{
    auto& [mutex, by_context] = kit::singleton<Kernels>();
    const std::lock_guard held(mutex);
    const auto known = by_context.find(context.id);
    return known != by_context.end() ? known->second : nullptr;
}

void launch_gather(CUfunction kernel, std::span<const Copy> list, CUstream stream)
{
    CUdeviceptr address = address_of(list.data());
    void* arguments[] = {&address};
    check(driver.cuLaunchKernel(kernel, list.size(), 1, 1, threads, 1, 1, 0, stream, arguments,
                                nullptr),
          "launch the CUDA gather kernel");
}

} // namespace weft::uct::cuda
