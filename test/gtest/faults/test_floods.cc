// Senders that outrun their receiver, and keys and addresses that are not what they should be.
#include "rig.h"

namespace weft::test {
namespace {

constexpr uint64_t flood_seed = 9;
constexpr size_t per_message = 512;

/// What docs/reliability.md allows beside the budget, where the clear would need none of it.
size_t tls_buffers(size_t reading_sockets, size_t copying_sockets)
{
    return is_encrypted_run() ? reading_sockets * 130 * kib + copying_sockets * mib : 0;
}

/// Message i has tag i, and goes on connection i modulo their number. All come from one buffer.
struct Flood {
    size_t size;
    size_t count;
    size_t connections = 1;

    std::vector<void*> send(const std::vector<ucp_ep_h>& eps, ConstBytes buffer) const
    {
        const ucp_request_param_t plain{};
        std::vector<void*> requests;
        requests.reserve(count);
        for (size_t i = 0; i < count; ++i) {
            requests.push_back(
                ucp_tag_send_nbx(eps[i % eps.size()], buffer.data(), size, i, &plain));
            if (i % 64 == 0)
                ucp_worker_progress(driven_workers().front());
        }
        return requests;
    }

    static void expect_success(const std::vector<void*>& requests)
    {
        for (void* raw : requests)
            if (const Request request(raw); request.status() != UCS_OK)
                must(request.wait());
    }

    /// The last of each connection must match although everything before it is still waiting.
    void receive_the_last(const Node& node) const
    {
        for (size_t i = count - connections; i < count; ++i)
            EXPECT_TRUE(receiving(node, size, i).brings(size, flood_seed));
    }

