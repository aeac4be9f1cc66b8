// Mappings, keys, put, get, atomics, flush and fence.
#include "support/process.h"

#include <sys/mman.h>

#include <set>

namespace weft::test {
namespace {

constexpr size_t page = 4096;

class Mappings : public TransportTest {
protected:
    ucs_status_t map_status(const ucp_mem_map_params_t& params) const
    {
        ucp_mem_h handle = nullptr;
        return ucp_mem_map(p.b.context(), &params, &handle);
    }

    testing::AssertionResult accepts_a_put(const Mapping& mapping) const
    {
        const Bytes bytes = mapping.bytes();
        const RemoteKey key = unpack_key(p.ab, mapping.packed_key().data());
        must(flushed(p.ab,
                     put(p.ab, Buffer(bytes.size(), 9), {address_of(bytes.data()), key.get()})));
        return holds(bytes, 9);
    }

    Pair p{GetParam()};
};
INSTANTIATE_OVER(Mappings, all_transports);

/// An address range with nothing mapped in it.
void* free_range(size_t size)
{
    // The middle of a larger hole, since the library's own mappings will fill that from one end.
    const size_t hole = size + 1024 * mib;
    void* start = mmap(nullptr, hole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must_syscall(start == MAP_FAILED ? -1 : munmap(start, hole));
    return static_cast<uint8_t*>(start) + 512 * mib;
}

TEST_P(Mappings, QueryDescribesRegisteredMemory)
{
    Buffer buffer(medium + 1);
    const Mapping mapping(p.b, buffer.bytes().last(medium));
    const ucp_mem_attr_t attr = mapping.query();
    EXPECT_EQ(attr.address, buffer.data() + 1);
    EXPECT_EQ(attr.length, medium);
    EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    EXPECT_TRUE(accepts_a_put(mapping));
}

TEST_P(Mappings, MemhPackMakesARemoteKey)
{
    SKIP_ON_OPENUCX("packs only exported handles that way");
    const Region region(p.b, Memory::heap, 8);
    const ucp_memh_pack_params_t pack{};
    void* packed = nullptr;
    size_t size = 0;
    ASSERT_OK(ucp_memh_pack(region.mapping().handle(), &pack, &packed, &size));
    const RemoteKey key = unpack_key(p.ab, std::string(static_cast<char*>(packed), size).data());
    const ucp_memh_buffer_release_params_t release{};
    ucp_memh_buffer_release(packed, &release);
    region.word() = 3;
    EXPECT_EQ(fetch_add(p.ab, {region.address(), key.get()}, 1), 3);
}

TEST_P(Mappings, AllocationWorksWithEveryHint)
{
    for (const unsigned hint : std::array<unsigned, 4>{0, UCP_MEM_MAP_NONBLOCK, UCP_MEM_MAP_LOCK,
                                                       UCP_MEM_MAP_SYMMETRIC_RKEY}) {
        const Mapping mapping(p.b, map_params(nullptr, medium, UCP_MEM_MAP_ALLOCATE | hint));
        EXPECT_GE(mapping.bytes().size(), medium);
        EXPECT_TRUE(accepts_a_put(mapping)) << hint;
    }
}

TEST_P(Mappings, FixedAllocationLandsAtItsAddress)
{
    void* address = free_range(mib);
    for (const unsigned hint :
         std::array<unsigned, 3>{0, UCP_MEM_MAP_NONBLOCK, UCP_MEM_MAP_SYMMETRIC_RKEY}) {
        const Mapping mapping(
            p.b, map_params(address, mib, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED | hint));
        EXPECT_EQ(mapping.query().address, address);
        EXPECT_TRUE(accepts_a_put(mapping)) << hint;
    }
}

TEST_P(Mappings, AddressWithoutFixedIsOnlyAHint)
{
    SKIP_ON_OPENUCX("may map over what is there");
    const Region occupied(p.b, Memory::allocated, page);
    fill(occupied.bytes(), 1);
    const Mapping mapping(p.b, map_params(occupied.bytes().data(), page, UCP_MEM_MAP_ALLOCATE));
    EXPECT_TRUE(accepts_a_put(mapping));
    EXPECT_TRUE(holds(occupied.bytes(), 1));
}

TEST_P(Mappings, SenselessParametersAreRefused)
{
    auto* address = static_cast<uint8_t*>(free_range(page));
    const unsigned fixed_allocation = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED;
    EXPECT_EQ(map_status(map_params(nullptr, page)), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(map_status(map_params(nullptr, page, UCP_MEM_MAP_FIXED)), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(map_status(map_params(address, page, UCP_MEM_MAP_FIXED)), UCS_ERR_INVALID_PARAM);
    EXPECT_ERROR(map_status(map_params(nullptr, page, fixed_allocation)));
    EXPECT_EQ(map_status(map_params(address + 1, page, fixed_allocation)), UCS_ERR_INVALID_PARAM);

    ucp_mem_map_params_t no_length = map_params(nullptr, page, UCP_MEM_MAP_ALLOCATE);
    no_length.field_mask &= ~uint64_t{UCP_MEM_MAP_PARAM_FIELD_LENGTH};
    EXPECT_EQ(map_status(no_length), UCS_ERR_INVALID_PARAM);
}

TEST_P(Mappings, OverlappingMappingsAreIndependent)
{
    Buffer buffer(medium);
    auto whole = std::make_unique<Mapping>(p.b, buffer.bytes());
    const Mapping part(p.b, buffer.bytes().subspan(small, page));
    whole.reset();
    EXPECT_TRUE(accepts_a_put(part));
}

TEST_P(Mappings, AdviceIsTakenInsideTheMappingOnly)
{
    const Mapping mapping(
        p.b, map_params(nullptr, 4 * page, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_NONBLOCK));
    ucp_mem_advise_params_t params{UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                       UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                       UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                   &mapping.bytes()[page], page, UCP_MADV_WILLNEED};
    fill(mapping.bytes(), 1);
    EXPECT_OK(ucp_mem_advise(p.b.context(), mapping.handle(), &params));
    EXPECT_TRUE(holds(mapping.bytes(), 1));
    params.length = mapping.bytes().size();
    EXPECT_EQ(ucp_mem_advise(p.b.context(), mapping.handle(), &params), UCS_ERR_INVALID_PARAM);
}

class Rma : public RmaTest {};
INSTANTIATE_OVER(Rma, rma_paths);

TEST_P(Rma, KeyPointerIsTheTargetsMemoryWhereThatIsMapped)
{
    const Window window = open_window(page);
    void* pointer = nullptr;
    const ucs_status_t status = ucp_rkey_ptr(window.key(), window.address(small), &pointer);
    if (GetParam().transport == tcp || GetParam().transport == rc) {
        EXPECT_ERROR(status);
        return;
    }
    if (GetParam().memory == Memory::heap || GetParam().transport == self) {
        if (status != UCS_OK)
            return; // Only memory that peers share is sure to have a pointer.
    }
    ASSERT_OK(status);
    fill(bytes_at(pointer, small), 1);
    EXPECT_TRUE(holds(window.bytes().subspan(small, small), 1));
}

TEST_P(Rma, EndpointFlushCompletesAllThatWentBefore)
{
    constexpr size_t blocks = 600;
    const Window written = open_window(blocks * page);
    const Window read = open_window(blocks * page);
    fill(read.bytes(), 2);
    Buffer from(blocks * page, 1);
    Buffer to(blocks * page);
    std::vector<Request> requests;
    for (size_t offset = 0; offset < from.size(); offset += page) {
        requests.push_back(put(p.ab, from.bytes().subspan(offset, page), written.at(offset)));
        requests.push_back(get(p.ab, to.bytes().subspan(offset, page), read.at(offset)));
    }
    ASSERT_OK(flush(p.ab).wait());
    EXPECT_TRUE(holds(written.bytes(), 1));
    EXPECT_TRUE(holds(to, 2));
    for (const Request& request : requests)
        ASSERT_OK(request.wait());
}

TEST_P(Rma, WorkerFlushCoversEveryEndpoint)
{
    ucp_ep_h second_ep = p.a.connect(p.b.address());
    const Window first = open_window(large);
    const Window second(p.b, second_ep, GetParam().memory, large);
    const Buffer from(large, 1);
    const Request to_first = put(p.ab, from, first.at());
    const Request to_second = put(second_ep, from, second.at());
    ASSERT_OK(flush(p.a).wait());
    EXPECT_TRUE(holds(first.bytes(), 1));
    EXPECT_TRUE(holds(second.bytes(), 1));
}

TEST_P(Rma, FenceOrdersOperationsThatTakeDifferentPaths)
{
    const Window window = open_window(large);
    const BackgroundPeer peer(p); // A fence may block.
    const Buffer bulk(large, 1);
    for (uint64_t round = 1; round <= 10; ++round) {
        uint64_t seen = 0;
        std::vector<Request> requests;
        const auto then_fence = [&](Request request) {
            requests.push_back(std::move(request));
            EXPECT_OK(ucp_worker_fence(p.a.worker()));
        };
        const Remote last_word = window.at(large - 8);
        then_fence(put(p.ab, bulk, window.at()));
        then_fence(put(p.ab, bytes_of(round), last_word));
        then_fence(atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(round), last_word));
        EXPECT_OK(flushed(p.ab, get(p.ab, bytes_of(seen), last_word)));
        ASSERT_EQ(seen, 2 * round);
    }
}

/// The arguments of a put from one list of segments to another.
struct SegmentLists {
    void add(Bytes from, const Mapping& mapping, Remote to)
    {
        buffers.push_back(from.data());
        lengths.push_back(from.size());
        handles.push_back(mapping.handle());
        addresses.push_back(to.address);
        keys.push_back(to.key);
    }

    Request put_on(ucp_ep_h ep, size_t remote_count) const
    {
        auto local = uninitialised<ucp_dt_local_sgl_t>();
        local.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                           UCP_DT_LOCAL_SGL_FIELD_MEMHS;
        local.buffers = buffers.data();
        local.lengths = lengths.data();
        local.memhs = handles.data();
        const ucp_dt_remote_sgl_t remote{UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                             UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                             UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                         addresses.data(), lengths.data(), keys.data()};
        Params params;
        params.attr(UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                    UCP_OP_ATTR_FIELD_REMOTE_COUNT);
        params.raw.remote_datatype = ucp_dt_make_sgl();
        params.raw.remote = &remote;
        params.raw.remote_count = remote_count;
        return put(ep, {&local, buffers.size(), ucp_dt_make_sgl()},
                   {UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID}, params);
    }

    std::vector<void*> buffers;
    std::vector<size_t> lengths;
    std::vector<ucp_mem_h> handles;
    std::vector<uint64_t> addresses;
    std::vector<ucp_rkey_h> keys;
};

TEST_P(Rma, ScatterGatherPutSpansSeveralKeys)
{
    SKIP_ON_OPENUCX("has no protocol for lists on these transports");
    constexpr size_t count = 300;
    constexpr size_t slot = 3 * page;
    const std::array windows{open_window(count * slot), open_window(count * slot)};
    const auto length_of = [](size_t i) { return i * 211 % slot; };
    Buffer from(count * slot, 1);
    const Mapping mapping(p.a, from.bytes());
    SegmentLists lists;
    for (size_t i = 0; i < count; ++i)
        lists.add(from.bytes().subspan(i * slot, length_of(i)), mapping,
                  windows.at(i % 2).at((count - 1 - i) * slot));

    EXPECT_EQ(lists.put_on(p.ab, count - 1).wait(), UCS_ERR_INVALID_PARAM);
    ASSERT_OK(flushed(p.ab, lists.put_on(p.ab, count)));
    for (size_t i = 0; i < count; ++i) {
        const Bytes target = windows.at(i % 2).bytes().subspan((count - 1 - i) * slot, slot);
        ASSERT_TRUE(holds(target.first(length_of(i)), 1, i * slot)) << i;
        ASSERT_TRUE(is_blank(target.subspan(length_of(i)))) << i;
    }
}

struct AtomicCase {
    ucp_atomic_op_t op;
    uint64_t operand;
    uint64_t result; ///< Of `start` and the operand. Its lower half is the 32-bit result.
};

constexpr uint64_t start = 0x1234'5678'f0f0'ff00;
constexpr uint64_t replacement = 0x0bad'cafe'0bad'f00d;
constexpr uint64_t operand = 0x0f0f'00ff'1f1f'0ff0;
constexpr std::array<AtomicCase, 7> atomic_cases{{
    {UCP_ATOMIC_OP_ADD, operand, start + operand},
    {UCP_ATOMIC_OP_AND, operand, (start & operand)},
    {UCP_ATOMIC_OP_OR, operand, start | operand},
    {UCP_ATOMIC_OP_XOR, operand, start ^ operand},
    {UCP_ATOMIC_OP_SWAP, operand, operand},
    {UCP_ATOMIC_OP_CSWAP, start, replacement},
    {UCP_ATOMIC_OP_CSWAP, operand, start},
}};

template <typename Word>
void expect_atomic(ucp_ep_h ep, const Window& window, const AtomicCase& test, bool fetch)
{
    SCOPED_TRACE(testing::Message() << "op " << test.op << " on " << sizeof(Word) << " bytes");
    Word& target = window.word<Word>(8);
    target = static_cast<Word>(start);
    auto value = static_cast<Word>(test.operand);
    std::array<Word, 2> reply{static_cast<Word>(replacement), 0};
    const Request request = atomic(ep, test.op, bytes_of(value), window.at(8),
                                   fetch ? Params().reply(reply.data()) : Params());
    if (!fetch)
        value = 0; // The operand of a posted atomic is the caller's again at once.
    EXPECT_OK(flushed(ep, request));
    EXPECT_EQ(target, static_cast<Word>(test.result));
    EXPECT_EQ(reply, (std::array<Word, 2>{static_cast<Word>(fetch ? start : replacement), 0}));
    target = 0;
    EXPECT_TRUE(is_blank(window.bytes()));
}

TEST_P(Rma, FetchingAtomicsOfBothWidths)
{
    const Window window = open_window(24);
    for (const AtomicCase& test : atomic_cases) {
        expect_atomic<uint32_t>(p.ab, window, test, true);
        expect_atomic<uint64_t>(p.ab, window, test, true);
    }
}

TEST_P(Rma, PostedAtomicsOfBothWidths)
{
    const Window window = open_window(24);
    for (const AtomicCase& test : std::span(atomic_cases).first(4)) {
        expect_atomic<uint32_t>(p.ab, window, test, false);
        expect_atomic<uint64_t>(p.ab, window, test, false);
    }
}

TEST_P(Rma, ManyAtomicsInFlightEachFetchADifferentValue)
{
    const Window window = open_window(8);
    uint64_t one = 1;
    std::vector<uint64_t> replies(3000);
    std::vector<Request> requests;
    requests.reserve(replies.size());
    for (uint64_t& reply : replies)
        requests.push_back(
            atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(one), window.at(), Params().reply(&reply)));
    ASSERT_OK(flush(p.ab).wait());
    EXPECT_EQ(window.word(), replies.size());
    EXPECT_EQ(std::set(replies.begin(), replies.end()).size(), replies.size());
}

TEST_P(Rma, OperationsThatWaitOutliveTheirKeys)
{
    SKIP_ON_OPENUCX("needs a key until its operations are flushed");
    const Region data(p.b, GetParam().memory, large);
    const Region counter(p.b, GetParam().memory, 8);
    ucp_ep_h ep = p.a.connect(p.b.address());
    const auto key_of = [&](const Region& region) {
        return unpack_key(ep, region.mapping().packed_key().data());
    };
    uint64_t one = 1;
    // The first round waits for the handshake, and the second only for the fence.
    for (const int round : {1, 2}) {
        const Buffer from(large, round);
        Buffer back(large);
        const Request written = put(ep, from, {data.address(), key_of(data).get()});
        ASSERT_OK(ucp_worker_fence(p.a.worker()));
        const Request read = get(ep, back, {data.address(), key_of(data).get()});
        const Request added = atomic(ep, UCP_ATOMIC_OP_ADD, bytes_of(one),
                                     {counter.address(), key_of(counter).get()});
        ASSERT_OK(flush(ep).wait());
        EXPECT_TRUE(holds(back, round));
        EXPECT_EQ(counter.word(), round);
    }
}

TEST_P(Rma, MalformedAtomicIsRefused)
{
    SKIP_ON_OPENUCX("may be built without parameter checks");
    const Window window = open_window(16);
    Buffer value(16, 1);
    const auto add = [&](size_t width, size_t count) {
        return Request(ucp_atomic_op_nbx(p.ab, UCP_ATOMIC_OP_ADD, value.data(), count,
                                         window.address(), window.key(),
                                         &Params().datatype(ucp_dt_make_contig(width)).raw));
    };
    EXPECT_EQ(add(2, 1).wait(), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(add(8, 2).wait(), UCS_ERR_INVALID_PARAM);
    EXPECT_ERROR(atomic(p.ab, UCP_ATOMIC_OP_LAST, value.bytes().first(8), window.at()).wait());
    EXPECT_ERROR(atomic(p.ab, UCP_ATOMIC_OP_ADD, value.bytes().first(8), window.at(1)).wait());
    EXPECT_TRUE(is_blank(window.bytes()));
}

/// A refused access may fail its endpoint, so each gets a new one.
class RmaProtection : public RmaTest {
protected:
    enum class Access { put, get, atomic };

    void SetUp() override
    {
        RmaTest::SetUp();
        SKIP_ON_OPENUCX("does not check accesses to shared memory or over TCP");
    }

    /// An access of 8 bytes for an atomic, and otherwise of `size`.
    ucs_status_t attempt(Access access, const std::string& packed, uint64_t address, size_t size)
    {
        ucp_ep_h ep = p.a.connect(p.b.address());
        ucp_rkey_h raw = nullptr;
        if (const ucs_status_t status = ucp_ep_rkey_unpack(ep, packed.data(), &raw);
            status != UCS_OK)
            return status;
        const RemoteKey key(raw, ucp_rkey_destroy);
        return attempt(access, ep, {address, raw}, size);
    }

    static ucs_status_t attempt(Access access, ucp_ep_h ep, Remote remote, size_t size)
    {
        Buffer local(size, 1);
        if (access == Access::atomic)
            return flushed(ep, atomic(ep, UCP_ATOMIC_OP_ADD, Buffer(8, 1), remote));
        return flushed(ep, access == Access::put ? put(ep, local, remote) : get(ep, local, remote));
    }

    static constexpr std::array accesses{Access::put, Access::get, Access::atomic};
};
INSTANTIATE_OVER(RmaProtection, rma_paths);

TEST_P(RmaProtection, AccessOutsideTheBoundsIsAnError)
{
    constexpr size_t size = 32 * page;
    const Region region(p.b, GetParam().memory, size);
    const std::string key = region.mapping().packed_key();
    const uint64_t first = region.address();
    const uint64_t end = first + region.mapping().bytes().size();
    for (const Access access : accesses)
        for (const uint64_t address : {first - 8, end, ~uint64_t{7}})
            EXPECT_ERROR(attempt(access, key, address, 16)) << address - first;
    for (const Access access : {Access::put, Access::get}) {
        EXPECT_ERROR(attempt(access, key, end - 15, 16));
        EXPECT_ERROR(attempt(access, key, first, end - first + 1));
    }
    EXPECT_TRUE(is_blank(region.bytes()));
    EXPECT_OK(attempt(Access::put, key, end - 16, 16));
}

TEST_P(RmaProtection, AccessBeyondTheRightsIsAnError)
{
    for (const unsigned right :
         std::array<unsigned, 3>{0, UCP_MEM_MAP_PROT_REMOTE_READ, UCP_MEM_MAP_PROT_REMOTE_WRITE}) {
        SCOPED_TRACE("remote rights " + std::to_string(right));
        const Region region(p.b, GetParam().memory, page, local_rights | right);
        const auto is_allowed = [&](Access access) {
            return attempt(access, region.mapping().packed_key(), region.address(), page) == UCS_OK;
        };
        const bool writable = right == UCP_MEM_MAP_PROT_REMOTE_WRITE;
        EXPECT_EQ(is_allowed(Access::get), right == UCP_MEM_MAP_PROT_REMOTE_READ);
        EXPECT_EQ(is_allowed(Access::put), writable);
        EXPECT_TRUE(writable || !is_allowed(Access::atomic));
        EXPECT_TRUE(writable || is_blank(region.bytes()));
    }
}

TEST_P(RmaProtection, KeyIsDeadAfterUnmapEvenIfTheMemoryIsMappedAgain)
{
    for (const Access access : accesses) {
        ucp_ep_h ep = p.a.connect(p.b.address());
        Window window(p.b, ep, GetParam().memory, page);
        const std::string packed = window.mapping().packed_key();
        ASSERT_OK(attempt(Access::get, ep, window.at(), page));
        window.unmap();

        const unsigned flags = GetParam().memory == Memory::heap ? 0 : UCP_MEM_MAP_ALLOCATE;
        const Mapping successor(p.b, map_params(window.bytes().data(), page, flags));
        blank(successor.bytes());
        EXPECT_ERROR(attempt(access, ep, window.at(), page));
        EXPECT_ERROR(attempt(access, packed, window.address(), page));
        EXPECT_TRUE(is_blank(successor.bytes()));
    }
}

using PassiveTarget = ApiTest;

TEST_F(PassiveTarget, PutAndGetOnSharedMemoryNeedNoProgressOfTheTarget)
{

    Child target([](const Channel& parent) {
        const Node node(shm);
        const Pause never_progressed(node);
        parent.send(node.address());
        for (const Memory memory : {Memory::heap, Memory::allocated}) {
            const Region region(node, memory, 2 * mib);
            fill(region.bytes(), 1);
            parent.send(region);
            parent.receive();
            EXPECT_TRUE(holds(region.bytes(), 2));
        }
    });
    const Node node(shm);
    ucp_ep_h ep = node.connect(target.receive());
    for (int round = 0; round < 2; ++round) {
        const RemoteRegion region(target, ep);
        Buffer local(2 * mib);
        EXPECT_OK(get(ep, local, region.at()).wait());
        EXPECT_TRUE(holds(local, 1));
        EXPECT_OK(flushed(ep, put(ep, Buffer(2 * mib, 2), region.at())));
        target.send();
    }
    EXPECT_TRUE(target.succeeds());
}

} // namespace
} // namespace weft::test
