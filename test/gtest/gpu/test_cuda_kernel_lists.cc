// The host's half of the device-side API. The tests read its tables as a kernel would, and copy
// where one would store. test/gpu_cases has real kernels.
#include "cuda_gpu.h"
#include "fixture.h"

#include <ucp/api/device/ucp_device_types.h>
#include <ucp/api/device/ucp_host.h>

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Element = ucp_device_mem_list_elem_t;
using Table = std::unique_ptr<void, decltype(&ucp_device_mem_list_release)>;

Element local_element(uint64_t address, size_t length = 1)
{
    Element element{};
    element.field_mask =
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH;
    element.local_addr = at_address(address);
    element.length = length;
    return element;
}

Element remote_element(ucp_ep_h ep, const Remote& remote)
{
    Element element{};
    element.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP | UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
                         UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR;
    element.ep = ep;
    element.rkey = remote.key;
    element.remote_addr = remote.address;
    return element;
}

ucp_device_mem_list_params_t params_for(const std::vector<Element>& elements, ucp_worker_h worker)
{
    return {UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS |
                (worker != nullptr ? uint64_t{UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER} : 0),
            sizeof(Element), elements.size(), worker, elements.data()};
}

Table local_table(const Node& node, const std::vector<Element>& elements)
{
    const ucp_device_mem_list_params_t params = params_for(elements, node.worker());
    ucp_device_local_mem_list_h list = nullptr;
    must(ucp_device_local_mem_list_create(&params, &list));
    return {list, ucp_device_mem_list_release};
}

Table remote_table(const std::vector<Element>& elements)
{
    const ucp_device_mem_list_params_t params = params_for(elements, nullptr);
    ucp_device_remote_mem_list_h list = nullptr;
    must(ucp_device_remote_mem_list_create(&params, &list));
    return {list, ucp_device_mem_list_release};
}

template <class Handle>
void expect_no_list(ucs_status_t (*create)(const ucp_device_mem_list_params_t*, Handle*),
                    const ucp_device_mem_list_params_t& params, ucs_status_t status,
                    const char* reason)
{
    Handle list = nullptr;
    const std::string output = output_of([&] { EXPECT_EQ(create(&params, &list), status); });
    EXPECT_NE(output.find(reason), std::string::npos) << output;
    EXPECT_EQ(list, nullptr);
}

void expect_no_remote_list(const Element& element, ucs_status_t status, const char* reason)
{
    expect_no_list(ucp_device_remote_mem_list_create, params_for({element}, nullptr), status,
                   reason);
}

template <class T>
T on_gpu(uint64_t address)
{
    T value{};
    gpu().download(address, {reinterpret_cast<Bytes::pointer>(&value), sizeof value});
    return value;
}

template <class Header, class Entry, class Lane>
uint64_t find_element(const Table& table, unsigned index)
{
    const auto header = on_gpu<Header>(address_of(table.get()));
    EXPECT_EQ(header.version, UCP_DEVICE_MEM_LIST_VERSION_V1);
    EXPECT_EQ(header.num_lanes, 1);
    EXPECT_EQ(header.length, ucp_device_get_mem_list_length(table.get()));
    EXPECT_LT(index, header.length);
    return address_of(table.get()) + sizeof header + index * (sizeof(Entry) + sizeof(Lane));
}

uint64_t source_in(const Table& table, unsigned index)
{
    return on_gpu<uint64_t>(find_element<ucp_device_local_mem_list_t, uct_device_local_mem_elem_t,
                                         uct_device_mem_elem_t>(table, index));
}

/// 0 for a gap.
uint64_t target_in(const Table& table, unsigned index)
{
    using Entry = uct_device_remote_mem_elem_t;
    using Lane = uct_device_remote_tl_elem_t;
    const uint64_t element = find_element<ucp_device_remote_mem_list_t, Entry, Lane>(table, index);
    const auto lane = on_gpu<Lane>(element + sizeof(Entry));
    return on_gpu<uct_device_ep_t>(address_of(lane.ep)).uct_tl_id == UCT_DEVICE_TL_CUDA_IPC
               ? on_gpu<Entry>(element).addr + lane.uct.cuda_ipc_md_mem_element.mapped_offset
               : 0;
}

void store_word(uint64_t address, uint64_t word)
{
    gpu().upload(address, {reinterpret_cast<ConstBytes::pointer>(&word), sizeof word});
}

void put_as_a_kernel(uint64_t to, uint64_t from, size_t size)
{
    std::vector<uint8_t> bytes(size);
    gpu().download(from, bytes);
    gpu().upload(to, bytes);
}

using CudaKernelLists = GpuTest;

