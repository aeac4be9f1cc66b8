// NVLink between hosts. Each host is a network namespace, and only the stand-in's fabric joins
// them.
#include "cuda_gpu.h"
#include "fixture.h"
#include "gtest/api/support/namespaces.h"

#include <ucp/api/device/ucp_host.h>

#include <sched.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

constexpr Kind fabric_vmm{"fabric_vmm", Role::device, Source::fabric_vmm};
constexpr Kind fabric_pool{"fabric_pool", Role::device, Source::fabric_pool};
constexpr Transport nvlink{"cuda_ipc", "cuda_ipc", "cuda_ipc"};
constexpr const char* import_call = "cuMemImportFromShareableHandle";

struct FarHost {
    Settings settings = {};
    const char* trait = "fabric";
    bool survives = true;
};

/// The first side is the near host. Its driver has not started, so the far host can be forked.
void on_two_gpu_hosts(const std::function<void(Side&)>& body, const FarHost& far = {})
{
    const auto be_host = [&](bool is_first, const Channel& channel, Settings settings) {
        test::run(
            std::string("ip link set lo up; ip link set link0 up; ip address add dev link0 ") +
            (is_first ? "192.0.2.1/24" : "192.0.2.2/24"));
        await_devices(2);
        CONTROL(gpu_double_add_trait)("fabric");
        settings.insert({{"TLS", "cuda_copy,cuda_ipc,tcp"}, {"NET_DEVICES", "link0"}});
        Options options = with_gpus(tcp, settings);
        options.features = wakeup_features;
        Side side(is_first, channel, tcp, options);
        body(side);
        if (far.survives)
            side.meet();
    };
    expect_in_new_process([&] {
        enter_namespaces(CLONE_NEWNET);
        Child other([&](const Channel& channel) {
            enter_namespaces(CLONE_NEWNET);
            channel.send();
            channel.receive();
            CONTROL(gpu_double_add_trait)(far.trait);
            be_host(false, channel, far.settings);
            EXPECT_STREQ(CONTROL(gpu_double_take_offences)(), "");
        });
        other.receive();
        test::run("ip link add link0 type veth peer name link0 netns " +
                  std::to_string(other.pid()));
        other.send();
        be_host(true, other, {{"CUDA_IPC_ENABLE_MNNVL", "y"}});
        if (far.survives) {
            EXPECT_TRUE(other.succeeds());
        }
    });
}

uint64_t calls_of(const char* name)
{
    return CONTROL(gpu_double_calls)(name);
}

std::string explanation_at(const Side& side)
{
    const weft_question_t question{WEFT_OP_GET, plain.type(), plain.type(), 0};
    return printed([&](FILE* stream) { must(weft_ep_explain(side.ep, &question, stream)); });
}

/// The second side waits without progressing, and the first runs `meanwhile`.
void while_far_host_computes(const Side& side, const std::function<void()>& meanwhile)
{
    if (side.is_first) {
        side.channel.receive();
        meanwhile();
    }
    side.channel.send();
    if (!side.is_first) {
        EXPECT_TRUE(is_readable(side.channel.descriptor(), 60s));
        side.channel.receive();
    }
}

/// A message, a put and a get from the first side, all of them over NVLink or all staged.
void expect_all_three(const Side& side, Area& own, bool is_direct, uint64_t seed)
{
    const Transport& way = is_direct ? nvlink : tcp;
    const Meter sending(side.node);
    pass(side, own, large, seed);
    const char* message = is_direct ? "rndv/get/zcopy" : "rndv/send/ppln";
    EXPECT_TRUE(side.is_first ? sending.started(way, message, large)
                              : sending.handled(way, message, large));
    const Access access(side, own, large);
    if (side.is_first) {
        const Meter putting(side.node);
        must(flushed(side.ep, put(side.ep, own.filled(large, seed + 1), access.remote)));
        EXPECT_TRUE(putting.started(way, is_direct ? "put/peer" : "put/ppln", large));
        const Meter getting(side.node);
        must(get(side.ep, own.blanked(large), access.remote).wait());
        EXPECT_TRUE(getting.started(way, is_direct ? "get/zcopy" : "get/ppln", large));
    }
    side.meet();
    EXPECT_TRUE(own.has(large, seed + 1));
}

