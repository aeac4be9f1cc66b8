#include "uct/cuda/cuda_copy/kernels.h"

#include "ucs/base/text.h"
#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/cuda_copy/ptx.h"

namespace weft::uct::cuda {
namespace {

constexpr unsigned threads = 128; // The kernels' strides are multiples of this.

/// Enough for some hundreds of GB/s, and few enough to fit beside the application's kernels.
constexpr unsigned serving_blocks = 96;

static_assert(offsetof(Copy, to) == 0 && offsetof(Copy, from) == 8 &&
              offsetof(Copy, length) == 16 && sizeof(Copy) == 24);
static_assert(offsetof(RecallWords, recalled) == 8 && offsetof(RecallWords, verdict) == 16 &&
              recall_slots * sizeof(RecallWords) == 4096 * sizeof(std::uint64_t) &&
              offsetof(Mailbox, served) == 8);

/// By context. An entry is empty while they are being loaded.
using LoadedKernels = kit::LockedMap<std::optional<Kernels>>;

Kernels load_module()
{
    if (!supports(current_device(), CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)) {
        throw Error(UCS_ERR_UNSUPPORTED, "this GPU's kernels cannot use host addresses");
    }
    CUmodule module = nullptr;
    Kernels kernels;
    check(driver.cuModuleLoadData(&module, kernels_source), "load the CUDA gather kernel");
    check(driver.cuModuleGetFunction(&kernels.gather_function, module, "weft_gather"),
          "find the CUDA gather kernel");
    check(driver.cuModuleGetFunction(&kernels.serve_function, module, "weft_serve"),
          "find the CUDA kernel for stream order");
    check(driver.cuModuleGetGlobal_v2(&kernels.recall_words, nullptr, module, "weft_recall_words"),
          "find the CUDA gather kernel's variables");
    return kernels;
}

template <class... Arguments>
void launch_kernel(CUfunction kernel, unsigned blocks, CUstream stream, Arguments... values)
{
    void* arguments[] = {&values...};
    check(driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr),
          "launch a CUDA kernel for copies");
}

} // namespace

void Kernels::gather(std::span<const Copy> list, const Ticket& ticket, CUstream stream) const
{
    constexpr std::uint64_t unused = 0;
    launch_kernel(gather_function, list.size(), stream, address_of(list.data()),
                  words_of(ticket.slot), ticket.number, address_of(ticket.hint), unused, unused,
                  unused, unused);
}

void Kernels::gather(const Copy& only, std::uint64_t piece, const Ticket& ticket,
                     CUstream stream) const
{
    constexpr std::uint64_t no_list = 0;
    const std::uint64_t blocks = only.length == 0 ? 1 : (only.length + piece - 1) / piece;
    launch_kernel(gather_function, blocks, stream, no_list, words_of(ticket.slot), ticket.number,
                  address_of(ticket.hint), only.to, only.from, only.length, piece);
}

void Kernels::serve(Mailbox& mailbox, const Copy* lists, std::uint32_t slot, CUstream stream) const
{
    launch_kernel(serve_function, serving_blocks, stream, address_of(&mailbox), address_of(lists),
                  slot);
}

void load_kernels(const GpuContext& context)
{
    auto& [mutex, by_context] = kit::singleton<LoadedKernels>();
    std::unique_lock held(mutex);
    if (!by_context.try_emplace(context.id).second) {
        return;
    }
    held.unlock();
    Kernels kernels;
    const Result result = guarded([&] { kernels = load_module(); });
    held.lock();
    by_context[context.id] = kernels;
    held.unlock();
    if (result.status != UCS_OK) {
        log(UCS_LOG_LEVEL_WARN,
            format("%s; lists of small copies will be slow", result.reason).c_str());
    }
}

Kernels kernels_in(const GpuContext& context)
{
    auto& [mutex, by_context] = kit::singleton<LoadedKernels>();
    const std::lock_guard held(mutex);
    const auto known = by_context.find(context.id);
    return known != by_context.end() ? known->second.value_or(Kernels{}) : Kernels{};
}

Kernels await_kernels(const GpuContext& context)
{
    load_kernels(context);
    auto& [mutex, by_context] = kit::singleton<LoadedKernels>();
    for (Backoff backoff;; backoff.pause_or_sleep()) {
        const std::lock_guard held(mutex);
        if (const std::optional<Kernels>& loaded = by_context.at(context.id)) {
            return *loaded;
        }
    }
}

} // namespace weft::uct::cuda
