// The text that explains a table of protocols.
#include "samples.h"
#include "ucp/select/explain.h"
#include "ucs/base/text.h"

#include <gtest/gtest.h>

namespace weft::ucp::samples {
namespace {

std::string explained(const PlanKey& key, const LaneInfo& lanes, const Overrides& overrides = {})
{
    return join(explain(key, lanes, plan(key, lanes, round_costs, overrides)), "\n");
}

TEST(Explain, GivesATitleThenRangesThenRejections)
{
    EXPECT_EQ(explained(send, tcp, threshold(SIZE_MAX)),
              "send (tag, am, stream) over tcp: contiguous host memory, peer's host memory\n"
              "           0..8192       eager\n"
              "        8193..inf        eager/multi\n"
              "  not rndv: UCX_RNDV_THRESH is inf\n"
              "    remedy: set it to auto at the sender");
}

TEST(Explain, NamesBothMemoriesAndMarksStaging)
{
    EXPECT_EQ(explained(scattered(between(Operation::get, managed, cuda)), shm),
              "get over shm: scattered cuda-managed memory, peer's shared cuda memory\n"
              "           0..inf        get/ppln (frag host)\n"
              "  not get/zcopy: the data is not contiguous\n"
              "    remedy: use one contiguous buffer, or weft_put_list and weft_get_list");
}

std::string whole(const PlanKey& key, const LaneInfo& lanes, const Overrides& overrides = {})
{
    return join(explain_whole(key, lanes, plan_whole(key, lanes, round_costs, overrides)), "\n");
}

TEST(ExplainWhole, NarrowsARendezvousToWhatTheReceiverChooses)
{
    PlanKey key = send;
    key.peer_can_put = true;
    EXPECT_EQ(
        whole(key, shm, threshold(1000)),
        "send over shm: contiguous host memory, peer's host memory\n"
        "           0..999        eager           sent at once, in one message\n"
        "        1000..8192       rndv/am         sent as messages, once the receiver asks\n"
        "        8193..inf        rndv/get/zcopy  the receiver reads the sender's buffer\n"
        "  not rndv/rkey_ptr: the peer's memory is not from ucp_mem_map with UCP_MEM_MAP_ALLOCATE\n"
        "    remedy: let ucp_mem_map allocate it, as MPI_Win_allocate and Agent::allocate do");
}

TEST(ExplainWhole, TheSendersMemoryDecidesWhatIsEager)
{
    const auto last_eager = [](Operation operation, ucs_memory_type_t local,
                               ucs_memory_type_t remote) {
        const Table table = plan_whole(between(operation, local, remote), tcp, round_costs, {});
        return (&table.ranges.back() - 1)->last;
    };
    EXPECT_EQ(last_eager(Operation::send, cuda, host), 8192U);
    EXPECT_EQ(last_eager(Operation::receive, host, cuda), 8192U);
    EXPECT_GT(last_eager(Operation::send, host, cuda), 8192U);
    EXPECT_GT(last_eager(Operation::receive, cuda, host), 8192U);
}

TEST(ExplainWhole, ALimitOfTheMoverBringsItsOwnRemedy)
{
    LaneInfo lanes = shm_with(false, false);
    lanes.copy_limit = {"it is locked", "unlock it"};
    EXPECT_TRUE(
        whole(send, lanes)
            .ends_with(
                "  not rndv/get/zcopy or rndv/put/zcopy: it is locked\n    remedy: unlock it"));
}

} // namespace
} // namespace weft::ucp::samples
