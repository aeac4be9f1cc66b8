// Several GPUs in one node, with and without peer access, in one process and in two.
#include "module.h"

#ifdef WEFT_HAVE_CUDA
#include "cuda_gpu.h"
#endif

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace weft::test {
namespace {

constexpr size_t burst_block = 512;
constexpr size_t burst_blocks = 256;
constexpr size_t burst_size = burst_block * burst_blocks;

/// Moves an area's payload as many small puts or gets, which Weft gathers into one submission.
void expect_burst(const Pair& pair, decltype(&put) access, const Area& local, Area& remote)
{
    static uint64_t seed = 0;
    const uct::GpuContext context = classify(local).context;
    device().prepare(&context); // As ucp_mem_map would, or no burst there is a kernel.
    const RemoteKey key = unpack_key(pair.ab, remote.mapping(pair.b).packed_key().data());
    const Area& source = access == put ? local : remote;
    const Area& target = access == put ? remote : local;
    source.filled(burst_size, ++seed);
    target.blanked(burst_size);
    std::vector<Request> requests;
    for (size_t i = 0; i < burst_blocks; ++i) {
        const size_t offset = i * 37 % burst_blocks * burst_block;
        requests.push_back(access(pair.ab,
                                  {at_address(local.address(burst_size) + offset), burst_block},
                                  {remote.address(burst_size) + offset, key.get()}, {}));
    }
    EXPECT_OK(flush(pair.ab).wait());
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    EXPECT_TRUE(target.has(burst_size, seed));
}

/// Only Level Zero's driver finds no way between one process's GPUs that lack peer access.
void expect_every_operation(Pair& pair, const Area& local, Area& remote, bool has_access = true)
{
    const Kind& as_if = has_access || gpu().name != "ze" ? remote.kind : host;
    expect_passes(pair, local, remote, small);
    expect_passes(pair, local, remote, burst_size);
    const Meter meter(pair.a);
    expect_burst(pair, get, local, remote);
    EXPECT_TRUE(access_path(shm, "get", local.kind, as_if, burst_block)
                    .started(meter, burst_block, burst_blocks));
    expect_burst(pair, put, local, remote);
}

/// The node's numbers for the GPUs that a list gives a process, in that process's order.
std::vector<int> gpus_in(const std::string& list)
{
    std::vector<int> gpus;
    std::istringstream text(list);
    for (int number = 0; text >> number; text.ignore())
        gpus.push_back(number);
    if (gpu().name == "ze")
        std::ranges::sort(gpus);
    return gpus;
}

std::string given_list()
{
    const char* given = getenv(gpu().visibility);
    return given != nullptr ? given : "0,1,2,3,4,5,6,7";
}

class GpuNode : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        if (gpu().count() < 2)
            GTEST_SKIP() << "this machine has one GPU";
    }

    Pair p{shm, with_gpus(shm)};
};

TEST_F(GpuNode, OneProcessMovesMemoryBetweenEachGpuAndTheNextTwo)
{
    const std::vector<int> numbers = gpus_in(given_list());
    if (on_double())
        CONTROL(gpu_double_add_trait)("two_islands");
    for (int here = 0; here < gpu().count() && !HasFailure(); ++here) {
        for (const int there : {(here + 1) % gpu().count(), (here + 2) % gpu().count()}) {
            SCOPED_TRACE(testing::Message() << "devices " << here << " and " << there);
            Area remote(plain, burst_size, {.device = there});
            expect_every_operation(p, Area(plain, burst_size, {.device = here}), remote,
                                   !on_double() || numbers[here] / 4 == numbers[there] / 4);
        }
    }
}

TEST_F(GpuNode, BurstReachesEveryKindOfMemoryOnAnotherGpu)
{
    for (const Kind& near : offered({plain, split_vmm})) {
        for (const Kind& far : offered({library_device, vmm, split_vmm, pooled, managed})) {
            SCOPED_TRACE(testing::Message() << near << " and " << far);
            Area remote(far, burst_size, {.node = &p.b, .device = 1});
            expect_every_operation(p, Area(near, burst_size), remote);
        }
    }
}

