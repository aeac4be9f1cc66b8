// Linked into a second weft-bench with -Wl,--wrap, between the tool and the agent.
//
// BENCH_FAULT=KIND:N strikes the Nth Transfer::post(). KIND is "before" or "after" (one bit of the
// last block flips at that time), "drop" (nothing moves), "slow" (it starts 200 ms late), or "kill"
// (the process dies).
//
// BENCH_DRIVER names a stand-in GPU driver to load. With no device node to go by, Weft finds a GPU
// only through a driver that the process has loaded.
#include <weft/agent.hpp>

#include <dlfcn.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

using namespace weft::agent;

#define POST "_ZN4weft5agent8Transfer4postEv"
#define BLOCKS "_ZNK4weft5agent10RegionInfo6blocksEmm"

// A member function is called as a plain one is, with its object first.
void real_post(Transfer&) asm("__real_" POST);
void wrap_post(Transfer&) asm("__wrap_" POST);
std::vector<Descriptor> real_blocks(const RegionInfo&, std::uint64_t,
                                    std::size_t) asm("__real_" BLOCKS);
std::vector<Descriptor> wrap_blocks(const RegionInfo&, std::uint64_t,
                                    std::size_t) asm("__wrap_" BLOCKS);

namespace {

char* last_byte = nullptr; ///< Of the last block of the latest list.

[[gnu::constructor]] void load_driver()
{
    if (const char* driver = std::getenv("BENCH_DRIVER"))
        dlopen(driver, RTLD_NOW);
}

/// Counts a post, and returns the kind of fault that it is to suffer, if any.
std::string next_fault()
{
    static std::atomic<long> count = 0;
    const char* setting = std::getenv("BENCH_FAULT");
    const std::string text = setting ? setting : "none:0";
    const std::size_t colon = text.find(':');
    return ++count == std::stol(text.substr(colon + 1)) ? text.substr(0, colon) : "";
}

} // namespace

std::vector<Descriptor> wrap_blocks(const RegionInfo& region, std::uint64_t size, std::size_t count)
{
    last_byte = reinterpret_cast<char*>(region.address + size * count - 1);
    return real_blocks(region, size, count);
}

void wrap_post(Transfer& transfer)
{
    const std::string fault = next_fault();
    if (fault == "before")
        *last_byte ^= 0x10;
    if (fault == "slow")
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
    if (fault == "kill")
        raise(SIGKILL);
    if (fault != "drop") // The transfer is then still done, from its last run.
        real_post(transfer);
    if (fault == "after" && transfer.wait(std::chrono::seconds(30)))
        *last_byte ^= 0x10;
}