class CudaFabric : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("can be the GPUs of two hosts");
        SKIP_WITHOUT_NAMESPACES();
    }
};

TEST_F(CudaFabric, CarriesEveryOperationFromEveryFabricAllocator)
{
    on_two_gpu_hosts([](const Side& side) {
        EXPECT_TRUE(contains(explanation_at(side), "no import has been tried"));
        EXPECT_TRUE(contains(explanation_at(side), "STAGED"));
        side.meet();
        uint64_t seed = 0;
        for (const Kind& kind : {fabric_vmm, fabric_pool, library_device}) {
            Area own(kind, large, {.node = &side.node, .device = side.is_first ? 0 : 1});
            expect_all_three(side, own, true, seed += 2);
        }
        EXPECT_TRUE(contains(explanation_at(side), "one copy over NVLink"));
        EXPECT_TRUE(contains(explanation_at(side), "an import has worked"));
    });
}

TEST_F(CudaFabric, OnlyTheSourceNeedsAHandle)
{
    on_two_gpu_hosts([](const Side& side) {
        for (const Kind& other : {plain, pooled, managed}) {
            Area own(side.is_first ? fabric_vmm : other, large);
            const Meter meter(side.node);
            pass(side, own, large, 1);
            const Access access(side, own, large);
            if (side.is_first) {
                must(flushed(side.ep, put(side.ep, own.filled(large, 2), access.remote)));
                must(get(side.ep, own.blanked(large), access.remote).wait());
                for (const char* protocol : {"rndv/get/zcopy", "put/peer", "get/ppln"})
                    EXPECT_EQ(meter.count(protocol), 1U) << protocol << " with " << other;
            }
            side.meet();
            EXPECT_TRUE(own.has(large, 2));
        }
    });
}

TEST_F(CudaFabric, ListsImportOnlyTheHandlesThatTheyTouchAndCrossTheirEdges)
{
    constexpr size_t count = 300; // More than one request takes.
    constexpr size_t block = 1000;
    constexpr size_t size = (count - 1) * block;
    const auto offset_of = [](size_t i) { return ManyHandles::offset_of(i + 1) - 1 - i * 3; };
    on_two_gpu_hosts([&](const Side& side) {
        const ManyHandles cache(count, Source::fabric_vmm);
        const Mapping mapping(side.node, map_params(at_address(cache.edge(0)), cache.size()));
        const RemoteKey key = unpack_key(side.ep, side.swap(mapping.packed_key()).data());
        const uint64_t base = std::stoull(side.swap(std::to_string(cache.edge(0))));
        const Area landing(plain, size);
        std::vector<weft_segment_t> puts;
        std::vector<weft_segment_t> gets;
        Buffer pattern(size, 1);
        for (size_t i = 0; side.is_first && i + 1 < count; ++i) {
            const uint64_t here = cache.edge(0) + offset_of(i);
            gpu().upload(here, pattern.bytes().subspan(i * block, block));
            puts.push_back({at_address(here), base + offset_of(i), block});
            gets.push_back(
                {at_address(landing.address(size) + i * block), base + offset_of(i), block});
        }
        if (side.is_first) {
            const Params params = Params().memh(mapping.handle());
            const ucp_request_param_t none{};
            const Meter meter(side.node);
            must(Request(weft_put_list(side.ep, puts.data(), puts.size(), key.get(), &params.raw))
                     .wait());
            must(Request(weft_get_list(side.ep, gets.data(), 2, key.get(), &none)).wait());
            EXPECT_EQ(calls_of(import_call), 3U);
            landing.blanked(size);
            must(
                Request(weft_get_list(side.ep, gets.data(), gets.size(), key.get(), &none)).wait());
            EXPECT_TRUE(landing.has(size, 1));
            EXPECT_EQ(meter.count("put/peer"), puts.size());
            EXPECT_EQ(meter.count("get/zcopy"), gets.size() + 2);
        }
        side.meet();
        EXPECT_EQ(calls_of(import_call), count);
    });
}