    void receive_the_rest(const Node& node) const
    {
        std::vector<size_t> next(connections);
        std::vector<Buffer> buffers;
        while (buffers.size() < 256)
            buffers.emplace_back(size);
        for (size_t left = count - connections; left != 0;) {
            std::vector<Request> batch;
            for (; left != 0 && batch.size() < buffers.size(); --left)
                batch.push_back(tag_recv(node, buffers[batch.size()], 0, 0));
            for (size_t i = 0; i < batch.size(); ++i) {
                must(batch[i].wait());
                ASSERT_EQ(batch[i]->tag / connections, next[batch[i]->tag % connections]++);
                ASSERT_TRUE(holds(buffers[i], flood_seed));
                blank(buffers[i].bytes());
            }
        }
    }
};

/// Is given a side's name and how much its heap has grown, when everything has been sent.
using Check = std::function<void(const char* side, size_t growth)>;

void flood_between_processes(const Transport& transport, const Flood& flood, const Options& options,
                             const Check& check)
{
    const auto receive = [&](Side& side, const Channel& channel) {
        channel.receive();
        const size_t before = heap_in_use();
        channel.send();
        flood.receive_the_last(side.node);
        check("receiver", std::max(heap_in_use(), before) - before);
        meet(channel);
        flood.receive_the_rest(side.node);
        channel.receive();
    };
    in_own_process([&] {
        Peer receiver(transport, receive, options);
        const Side side(transport, receiver, options);
        std::vector<ucp_ep_h> eps{side.ep};
        while (eps.size() < flood.connections)
            must(flush(eps.emplace_back(side.node.connect(side.peer_address))).wait());
        const Buffer buffer(flood.size, flood_seed);
        meet(receiver);
        const size_t before = heap_in_use();
        const std::vector<void*> requests = flood.send(eps, buffer);
        receiver.receive();
        check("sender", heap_in_use() - before);
        receiver.send();
        Flood::expect_success(requests);
        receiver.send();
        EXPECT_TRUE(receiver.succeeds());
    });
}

using Floods = TransportTest;

TEST_P(Floods, AGibibyteThatNobodyReceivesKeepsBothProcessesSmall)
{
    flood_between_processes(GetParam(), {4 * kib, 256 * kib}, {}, [](const char* side, size_t) {
        note(std::string("peak memory of the ") + side, static_cast<double>(peak_memory()) / mib,
             "MiB");
        EXPECT_LT(peak_memory(), 320 * mib);
    });
}

TEST_P(Floods, TheBudgetHoldsForEachSizeAndForManyPeers)
{
    constexpr size_t budget = 16 * mib;
    for (const Flood& flood :
         {Flood{128, 100'000}, Flood{33 * kib, 2'000}, Flood{4 * kib, 12'000, 40}}) {
        SCOPED_TRACE(flood.size);
        const size_t limit = budget + per_message * flood.count + tls_buffers(flood.connections, 0);
        flood_between_processes(
            GetParam(), flood, {.settings = {{"UNEXPECTED_BUDGET", "16M"}}},
            [&](const char* side, size_t growth) { EXPECT_LE(growth, limit) << side; });
    }
}

INSTANTIATE_OVER(Floods, remote_transports);

class Budget : public TransportTest {
protected:
    static constexpr size_t budget = 4 * mib;

    Pair p{GetParam(), {.settings = {{"UNEXPECTED_BUDGET", "4M"}}}};
};

TEST_P(Budget, HoldsWithinOneProcess)
{
    const Flood flood{8 * kib, 8'000};
    const Buffer buffer(flood.size, flood_seed);
    const size_t before = heap_in_use();
    const std::vector<void*> requests = flood.send({p.ab}, buffer);
    flood.receive_the_last(p.b);
    EXPECT_LE(heap_in_use() - before, budget + 2 * per_message * flood.count + tls_buffers(0, 1));
    flood.receive_the_rest(p.b);
    Flood::expect_success(requests);
}

TEST_P(Budget, LeavesForcedActiveMessagesEagerAndDoesNotCountWhatIsKept)
{
    Keeper keeper(p.b);
    const Buffer buffer(mib, flood_seed);
    std::vector<AmCall> kept;
    while (kept.size() * mib < 3 * budget) {
        EXPECT_OK(am_send(p.ab, am_id, {}, buffer, Params().flags(UCP_AM_SEND_FLAG_EAGER)).wait());
        ASSERT_TRUE(kept.emplace_back(keeper.take()).may_keep_data());
    }
    for (size_t i = 0; i < budget / 2 / segment_size; ++i)
        must(sending(p.ab, segment_size, 1, flood_seed)
                 .wait()); // Only an eager send ends unreceived.
    for (const AmCall& call : kept) {
        EXPECT_TRUE(holds(bytes_at(call.data, call.length), flood_seed));
        ucp_am_data_release(p.b.worker(), call.data);
    }
}

INSTANTIATE_OVER(Budget, all_transports);

class BadKeys : public TransportTest {
protected:
    static constexpr size_t size = 64 * kib;

    static void expect_refusals(ucp_ep_h ep, Remote place, size_t length, bool writes, bool reads)
    {
        const Buffer out(length, flood_seed + 1);
        Buffer in(length);
        const ConstBytes word = ConstBytes(out).first(8);
        const Remote last{place.address + length - 8, place.key};
        if (writes) {
            EXPECT_ERROR(flushed(ep, put(ep, out, place)));
            EXPECT_ERROR(flushed(ep, atomic(ep, UCP_ATOMIC_OP_ADD, word, last)));
        }
        if (reads) {
            EXPECT_ERROR(flushed(ep, get(ep, in, place)));
        }
        EXPECT_ERROR(
            flushed(ep, atomic(ep, UCP_ATOMIC_OP_ADD, word, last, Params().reply(in.data()))));
        EXPECT_TRUE(is_blank(in));
    }

    static void be_target(Side& side, const Channel& channel, Memory memory)
    {
        const Region open(side.node, memory, size);
        const Region readable(side.node, memory, size, local_rights | UCP_MEM_MAP_PROT_REMOTE_READ);
        const Region writable(side.node, memory, size,
                              local_rights | UCP_MEM_MAP_PROT_REMOTE_WRITE);
        Region gone(side.node, memory, size);
        for (const Region* region : {&open, &readable, &writable, &std::as_const(gone)}) {
            fill(region->bytes(), flood_seed);
            channel.send(*region);
        }
        channel.receive();
        gone.unmap();
        meet(channel);
        for (const Region* region : {&open, &readable, &writable})
            EXPECT_TRUE(holds(region->bytes(), flood_seed));
        EXPECT_TRUE(memory == Memory::allocated || holds(gone.bytes(), flood_seed));
    }

    static void trespass(Side& side, const Channel& channel)
    {
        const RemoteRegion open(channel, side.ep);
        const RemoteRegion readable(channel, side.ep);
        const RemoteRegion writable(channel, side.ep);
        const RemoteRegion gone(channel, side.ep);
        const Buffer proof(size);
        must(get(side.ep, proof, gone.at()).wait());
        meet(channel);
        for (const size_t length : {size_t{16}, size}) {
            expect_refusals(side.ep, open.at(size - length + 8), length, true, true);
            expect_refusals(side.ep, open.at(-length), length, true, true);
            expect_refusals(side.ep, readable.at(), length, true, false);
            expect_refusals(side.ep, writable.at(), length, false, true);
            expect_refusals(side.ep, gone.at(), length, true, true);
        }
        EXPECT_OK(get(side.ep, proof, open.at()).wait());
        EXPECT_TRUE(holds(proof, flood_seed));
        EXPECT_EQ(side.failures.count, 0);
        channel.send();
    }

    /// Calls `attempt` with each bit flipped, and with each tail replaced by other bytes.
    static void damage(const std::string& good,
                       const std::function<void(const std::string&)>& attempt)
    {
        for (size_t i = 0; i < good.size(); ++i) {
            std::string bad = good;
            for (int bit = 0; bit < 8; ++bit) {
                bad[i] = static_cast<char>(good[i] ^ (1 << bit));
                attempt(bad);
            }
            bad.replace(i + 1, std::string::npos, good.size() - i - 1, '\0');
            attempt(bad);
        }
    }
};

TEST_P(BadKeys, GiveErrorsAndLeaveTheTargetUntouched)
{
    for (const Memory memory : {Memory::heap, Memory::allocated})
        in_own_process([&] {
            Peer target(GetParam(),
                        [&](Side& side, auto& channel) { be_target(side, channel, memory); });
            Side side(GetParam(), target, quiet);
            trespass(side, target);
            EXPECT_TRUE(target.succeeds());
        });
}

TEST_P(BadKeys, AndAddressesThatAreDamagedAreRefused)
{
    in_own_process([] {
        const Peer peer(GetParam(), [](Side& side, const Channel& channel) {
            channel.send(Region(side.node, Memory::heap, size).mapping().packed_key());
            compute_until_told(channel);
        });
        const Side side(GetParam(), peer, quiet);
        damage(peer.receive(), [&](const std::string& key) {
            ucp_rkey_h unpacked = nullptr;
            ASSERT_LT(ucp_ep_rkey_unpack(side.ep, key.data(), &unpacked), UCS_OK);
        });
        damage(side.peer_address, [&](const std::string& address) {
            const ucp_ep_params_t params = endpoint_to(address);
            ucp_ep_h ep = nullptr;
            ASSERT_LT(ucp_ep_create(side.node.worker(), &params, &ep), UCS_OK);
        });
    });
}

INSTANTIATE_OVER(BadKeys, between_processes);

} // namespace
} // namespace weft::test
