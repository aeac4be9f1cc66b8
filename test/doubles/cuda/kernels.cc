// Modules, and the kernels that the stand-in knows by name.
#include "doubles/gpu/allocations.h"
#include "driver.h"

#include <algorithm>
#include <list>
#include <utility>

struct CUfunc_st {
    CUmodule module;
    std::string name;
};

struct CUmod_st {
    weft::gpu_double::Context* context = nullptr;
    std::string text;
    std::list<CUfunc_st> functions;
    std::uint64_t global = 0;
};

namespace weft::cuda_double {
namespace {

struct GatherParameters {
    std::uint64_t list, words, ticket, hint, to, from, length, piece;
};

using Modules = Table<CUmod_st>;

/// Blocks run in no promised order, so these run backwards.
void copy_list(const Context* context, std::uint64_t list, std::size_t count)
{
    if (count != 0)
        check_reach(context, Engine::kernel, list, count * sizeof(Copy));
    while (count-- > 0) {
        Copy copy{};
        std::memcpy(&copy, bytes_behind(list + count * sizeof(Copy)).data(), sizeof(copy));
        copy.run(context, Engine::kernel);
    }
}

/// The tests' kernel, which runs until a word of pinned memory is not zero.
void spin(CUstream_st& stream, std::uint64_t word)
{
    enqueue_wait(stream, [word] { return word_at<unsigned>(word) != 0; });
    note_kernel(stream);
    if (has_trait("kernels_fill_sms"))
        static_cast<CUcontext>(stream.context)->frees_sms = end_of(stream);
}

void gather(CUstream_st& stream, unsigned blocks, const GatherParameters& given)
{
    wait_for_sms(stream);
    gpu_double::enqueue(stream, [=, context = stream.context] {
        if (given.ticket != 0) {
            word_at<std::uint64_t>(given.words) = given.ticket;
            word_at<std::uint64_t>(given.hint) = given.ticket;
            if (word_at<std::uint64_t>(given.words + 8) >= given.ticket)
                return;
        }
        if (given.list != 0)
            copy_list(context, given.list, blocks);
        else if (given.length != 0)
            Copy{given.to, given.from, std::min(given.length, blocks * given.piece)}.run(
                context, Engine::kernel);
    });
}

void serve(CUstream_st& stream, std::uint64_t mailbox, std::uint64_t lists)
{
    wait_for_sms(stream);
    enqueue_wait(stream, [=, context = stream.context, done = std::uint64_t{0}]() mutable {
        const std::uint64_t command = word_at<std::uint64_t>(mailbox);
        if (std::exchange(done, command) == command)
            return false;
        copy_list(context, lists + (command >> 16 & 0xffffff) * sizeof(Copy), command & 0xffff);
        word_at<std::uint64_t>(mailbox + 8) = command;
        return (command >> 40 & 1) != 0;
    });
    note_kernel(stream);
}

StreamWork kernel_named(const std::string& name, unsigned blocks, void** parameters)
{
    const auto word = [&](int index) { return *static_cast<std::uint64_t*>(parameters[index]); };
    if (name == "test_spin")
        return [at = word(0)](CUstream_st& stream) { spin(stream, at); };
    if (name == "weft_serve")
        return [mailbox = word(0), lists = word(1)](CUstream_st& stream) {
            serve(stream, mailbox, lists);
        };
    insist(name == "weft_gather", "a kernel that the double lacks");
    const GatherParameters given{word(0), word(1), word(2), word(3),
                                 word(4), word(5), word(6), word(7)};
    return [=](CUstream_st& stream) { gather(stream, blocks, given); };
}

} // namespace

void destroy_modules(CUcontext context)
{
    the<Modules>().remove_all(context);
}

void wait_for_sms(CUstream_st& stream)
{
    if (const auto& are_free = static_cast<CUcontext>(stream.context)->frees_sms; !*are_free)
        enqueue_wait(stream, [are_free] { return *are_free; });
}

void follow_barrier(CUstream_st& stream)
{
    for (const auto& has_ended : static_cast<CUcontext>(stream.context)->barrier)
        if (!*has_ended)
            enqueue_wait(stream, [has_ended] { return *has_ended; });
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuModuleLoadData(CUmodule* module, const void* image)
{
    return call([&] {
        stall_for_kernels(current_context());
        *module = the<Modules>().add(current_context());
        (*module)->text = static_cast<const char*>(image);
    });
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return call([&] {
        refuse_in_global_capture();
        const Context* context = the<Modules>().at(hmod).context;
        the<Modules>().remove(hmod);
        wait_for_kernels(context);
    });
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name)
{
    return call([&] {
        const std::string& text = the<Modules>().at(hmod).text;
        require(text.find(std::string(".entry ") + name) != std::string::npos,
                CUDA_ERROR_NOT_FOUND);
        *hfunc = &hmod->functions.emplace_back(CUfunc_st{hmod, name});
    });
}

// A module has at most one, which is an array of 64-bit words.
CUresult cuModuleGetGlobal(CUdeviceptr* dptr, size_t* bytes, CUmodule hmod, const char* name)
{
    return call([&] {
        CUmod_st& module = the<Modules>().at(hmod);
        const std::string start = std::string(".u64 ") + name + "[";
        const std::size_t at = module.text.find(start);
        require(at != std::string::npos, CUDA_ERROR_NOT_FOUND);
        const std::size_t size = 8 * std::stoul(module.text.substr(at + start.size()));
        if (module.global == 0) {
            module.global = allocate_plain(module.context, size);
            std::memset(bytes_behind(module.global).data(), 0, size);
        }
        *dptr = module.global;
        if (bytes != nullptr)
            *bytes = size;
    });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned /*sharedMemBytes*/, CUstream hStream, void** kernelParams,
                        void** /*extra*/)
{
    return call([&] {
        CUcontext context = current_context();
        the<Modules>().in(context, f->module);
        const unsigned threads = blockDimX * blockDimY * blockDimZ;
        require(gridDimX > 0 && gridDimY == 1 && gridDimZ == 1 && threads > 0 && threads <= 1024);
        insist(hStream != CU_STREAM_LEGACY || f->name != "weft_gather", "a default stream was used",
               CUDA_ERROR_NOT_SUPPORTED);
        if (f->name == "test_spin" && has_trait("lazy_loading"))
            context->barrier = context->kernels;
        give(hStream, [work = kernel_named(f->name, gridDimX, kernelParams)](CUstream_st& stream) {
            follow_barrier(stream);
            work(stream);
        });
    });
}