// The receiver reads before it asks, so it first gets the old handle's bytes.
TEST_F(CudaFabric, MessagesAndPutsNoticeAHandleThatIsReplaced)
{
    on_two_gpu_hosts([](const Side& side) {
        const ManyHandles source(3, Source::fabric_vmm);
        const uint64_t address = source.edge(1) - 77;
        Area landing(plain, large);
        const Access access(side, landing, large);
        for (uint64_t round = 0; round < 6; ++round) {
            if (side.is_first) {
                if (round != 1)
                    source.replace(1);
                gpu().upload(address, Buffer(large, round + 1));
                const Data data{at_address(address), large};
                must(round % 2 == 0 ? tag_send(side.ep, data, round + 1).wait()
                                    : put(side.ep, data, access.remote).wait());
            } else if (round % 2 == 0) {
                pass(side, landing, large, round + 1);
            }
            side.meet();
            if (!side.is_first) {
                EXPECT_TRUE(landing.has(large, round + 1));
                EXPECT_EQ(calls_of(import_call), std::max<uint64_t>(round + 1, 2));
            }
            side.meet();
        }
    });
}

TEST_F(CudaFabric, FreedMemoryWakesItsOwnerAndReturnsToIt)
{
    on_two_gpu_hosts([](const Side& side) {
        std::optional<Area> own(std::in_place, side.is_first ? fabric_vmm : plain, large);
        const Meter meter(side.node);
        pass(side, *own, large, 1);
        if (side.is_first) {
            EXPECT_EQ(meter.count("rndv/get/zcopy"), 1U);
            int events = -1;
            must(ucp_worker_get_efd(side.node.worker(), &events));
            wait_until([&] { return ucp_worker_arm(side.node.worker()) == UCS_OK; });
            const size_t before = free_device_memory();
            own.reset();
            EXPECT_TRUE(is_readable(events, 30s));
            EXPECT_EQ(free_device_memory(), before);
            wait_until([&] { return free_device_memory() > before; });
        }
    });
}

TEST_F(CudaFabric, NothingIsWrittenOrGotAfterAnUnmap)
{
    on_two_gpu_hosts([](const Side& side) {
        Area own(fabric_vmm, large);
        const Area landing(plain, large);
        expect_all_three(side, own, true, 1);
        const Access access(side, own, large);
        own.filled(large, side.is_first ? 3 : 4);
        side.meet();
        std::vector<Request> late;
        while_far_host_computes(side, [&] {
            late.push_back(put(side.ep, own.data(large), access.remote));
            late.push_back(get(side.ep, landing.data(large), access.remote));
            progress_for(50ms);
            EXPECT_FALSE(late[0].done() || late[1].done());
        });
        if (!side.is_first)
            own.unmap();
        for (const Request& request : late)
            EXPECT_EQ(request.wait(), UCS_ERR_INVALID_ADDR);
        side.meet();
        EXPECT_TRUE(own.has(large, side.is_first ? 3 : 4));
        if (side.is_first) {
            EXPECT_EQ(flush(side.ep).wait(), UCS_ERR_INVALID_ADDR);
        }
    });
}

TEST_F(CudaFabric, AnotherDomainIsStagedAndBothSidesSayWhy)
{
    on_two_gpu_hosts(
        [](const Side& side) {
            Area own(fabric_vmm, large);
            const std::string said = output_of([&] { expect_all_three(side, own, false, 1); });
            EXPECT_EQ(said.find("NVLink to a peer") != std::string::npos, side.is_first) << said;
            EXPECT_EQ(calls_of(import_call) != 0, !side.is_first);
            const std::string text = explanation_at(side);
            EXPECT_TRUE(contains(text, "STAGED"));
            EXPECT_TRUE(contains(text, std::string("NVLink between the hosts: it has failed: ") +
                                           (side.is_first ? "the peer says: " : "") +
                                           "cannot import a peer's CUDA VMM memory"));
        },
        {.trait = "other_domain"});
}

