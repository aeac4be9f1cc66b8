// A process whose GPU driver Weft cannot ask about addresses.
#include "fixture.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

namespace weft::test {
namespace {

/// Every call that takes a buffer refuses `area`, and says `cause`. Host memory still moves.
void expect_only_host_memory_works(const Area& area, const std::string& cause)
{
    const std::string said = output_of([&] {
        Pair p(shm, with_gpus(shm));
        Area mapped(host, large);
        EXPECT_EQ(mapped.mapping(p.a).query().mem_type, UCS_MEMORY_TYPE_HOST);
        expect_both_ways(p, mapped, Area(host, large));
    });
    EXPECT_EQ(lines_of(said).size(), 1U) << said;

    const auto expect_refused = [&](const std::function<Request(Pair&)>& call) {
        Pair p(shm, with_gpus(shm));
        EXPECT_TRUE(
            contains(output_of([&] { EXPECT_EQ(call(p).wait(), UCS_ERR_NO_DEVICE); }), cause));
    };
    const Data data = area.data(small);
    expect_refused([&](Pair& p) { return tag_send(p.ab, data, 1); });
    expect_refused([&](Pair& p) { return tag_recv(p.b, data, 1); });
    expect_refused([&](Pair& p) { return am_send(p.ab, 1, {}, data); });
    expect_refused([&](Pair& p) { return stream_send(p.ab, data); });
    expect_refused(
        [&](Pair& p) { return put(p.ab, data, Window(p.b, p.ab, Memory::allocated, small).at()); });
    EXPECT_TRUE(
        contains(refusal_to_map(Node(shm, with_gpus(shm)), map_params(data.buffer, 1)), cause));
}

bool has_installed_modules()
{
    Dl_info libucp{};
    dladdr(library_function("weft_version"), &libucp);
    return exists(std::filesystem::path(libucp.dli_fname).parent_path() / "weft");
}

using GpuModules = GpuTest;

TEST_F(GpuModules, DriverWithoutItsModuleIsAnErrorUntilTheFolderIsNamed)
{
    const char* folder = getenv("UCX_MODULE_DIR");
    if (folder == nullptr || has_installed_modules())
        GTEST_SKIP() << "an installed library always finds its modules";
    expect_in_new_process([folder = std::string(folder)] {
        unsetenv("UCX_MODULE_DIR");
        const Area area(plain, large);
        expect_only_host_memory_works(area, "cannot load the module for " + gpu().name + "_copy");
        Pair p(shm, with_gpus(shm, {{"MODULE_DIR", folder}}));
        expect_both_ways(p, area, Area(host, large));
    });
}

#ifdef WEFT_HAVE_ZE
using ZeModule = GpuTest;

TEST_F(ZeModule, DriverThatGivesNoContextIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_in_new_process([] {
        const Area area(plain, large);
        break_call("zeContextCreate");
        expect_only_host_memory_works(area, "cannot create a Level Zero context");
    });
}
#endif

} // namespace
} // namespace weft::test
