// What selection is told: the settings of the protocols and of GPU memory, and what is known to be
// host memory.
#include "ucp/base/settings.h"
#include "ucs/base/error.h"
#include "ucs/memory/memtype_cache.h"
#include "ucs/os/mapping.h"
#include "uct/gpu/vendor.h"

#include <gtest/gtest.h>

#include <unistd.h>

#include <optional>
#include <thread>

namespace weft::ucp {
namespace {

Config with(const char* name, const char* value)
{
    Config config = read_config(nullptr, nullptr);
    config.modify(name, value);
    return config;
}

Settings settings_with(const char* name, const char* value)
{
    return Settings(with(name, value));
}

void expect_refused(const char* name, const char* value, const char* remedy)
{
    try {
        with(name, value);
        ADD_FAILURE() << name << " took " << value;
    } catch (const Error& error) {
        const std::string_view text = error.what();
        EXPECT_EQ(error.status(), UCS_ERR_INVALID_PARAM);
        EXPECT_NE(text.find(name), text.npos) << text;
        EXPECT_NE(text.find(remedy), text.npos) << text;
    }
}

TEST(Settings, AutoOverridesNothing)
{
    EXPECT_EQ(settings_with("SEG_SIZE", "auto").nearby.segment, std::nullopt);
    EXPECT_EQ(settings_with("RNDV_THRESH", "auto").far.rendezvous_threshold, std::nullopt);
    EXPECT_EQ(settings_with("RNDV_SCHEME", "auto").nearby.rendezvous_scheme, std::nullopt);
}

TEST(Settings, ASegmentSizeHoldsAtAnyDistance)
{
    const Settings settings = settings_with("SEG_SIZE", "4k");
    EXPECT_EQ(settings.nearby.segment, 4 * kib);
    EXPECT_EQ(settings.far.segment, 4 * kib);
}

TEST(Settings, TheThresholdMayDependOnDistance)
{
    const Settings both = settings_with("RNDV_THRESH", "intra:8k,inter:inf");
    EXPECT_EQ(both.overrides_for(true).rendezvous_threshold, 8 * kib);
    EXPECT_EQ(both.overrides_for(false).rendezvous_threshold, SIZE_MAX);

    const Settings one = settings_with("RNDV_THRESH", "inter:1M");
    EXPECT_EQ(one.overrides_for(true).rendezvous_threshold, std::nullopt);
    EXPECT_EQ(one.overrides_for(false).rendezvous_threshold, mib);
}

TEST(Settings, EachSchemeNamesAProtocol)
{
    for (const auto& [name, protocol] : {std::pair{"get_zcopy", Protocol::rndv_get},
                                         {"PUT_ZCOPY", Protocol::rndv_put},
                                         {"rkey_ptr", Protocol::rndv_mapped},
                                         {"am", Protocol::rndv_link},
                                         {"get_ppln", Protocol::rndv_link},
                                         {"put_ppln", Protocol::rndv_link}}) {
        EXPECT_EQ(settings_with("RNDV_SCHEME", name).far.rendezvous_scheme, protocol) << name;
    }
}

TEST(Settings, AnInfiniteBudgetLeavesRoomForSums)
{
    EXPECT_EQ(settings_with("UNEXPECTED_BUDGET", "2M").unexpected_budget, 2 * mib);
    EXPECT_EQ(settings_with("UNEXPECTED_BUDGET", "inf").unexpected_budget, SIZE_MAX / 4);
}

TEST(Settings, ProtoInfoPrintsTablesOrUseOrNothing)
{
    const auto prints = [](const char* value) {
        const Settings settings = settings_with("PROTO_INFO", value);
        return std::string(settings.prints_tables ? "tables" : "") +
               (settings.prints_use ? "use" : "");
    };
    EXPECT_EQ(prints("y"), "tables");
    EXPECT_EQ(prints("*tag*"), "tables");
    EXPECT_EQ(prints("Used"), "use");
    EXPECT_EQ(prints("n"), "");
    EXPECT_EQ(prints("auto"), "");
}

TEST(Settings, ABadValueIsRefusedWithWhatWouldDo)
{
    expect_refused("SEG_SIZE", "big", "size");
    expect_refused("RNDV_THRESH", "near:8k", "intra");
    expect_refused("RNDV_SCHEME", "pigeon", "get_zcopy");
    expect_refused("UNEXPECTED_BUDGET", "auto", "inf");
    expect_refused("PROTO_INFO", "loudly", "y, n or used");
}

std::size_t fragment_size(const char* value, ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST)
{
    return uct::gpu::fragment_size(with("RNDV_FRAG_SIZE", value), type);
}

TEST(GpuSettings, EachTypeHasItsOwnFragmentSize)
{
    EXPECT_EQ(fragment_size("256k"), 256 * kib);
    EXPECT_EQ(fragment_size("host:512K,cuda:4M"), 512 * kib);
    EXPECT_EQ(fragment_size("cuda:4M"), mib);
    EXPECT_EQ(fragment_size("host:512K,cuda:4M", UCS_MEMORY_TYPE_CUDA), 4 * mib);
    EXPECT_EQ(fragment_size("256k,rocm:4M", UCS_MEMORY_TYPE_CUDA), 32 * mib);
}

TEST(GpuSettings, TheFragmentSizeIsBoundedAndRounded)
{
    EXPECT_EQ(fragment_size("0"), 64 * kib);
    EXPECT_EQ(fragment_size("65k"), 128 * kib);
    EXPECT_EQ(fragment_size("1G"), 64 * mib);
}

TEST(GpuSettings, FragmentsMayBeAskedForInAnyKnownMemory)
{
    EXPECT_NO_THROW(with("RNDV_FRAG_MEM_TYPES", "cuda,host"));
    expect_refused("RNDV_FRAG_MEM_TYPES", "host,flash", "cuda-managed");
    expect_refused("RNDV_FRAG_SIZE", "flash:1M", "cuda-managed");
    expect_refused("RNDV_FRAG_SIZE", "host:inf", "size");
}

#ifdef WEFT_HAVE_CUDA
TEST(GpuSettings, FabricAndDmabufTakeYesNoOrTry)
{
    const uct::gpu::Vendor& cuda = uct::gpu::vendor_of(UCS_MEMORY_TYPE_CUDA);
    EXPECT_EQ(with("CUDA_COPY_ENABLE_FABRIC", "yes").get(cuda.exportable), Ternary::yes);
    EXPECT_EQ(with("CUDA_COPY_DMABUF", "n").get(cuda.dmabuf), Ternary::no);
    EXPECT_EQ(with("CUDA_COPY_DMABUF", "try").get(cuda.dmabuf), Ternary::attempt);
    expect_refused("CUDA_COPY_ENABLE_FABRIC", "maybe", "try");
}
#endif

int in_data = 1;
int in_bss;

TEST(MemtypeCache, TheExecutablesDataAndTheMainStackAreAlwaysHost)
{
    const MemtypeCache cache;
    EXPECT_TRUE(cache.is_always_host(&in_data));
    EXPECT_TRUE(cache.is_always_host(&in_bss));
    EXPECT_TRUE(cache.is_always_host(__builtin_frame_address(0))); // ASan moves variables.
}

TEST(MemtypeCache, TheHeapEndsAtTheCurrentBreak)
{
    const MemtypeCache cache;
    const auto length = static_cast<std::intptr_t>(page_size());
    const auto* added = static_cast<const std::byte*>(sbrk(length));
    const bool knew_last_byte = cache.is_always_host(added + length - 1);
    const bool knew_next_byte = cache.is_always_host(added + length);
    sbrk(-length);
    EXPECT_TRUE(knew_last_byte);
    EXPECT_FALSE(knew_next_byte);
    EXPECT_FALSE(cache.is_always_host(added));
}

TEST(MemtypeCache, AddressesThatADriverCouldReuseAreUnknown)
{
    MemtypeCache cache;
    const Mapping pages = Mapping::of_zeros(page_size());
    EXPECT_FALSE(cache.is_always_host(pages.data()));
    EXPECT_FALSE(cache.is_registered_host(pages.data()));
    std::thread([] {
        EXPECT_FALSE(MemtypeCache().is_always_host(__builtin_frame_address(0)));
    }).join();
}

TEST(MemtypeCache, ARegistrationCoversExactlyItsBytes)
{
    MemtypeCache cache;
    const Mapping pages = Mapping::of_zeros(page_size());
    const MemtypeCache::Registration middle({pages.data() + 100, 50});
    EXPECT_FALSE(cache.is_registered_host(pages.data() + 99));
    EXPECT_TRUE(cache.is_registered_host(pages.data() + 100));
    EXPECT_TRUE(cache.is_registered_host(pages.data() + 149));
    EXPECT_FALSE(cache.is_registered_host(pages.data() + 150));
}

TEST(MemtypeCache, AHitIsForgottenWithItsLastRegistration)
{
    MemtypeCache cache;
    const Mapping pages = Mapping::of_zeros(page_size());
    const MemtypeCache::Registration other({pages.data(), 10});
    const Bytes bytes(pages.data() + 100, 50);
    std::optional<MemtypeCache::Registration> first(bytes);
    std::optional<MemtypeCache::Registration> second(bytes);
    EXPECT_TRUE(cache.is_registered_host(bytes.data()));
    second.reset();
    EXPECT_TRUE(cache.is_registered_host(bytes.data()));
    first.reset();
    EXPECT_FALSE(cache.is_registered_host(bytes.data()));
}

} // namespace
} // namespace weft::ucp