TEST_F(CudaFabric, AFailedImportIsTriedAgainAfterAPause)
{
    on_two_gpu_hosts([](const Side& side) {
        Area own(fabric_vmm, large);
        break_call(import_call);
        expect_all_three(side, own, false, 1);
        CONTROL(gpu_double_reset)();
        CONTROL(gpu_double_add_trait)("fabric");
        progress_for(10s);
        side.meet();
        expect_all_three(side, own, true, 3);
        EXPECT_TRUE(contains(explanation_at(side), "an import has worked"));
    });
}

TEST_F(CudaFabric, KernelsGetNoListForTheOtherHost)
{
    on_two_gpu_hosts([](const Side& side) {
        Area own(fabric_vmm, large);
        expect_all_three(side, own, true, 1);
        const Access access(side, own, large);
        ucp_device_mem_list_elem_t element{};
        element.field_mask =
            UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP | UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY;
        element.ep = side.ep;
        element.rkey = access.remote.key;
        const ucp_device_mem_list_params_t params{
            UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS,
            sizeof element, 1, nullptr, &element};
        ucp_device_remote_mem_list_h list = nullptr;
        const std::string said = output_of([&] {
            EXPECT_EQ(ucp_device_remote_mem_list_create(&params, &list), UCS_ERR_UNREACHABLE);
        });
        EXPECT_TRUE(contains(said, "on another host, where kernels cannot put even over NVLink"));
    });
}

TEST_F(CudaFabric, EitherSideCanTurnItOff)
{
    on_two_gpu_hosts(
        [](const Side& side) {
            Area own(fabric_vmm, large);
            expect_all_three(side, own, false, 1);
            EXPECT_EQ(calls_of("cuMemExportToShareableHandle"), 0U);
            EXPECT_TRUE(contains(explanation_at(side), "UCX_CUDA_IPC_ENABLE_MNNVL"));
        },
        {.settings = {{"CUDA_IPC_ENABLE_MNNVL", "n"}}});
}

// All are under way before the first import has shown whether it works.
void expect_burst(const Side& side, bool is_direct)
{
    constexpr size_t count = 500;
    constexpr size_t block = 4 * kib;
    constexpr size_t size = count * block;
    Area own(fabric_vmm, size);
    own.filled(size, side.is_first ? 1 : 2);
    const Access access(side, own, size);
    Area landing(plain, size);
    landing.blanked(size);
    const Access other(side, landing, size);
    const Meter meter(side.node);
    std::vector<Request> requests;
    for (size_t offset = 0; side.is_first && offset < size; offset += block) {
        requests.push_back(put(side.ep, {at_address(own.address(size) + offset), block},
                               {other.remote.address + offset, other.key.get()}));
        requests.push_back(get(side.ep, {at_address(landing.address(size) + offset), block},
                               {access.remote.address + offset, access.key.get()}));
    }
    must(flush(side.ep).wait());
    if (!side.is_first)
        side.channel.receive();
    EXPECT_TRUE(landing.has(size, side.is_first ? 2 : 1));
    if (side.is_first)
        side.channel.send();
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    EXPECT_EQ(meter.count(is_direct ? "put/peer" : "put/ppln"), side.is_first ? count : 0);
    EXPECT_EQ(meter.count(is_direct ? "get/zcopy" : "get/ppln"), side.is_first ? count : 0);
    EXPECT_LE(calls_of("cuMemExportToShareableHandle"), 1U);
}

TEST_F(CudaFabric, AFlushCoversAFirstBurst)
{
    on_two_gpu_hosts([](const Side& side) { expect_burst(side, true); });
}

TEST_F(CudaFabric, AFlushCoversAFirstBurstThatFallsBack)
{
    on_two_gpu_hosts([](const Side& side) { expect_burst(side, false); },
                     {.trait = "other_domain"});
}

class CudaFabricFailure
    : public CudaFabric,
      public testing::WithParamInterface<std::tuple<const char*, weft_operation_t>> {};