TEST_F(CudaKernelLists, PutAndCounterReachAPassivePeer)
{
    on_both_sides(tcp, with_gpus(tcp), [](const Side& side) {
        for (const Kind& kind : {plain, library_device, split_vmm}) {
            SCOPED_TRACE(kind);
            Area own(kind, medium, side.node);
            own.filled(medium, side.is_first ? 1 : 2);
            Area counters(plain, small);
            void* counter = at_address(counters.address(0) + 1);
            store_word(address_of(counter), 77);
            must(ucp_device_counter_init(side.node.worker(), nullptr, counter));
            const Access data(side, own, medium);
            const Access count(side, counters, 0);
            const Pause passive(side.node);
            side.meet();
            if (side.is_first) {
                const Table from = local_table(side.node, {{}, local_element(own.address(medium))});
                const Table to = remote_table({remote_element(side.ep, count.remote),
                                               {},
                                               remote_element(side.ep, data.remote)});
                EXPECT_EQ(ucp_device_get_mem_list_length(to.get()), 3U);
                EXPECT_EQ(source_in(from, 0), 0U);
                EXPECT_EQ(target_in(to, 1), 0U);
                put_as_a_kernel(target_in(to, 2), source_in(from, 1), medium);
                store_word(target_in(to, 0) + 1, on_gpu<uint64_t>(target_in(to, 0) + 1) + 5);
            }
            side.meet();
            EXPECT_TRUE(own.has(medium, 1));
            EXPECT_EQ(ucp_device_counter_read(side.node.worker(), nullptr, counter),
                      side.is_first ? 0U : 5U);
        }
    });
}

TEST_F(CudaKernelLists, ShareOneMappingOfSeveralHandlesUntilTheOwnerFreesThem)
{
    SKIP_ON_HARDWARE("counts calls");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        std::optional<Area> own(std::in_place, split_vmm, medium);
        const Access access(side, *own, medium);
        const auto open_ranges = [] {
            return CONTROL(gpu_double_calls)("cuMemAddressReserve") -
                   CONTROL(gpu_double_calls)("cuMemAddressFree");
        };
        const uint64_t before = open_ranges();
        if (side.is_first) {
            const Element element = remote_element(side.ep, access.remote);
            const Table first = remote_table({element, element});
            const Table second = remote_table({element});
            EXPECT_EQ(target_in(first, 1), target_in(second, 0));
            EXPECT_EQ(open_ranges(), before + 3) << "one for each handle, and one for both";
        }
        side.meet();
        if (side.is_first)
            wait_until([&] { return open_ranges() == before; });
        else
            own.reset();
        side.meet();
    });
}

TEST_F(CudaKernelLists, RefuseAPeerWhoseGpuIsOutOfReach)
{
    SKIP_ON_HARDWARE("has a known wiring");
    CONTROL(gpu_double_add_trait)("no_peer_access");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        for (const Kind& kind : {plain, split_vmm}) {
            Area own(kind, medium, {.device = side.is_first ? 0 : 1});
            const Access access(side, own, medium);
            if (side.is_first)
                expect_no_remote_list(remote_element(side.ep, access.remote), UCS_ERR_UNREACHABLE,
                                      "no peer access");
            side.meet();
        }
    });
}

TEST_F(CudaKernelLists, KeepMemoryMappedThoughItsOwnerUnmapsAndDies)
{
    SKIP_ON_HARDWARE("counts calls");
    Child owner = spawn([](const Channel& channel) {
        const Side side(true, channel, shm, with_gpus(shm));
        Area own(plain, small);
        own.filled(small, 1);
        const Access access(side, own, small);
        side.meet();
        own.unmap();
        side.meet();
        channel.receive();
    });
    const Side side(false, owner, shm, with_gpus(shm));
    Area own(plain, small);
    std::optional<Access> access(std::in_place, side, own, small);
    const Element element = remote_element(side.ep, access->remote);
    Table table = remote_table({element});
    side.meet();
    side.meet();
    expect_no_remote_list(element, UCS_ERR_INVALID_ADDR, "has unmapped");

    const uint64_t closes = CONTROL(gpu_double_calls)("cuIpcCloseMemHandle");
    owner.kill();
    progress_for(300ms);
    wait_until([&] { return flush(side.ep).wait() != UCS_OK; });
    expect_no_remote_list(element, UCS_ERR_CONNECTION_RESET, "has failed");
    access.reset();
    own.blanked(small);
    put_as_a_kernel(own.address(small), target_in(table, 0), small);
    EXPECT_TRUE(own.has(small, 1));
    EXPECT_EQ(CONTROL(gpu_double_calls)("cuIpcCloseMemHandle"), closes);
    table.reset();
    wait_until([&] { return CONTROL(gpu_double_calls)("cuIpcCloseMemHandle") > closes; });
}

TEST_F(CudaKernelLists, LongOneOutlivesItsContextAndIsFreed)
{
    constexpr unsigned length = 20000; // More than all of a worker's fragments hold.
    const Area area(plain, length);
    std::vector<Element> elements;
    elements.reserve(length);
    for (unsigned i = 0; i < length; ++i)
        elements.push_back(local_element(area.base() + i));
    Table table = local_table(Node(shm, with_gpus(shm)), elements);
    for (const unsigned i : {0U, 4095U, 4096U, length - 1})
        EXPECT_EQ(source_in(table, i), area.base() + i);
    void* handle = table.get();
    table.reset();
    CUdeviceptr base = 0;
    const Using context;
    EXPECT_NE(DRIVER(cuPointerGetAttribute)(&base, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                            address_of(handle)),
              CUDA_SUCCESS);
    output_of([&] { EXPECT_EQ(ucp_device_get_mem_list_length(handle), 0U); });
}

