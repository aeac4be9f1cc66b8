// Memory is taken back while another process has a copy of it on its GPU.
#include "fixture.h"

#include <weft/ext.h>

#include <csignal>
#include <future>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

constexpr unsigned delay_ms = 300;

/// The ways in which a put or a get reaches a device queue.
enum class Way { first, later, list };

Request access_by(Way way, bool is_put, const Side& side, const Area& own, const Remote& remote)
{
    if (way != Way::first)
        must(get(side.ep, own.data(1), remote).wait()); // The key has its import from now on.
    const Data data = is_put ? own.filled(large, 1) : own.blanked(large);
    slow_down(delay_ms);
    if (way != Way::list)
        return (is_put ? put : get)(side.ep, data, remote, {});
    auto* local = static_cast<uint8_t*>(data.buffer);
    const std::array<weft_segment_t, 2> halves{
        {{local, remote.address, large / 2},
         {local + large / 2, remote.address + large / 2, large / 2}}};
    const Params none;
    return Request((is_put ? weft_put_list : weft_get_list)(side.ep, halves.data(), halves.size(),
                                                            remote.key, &none.raw));
}

/// The second side unmaps and reuses its memory while the first side's access is under way.
void race_with_unmap(bool is_put,
                     const std::function<void(const Side&, Area&, ucs_status_t)>& judge)
{
    on_both_sides(shm, with_gpus(shm), [&](const Side& side) {
        for (const Way way : {Way::first, Way::later, Way::list}) {
            SCOPED_TRACE(static_cast<int>(way));
            Area own(plain, large);
            own.filled(large, 2);
            const Access access(side, own, large);
            ucs_status_t status = UCS_OK;
            if (side.is_first) {
                const Request request = access_by(way, is_put, side, own, access.remote);
                {
                    const Pause idle(side.node); // The owner must not need this side's progress.
                    side.meet();
                    side.meet();
                }
                status = flushed(side.ep, request);
                slow_down(0);
            } else {
                side.meet();
                own.unmap();
                own.filled(large, 3);
                side.meet();
            }
            side.meet();
            judge(side, own, status);
        }
    });
}

TEST_F(GpuIpc, NoPutLandsAfterAnUnmap)
{
    race_with_unmap(true, [](const Side& side, const Area& own, ucs_status_t status) {
        EXPECT_OK(status);
        EXPECT_TRUE(own.has(large, side.is_first ? 1 : 3));
    });
}

TEST_F(GpuIpc, GetFromMemoryThatIsUnmappedMeanwhileGivesTheBytesOrAnError)
{
    race_with_unmap(false, [](const Side& side, const Area& own, ucs_status_t status) {
        if (side.is_first && status == UCS_OK) {
            EXPECT_TRUE(own.has(large, 2));
        }
    });
}

/// The sender copies, and is slow about it.
Options sender_copies(const Transport& link)
{
    Options options = with_gpus(link, {{"RNDV_SCHEME", "put_zcopy"}});
    options.features = wakeup_features;
    return options;
}

/// Returns when its copy has been started.
Request start_slow_send(const Side& side, const Area& from, bool is_stream, unsigned milliseconds)
{
    const Data data = from.filled(large, 1);
    const uint64_t before = submissions();
    slow_down(milliseconds);
    Request request = is_stream ? stream_send(side.ep, data) : tag_send(side.ep, data, 1);
    wait_until([&] { return submissions() > before; });
    return request;
}

class GpuLateWrites : public GpuIpc, public testing::WithParamInterface<Transport> {};
INSTANTIATE_OVER(GpuLateWrites, remote_transports);

TEST_P(GpuLateWrites, ReceiveEndedByAForcedCloseOutlastsTheSendersCopy)
{
    SKIP_ON_HARDWARE("can be slowed down");
    const auto run = [](bool is_first, const Channel& channel) {
        for (const bool is_stream : {false, true}) {
            Side side(is_first, channel, GetParam(), sender_copies(GetParam()));
            const Area own(plain, large);
            if (is_first) {
                side.meet();
                const Request out = start_slow_send(side, own, is_stream, delay_ms);
                side.meet();
                out.wait();
                slow_down(0);
                side.meet();
                continue;
            }
            const Data target = own.blanked(large);
            const Request in =
                is_stream ? stream_recv_all(side.ep, target) : tag_recv(side.node, target, 1);
            side.meet();
            side.meet();
            EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
            sleep_until(side.node, [&] { return in.done(); });
            own.filled(large, 3);
            side.meet();
            EXPECT_TRUE(own.has(large, 3));
        }
    };
    Child sender = spawn([&](const Channel& channel) { run(true, channel); });
    run(false, sender);
    EXPECT_TRUE(sender.succeeds());
}

// The sender finds the receiver's answer before it finds the close.
TEST_P(GpuLateWrites, SenderStartsNoCopyForAReceiveThatHasEnded)
{
    on_both_sides(GetParam(), sender_copies(GetParam()), [](Side& side) {
        const Area own(plain, large);
        pass(side, own, large, 2);
        if (side.is_first) {
            const Request out = tag_send(side.ep, own.filled(large, 1), 1);
            side.meet();
            {
                const Pause idle(side.node);
                side.meet();
                side.meet();
            }
            out.wait();
            return side.meet();
        }
        await_arrival(side.node, 1);
        side.meet();
        side.meet();
        const Request in = tag_recv(side.node, own.blanked(large), 1);
        settle();
        EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
        EXPECT_EQ(in.wait(), UCS_ERR_CANCELED);
        own.filled(large, 3);
        side.meet();
        side.meet();
        EXPECT_TRUE(own.has(large, 3));
    });
}

TEST_F(GpuIpc, StoppedPeerHoldsUpOnlyTheMemoryThatItCanWrite)
{
    SKIP_ON_HARDWARE("can be slowed down");
    constexpr unsigned never_ms = 600'000;
    Child peer = spawn([](const Channel& channel) {
        const Side side(true, channel, shm, sender_copies(shm));
        Area own(plain, large);
        const Access to_write(side, own, large);
        const Access to_read(side, own, large);
        const Request out = start_slow_send(side, own, false, never_ms);
        const Request writing = put(side.ep, own.data(large), to_write.remote);
        const Request reading = get(side.ep, own.data(large), to_read.remote);
        side.meet();
        channel.receive();
    });
    Side side(false, peer, shm, sender_copies(shm));
    Area written(plain, large);
    Area read(plain, large);
    const Area landing(plain, large);
    const Access first(side, written, large);
    const Access second(side, read, large);
    const Request in = tag_recv(side.node, landing.data(large), 1);
    side.meet();
    must_syscall(kill(peer.pid(), SIGSTOP));

    auto unmapping = std::async(std::launch::async, [&] { written.unmap(); });
    EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
    progress_for(50ms);
    read.unmap();
    const Node other(shm, with_gpus(shm));
    EXPECT_TRUE(delivers(other.connect(side.node.address()), side.node));
    EXPECT_FALSE(in.done());
    EXPECT_EQ(unmapping.wait_for(0s), std::future_status::timeout);

    peer.kill();
    EXPECT_EQ(in.wait(), UCS_ERR_CANCELED);
    unmapping.get();
}

} // namespace
} // namespace weft::test