TEST_F(GpuNode, MappedMemoryIsUsedFromTheGpuThatHasAccess)
{
    SKIP_ON_HARDWARE("is sure to have peer access");
    if (!spread_vmm.is_offered())
        GTEST_SKIP() << "this vendor's mappings have a suite of their own";
    Area spread(spread_vmm, burst_size);
    Area other(plain, burst_size, {.device = 2});
    expect_every_operation(p, spread, other);
    expect_every_operation(p, other, spread);
}

#ifdef WEFT_HAVE_CUDA
using CudaNode = GpuNode;

TEST_F(CudaNode, BurstIsOneKernelForAsLongAsTheApplicationEnablesPeerAccess)
{
    SKIP_ON_HARDWARE("counts calls");
    const Area local(plain, burst_size);
    Area remote(plain, burst_size, {.device = 1});
    const auto peer_copies = [&] {
        const uint64_t before = CONTROL(gpu_double_calls)("cuMemcpyPeerAsync");
        expect_burst(p, get, local, remote);
        return CONTROL(gpu_double_calls)("cuMemcpyPeerAsync") - before;
    };
    const Using scope;
    must(DRIVER(cuCtxEnablePeerAccess)(primary_context(1), 0));
    const uint64_t launches = CONTROL(gpu_double_calls)("cuLaunchKernel");
    EXPECT_EQ(peer_copies(), 0U);
    EXPECT_GT(CONTROL(gpu_double_calls)("cuLaunchKernel"), launches);
    must(DRIVER(cuCtxDisablePeerAccess)(primary_context(1)));
    EXPECT_EQ(peer_copies(), burst_blocks);
}
#endif

/// Which GPUs of the stand-in node can access each other's memory.
struct Wiring {
    const char* trait;
    int group; ///< So many adjacent ones can.

    friend std::ostream& operator<<(std::ostream& out, const Wiring& wiring)
    {
        return out << wiring.trait;
    }
};
constexpr std::array wirings{Wiring{"full_peer_access", 8}, Wiring{"two_islands", 4},
                             Wiring{"no_peer_access", 1}};

/// Each process uses one GPU after the other, on one endpoint.
class GpuNodeProcesses : public GpuTestWith<Wiring> {
protected:
    static void sweep(const Side& side, const std::string& own_list)
    {
        const std::vector<int> own = gpus_in(own_list);
        const std::vector<int> other = gpus_in(side.swap(own_list));
        const std::vector<int>& first = side.is_first ? own : other;
        const std::vector<int>& second = side.is_first ? other : own;
        std::vector<Kind> kinds = offered({plain, split_vmm});
        if (gpu().name != "ze") // There a setting picks the GPU on which the library allocates.
            kinds.push_back(library_device);
        uint64_t seed = 0;
        for (size_t i = 0; i < first.size(); ++i) {
            for (size_t j = 0; j < second.size(); ++j) {
                SCOPED_TRACE(testing::Message() << "GPUs " << first[i] << " and " << second[j]);
                Area area(kinds[(i + j) % kinds.size()], several_fragments,
                          {&side.node, static_cast<int>(side.is_first ? i : j)});
                const int group = GetParam().group;
                // Memory that cannot be imported takes the paths of the host's.
                exchange(side, area, first[i] / group == second[j] / group ? area.kind : host,
                         seed);
            }
        }
    }

    static void exchange(const Side& side, Area& area, const Kind& as_if, uint64_t& seed)
    {
        const Meter meter(side.node);
        pass(side, area, several_fragments, ++seed);
        EXPECT_TRUE(message_path(shm, area.kind, as_if, several_fragments)
                        .started(meter, several_fragments, side.is_first));
        put_and_get(side, shm, area, as_if, ++seed);
    }
};
INSTANTIATE_OVER(GpuNodeProcesses, wirings);

TEST_P(GpuNodeProcesses, SeeDifferentGpusAndCopyDirectlyWhereThereIsPeerAccess)
{
    SKIP_ON_HARDWARE("has a known wiring");
    CONTROL(gpu_double_add_trait)(GetParam().trait);
    const std::string first_list = given_list();
    const std::string second_list = "6,2,0";
    setenv(gpu().visibility, second_list.c_str(), 1); // This process's driver has read it.
    on_both_sides(shm, with_gpus(shm),
                  [&](const Side& side) { sweep(side, side.is_first ? first_list : second_list); });
    setenv(gpu().visibility, first_list.c_str(), 1);
}

} // namespace
} // namespace weft::test