TEST_F(CudaKernelLists, SayWhyAPeerIsOutOfReach)
{
    const auto expect = [](const Options& options, const Kind& kind, const char* reason) {
        Pair p(shm, options);
        must(flush(p.ab).wait());
        Area area(kind, small);
        const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
        expect_no_remote_list(remote_element(p.ab, {area.base(), key.get()}), UCS_ERR_UNREACHABLE,
                              reason);
    };
    expect(with_gpus(shm, {{"TLS", "shm,cuda_copy"}}), plain, "CUDA IPC does not reach");
    expect(with_gpus(shm), private_vmm, "cannot share");
    expect(with_gpus(shm), managed, "is cuda-managed memory");
    expect(with_gpus(shm), host, "is host memory");
}

TEST_F(CudaKernelLists, RefuseBadElements)
{
    Pair p(shm, with_gpus(shm));
    must(flush(p.ab).wait());
    Area area(plain, small);
    const auto refuses = [](const ucp_device_mem_list_params_t& params, ucs_status_t status,
                            const char* reason) {
        expect_no_list(ucp_device_local_mem_list_create, params, status, reason);
    };
    std::vector elements{local_element(area.base()), local_element(address_of(&p))};
    ucp_device_mem_list_params_t params = params_for(elements, p.a.worker());
    refuses(params, UCS_ERR_UNSUPPORTED, "element 1");
    refuses(params_for(elements, nullptr), UCS_ERR_INVALID_PARAM, "needs a worker");
    refuses(params_for({}, p.a.worker()), UCS_ERR_INVALID_PARAM, "needs elements");
    elements[1] = local_element(area.base() + 1, area.size());
    elements[1].field_mask |= UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH;
    elements[1].memh = area.mapping(p.b).handle();
    refuses(params, UCS_ERR_INVALID_PARAM, "not within");
    --params.element_size;
    refuses(params, UCS_ERR_INVALID_PARAM, "element_size");

    const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
    expect_no_remote_list(remote_element(p.ab, {area.base() + area.size(), key.get()}),
                          UCS_ERR_INVALID_ADDR, "the key covers");
    expect_no_remote_list(remote_element(p.ab, {area.base(), nullptr}), UCS_ERR_INVALID_PARAM,
                          "both");
    ucp_mem_map_params_t read_only = map_params(at_address(area.base()), area.size());
    read_only.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    read_only.prot = local_rights | UCP_MEM_MAP_PROT_REMOTE_READ;
    const Mapping mapping(p.b, read_only);
    const RemoteKey for_reads = unpack_key(p.ab, mapping.packed_key().data());
    expect_no_remote_list(remote_element(p.ab, {area.base(), for_reads.get()}),
                          UCS_ERR_INVALID_ADDR, "REMOTE_WRITE");
}

// A kernel that touched it would ruin its context.
TEST_F(CudaKernelLists, RefuseThisProcessesMemoryOnAnotherGpu)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    Pair p(shm, with_gpus(shm));
    must(flush(p.ab).wait());
    for (const Kind& kind : {plain, vmm}) {
        Area area(kind, small, {.device = 1});
        const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
        const Element remote = remote_element(p.ab, {area.base() + 3, key.get()});
        expect_no_remote_list(remote, UCS_ERR_UNSUPPORTED, "peer access");
        expect_no_list(ucp_device_local_mem_list_create,
                       params_for({local_element(area.base())}, p.a.worker()), UCS_ERR_UNSUPPORTED,
                       "peer access");
        const Using its_own(primary_context(1));
        EXPECT_EQ(target_in(remote_table({remote}), 0), area.base() + 3);
    }
}

TEST_F(CudaKernelLists, CountersMayBeInAnyMemory)
{
    const Node node(shm, with_gpus(shm));
    uint64_t on_host = 9;
    EXPECT_EQ(ucp_device_counter_read(node.worker(), nullptr, &on_host), 9U);
    must(ucp_device_counter_init(node.worker(), nullptr, &on_host));
    EXPECT_EQ(on_host, 0U);

    Area area(managed, small);
    const ucp_device_counter_params_t params{
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH, {}, area.mapping(node).handle()};
    store_word(area.base(), 7);
    store_word(area.base() + 8, 8);
    must(ucp_device_counter_init(node.worker(), &params, at_address(area.base())));
    EXPECT_EQ(on_gpu<uint64_t>(area.base()), 0U);
    EXPECT_EQ(ucp_device_counter_read(node.worker(), &params, at_address(area.base() + 8)), 8U);
    output_of([&] {
        EXPECT_EQ(ucp_device_counter_init(node.worker(), &params, &on_host), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(ucp_device_counter_read(node.worker(), &params, at_address(area.base() + 4)),
                  UINT64_MAX);
    });
}

} // namespace
} // namespace weft::test