// The call fails for the second of the two handles that the payload lies in.
TEST_P(CudaFabricFailure, FallsBackWithTheRightBytes)
{
    const auto [call, operation] = GetParam();
    on_two_gpu_hosts([call = call, operation = operation](const Side& side) {
        const ManyHandles memory(2, Source::fabric_vmm);
        const Data data{at_address(memory.edge(1) - 77), large};
        const Mapping mapping(side.node, map_params(at_address(memory.edge(0)), memory.size()));
        const RemoteKey key = unpack_key(side.ep, side.swap(mapping.packed_key()).data());
        const Remote remote{std::stoull(side.swap(std::to_string(memory.edge(1) - 77))), key.get()};
        const bool is_source = side.is_first != (operation == WEFT_OP_GET);
        gpu().upload(memory.edge(1) - 77, Buffer(large, is_source ? 1 : 2));
        break_call(call, gpu().failure, 1);
        side.meet();
        const Meter meter(side.node);
        if (side.is_first && operation == WEFT_OP_SEND) {
            must(tag_send(side.ep, data, 1).wait());
            EXPECT_TRUE(meter.started(tcp, "rndv/send/ppln", large));
        } else if (operation == WEFT_OP_SEND) {
            must(tag_recv(side.node, data, 1).wait());
        } else if (side.is_first) {
            const bool is_put = operation == WEFT_OP_PUT;
            const Request request = (is_put ? put : get)(side.ep, data, remote, {});
            must(flushed(side.ep, request));
            EXPECT_TRUE(meter.started(tcp, is_put ? "put/ppln" : "get/ppln", large));
        }
        side.meet();
        Buffer found(large);
        gpu().download(memory.edge(1) - 77, found.bytes());
        EXPECT_TRUE(holds(found, 1));
        EXPECT_TRUE(contains(explanation_at(side), "it has failed: "));
    });
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaFabricFailure,
                         testing::Combine(testing::Values("cuMemExportToShareableHandle",
                                                          import_call, "cuMemSetAccess"),
                                          testing::Values(WEFT_OP_SEND, WEFT_OP_PUT, WEFT_OP_GET)));

// Its memory can still be read through the imports, but nobody confirms that the bytes were good.
TEST_F(CudaFabric, APeerThatDiesFailsAllThatIsUnderWayAndItsImportsClose)
{
    on_two_gpu_hosts(
        [](const Side& side) {
            Area own(fabric_vmm, large);
            const Area landing(plain, large);
            const Area other(plain, large);
            expect_all_three(side, own, true, 1);
            const Access access(side, own, large);
            if (!side.is_first) {
                const Request unanswered = tag_send(side.ep, own.data(large), 9);
                side.channel.receive();
                while_far_host_computes(side, {});
                raise(SIGKILL);
            }
            await_arrival(side.node, 9);
            side.channel.send();
            const uint64_t unmaps = calls_of("cuMemUnmap");
            std::vector<Request> requests;
            while_far_host_computes(side, [&] {
                requests.push_back(tag_recv(side.node, other.data(large), 9));
                requests.push_back(get(side.ep, landing.data(large), access.remote));
                requests.push_back(put(side.ep, own.data(large), access.remote));
                requests.push_back(tag_send(side.ep, own.data(large), 10));
                progress_for(20ms);
            });
            for (const Request& request : requests)
                EXPECT_ERROR(request.wait());
            wait_until([&] { return calls_of("cuMemUnmap") > unmaps; });
            EXPECT_EQ(side.failures.count, 1);
        },
        {.survives = false});
}

// The receiver's GPU reads the buffer only after the sender has got it back and reused it.
TEST_F(CudaFabric, AReceiveFailsIfItsSenderClosesByForce)
{
    on_two_gpu_hosts([](Side& side) {
        const Area own(fabric_vmm, large);
        pass(side, own, large, 1);
        if (side.is_first) {
            const Request send = tag_send(side.ep, own.filled(large, 2), 2);
            side.meet();
            while_far_host_computes(side, [&] {
                must(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
                EXPECT_ERROR(send.wait());
                own.filled(large, 3);
            });
        } else {
            await_arrival(side.node, 2);
            side.meet();
            while_far_host_computes(side, {});
            EXPECT_ERROR(tag_recv(side.node, own.data(large), 2).wait());
        }
    });
}

} // namespace
} // namespace weft::test
