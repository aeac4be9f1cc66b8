// Contiguous, IOV and generic datatypes, and what the MPI libraries expect of them.
#include "support/am.h"
#include "support/counters.h"
#include "support/memory.h"
#include "support/payload.h"

#include <algorithm>

namespace weft::test {
namespace {

/// Runs `body` for each size of `sizes` and for both arrivals.
void for_each_case(std::span<const size_t> sizes, const std::function<void(size_t, Arrival)>& body)
{
    for (const size_t size : sizes)
        for (const Arrival arrival : both_arrivals) {
            SCOPED_TRACE(describe(size, arrival));
            body(size, arrival);
        }
}

void expect_intact(Pair& p, Exchanger exchange, Payload& from, Payload& to, Arrival arrival)
{
    const Exchange both = exchange(p, from.data(), to.data(), arrival);
    EXPECT_OK(both.send.status());
    EXPECT_OK(both.receive.status());
    EXPECT_EQ(both.receive->length, from.packed().size());
    EXPECT_TRUE(to.packed() == from.packed());
}

void expect_every_pairing(Pair& p, Exchanger exchange, std::span<const size_t> sizes)
{
    for (const Layout sent : layouts)
        for (const Layout received : layouts) {
            SCOPED_TRACE(testing::Message() << "from layout " << static_cast<int>(sent) << " to "
                                            << static_cast<int>(received));
            for_each_case(sizes, [&](size_t size, Arrival arrival) {
                Payload from(sent, size, size);
                Payload to(received, size);
                expect_intact(p, exchange, from, to, arrival);
            });
        }
}

class Datatype : public TransportTest {
protected:
    Pair p{GetParam()};
};
INSTANTIATE_OVER(Datatype, all_transports);

TEST_P(Datatype, EveryPairingByTag)
{
    expect_every_pairing(p, exchange_by_tag, sizes_from_empty);
}

TEST_P(Datatype, EveryPairingByActiveMessage)
{
    expect_every_pairing(p, exchange_by_am, sizes_from_empty);
}

TEST_P(Datatype, EveryPairingByStream)
{
    expect_every_pairing(p, exchange_by_stream, sizes_of_each_protocol);
}

TEST_P(Datatype, EveryLayoutTruncates)
{
    for (const Layout layout : layouts)
        for_each_case(sizes_of_each_protocol, [&](size_t size, Arrival arrival) {
            Payload from(layout, size, size);
            Payload to(layout, size - 1);
            const Exchange both = exchange_by_tag(p, from.data(), to.data(), arrival);
            EXPECT_OK(both.send.status());
            EXPECT_EQ(both.receive.status(), UCS_ERR_MESSAGE_TRUNCATED);
        });
}

TEST_P(Datatype, IovWithThousandsOfEntries)
{
    constexpr size_t entries = 5000;
    constexpr size_t each = 24;
    Buffer from(entries * each, 1);
    Buffer to(2 * from.size());
    std::vector<ucp_dt_iov_t> gather;
    std::vector<ucp_dt_iov_t> scatter;
    for (size_t i = 0; i < entries; ++i) {
        gather.push_back({from.data() + i * each, each});
        scatter.push_back({to.data() + 2 * i * each, each});
    }
    const Exchange both =
        exchange_by_tag(p, {gather.data(), entries, ucp_dt_make_iov()},
                        {scatter.data(), entries, ucp_dt_make_iov()}, Arrival::expected);
    ASSERT_OK(both.receive.status());
    for (size_t i = 0; i < entries; ++i) {
        ASSERT_TRUE(holds(to.bytes().subspan(2 * i * each, each), 1, i * each)) << i;
        ASSERT_TRUE(is_blank(to.bytes().subspan((2 * i + 1) * each, each))) << i;
    }
}

TEST_P(Datatype, UnpackErrorFailsTheReceiveOnly)
{
    SKIP_ON_OPENUCX("crashes");
    for_each_case(sizes_of_each_protocol, [&](size_t size, Arrival arrival) {
        Payload to(Layout::generic, size);
        to.type.unpack_status = UCS_ERR_IO_ERROR;
        const Exchange both = exchange_by_tag(p, Buffer(size, 1), to.data(), arrival);
        EXPECT_EQ(both.receive.status(), UCS_ERR_IO_ERROR);
        EXPECT_TRUE(delivers(p.ab, p.b, size));
    });
}

TEST_P(Datatype, PutGathersAnIov)
{
    for (const Memory memory : {Memory::heap, Memory::allocated})
        for (const size_t size : sizes_of_each_protocol) {
            const Window window(p.b, p.ab, memory, size);
            Payload from(Layout::iov, size, size);
            EXPECT_OK(flushed(p.ab, put(p.ab, from.data(), window.at())));
            EXPECT_TRUE(holds(window.bytes(), size));
        }
}

using DatatypeFallback = TransportTest;
INSTANTIATE_OVER(DatatypeFallback, all_transports);

TEST_P(DatatypeFallback, EverySchemeBecomesMessagesWhenEitherSideIsNotContiguous)
{
    SKIP_ON_OPENUCX("has no counters");
    for (const char* scheme : {"get_zcopy", "put_zcopy", "rkey_ptr", "am"}) {
        Pair p(GetParam(), {.settings = {{"RNDV_THRESH", "1"}, {"RNDV_SCHEME", scheme}}});
        const Meter meter(p.a);
        for (const Layout layout : {Layout::iov, Layout::generic}) {
            Payload contiguous(Layout::contiguous, medium, 1);
            Payload other(layout, medium);
            expect_intact(p, exchange_by_tag, contiguous, other, Arrival::expected);
            expect_intact(p, exchange_by_tag, other, contiguous, Arrival::expected);
        }
        EXPECT_TRUE(meter.started(GetParam(), "rndv/am", 4 * medium, 4)) << scheme;
    }
}

using MpiDatatype = Datatype;
INSTANTIATE_OVER(MpiDatatype, all_transports);

TEST_P(MpiDatatype, StartIsCalledWhenTheOperationIsPosted)
{
    for (const size_t size : sizes_from_empty) {
        Payload from(Layout::generic, size, size);
        Payload to(Layout::generic, size);
        const Request in = tag_recv(p.b, to.data(), 1);
        EXPECT_EQ(to.type.starts, 1);
        const Request out = tag_send(p.ab, from.data(), 1);
        EXPECT_EQ(from.type.starts, 1);
        EXPECT_OK(out.wait());
        EXPECT_OK(in.wait());
    }
}

TEST_P(MpiDatatype, FinishIsCalledOnceAndMayDestroyTheType)
{
    for (const size_t shortfall : {0, 1})
        for_each_case(sizes_from_empty, [&](size_t size, Arrival arrival) {
            Payload from(Layout::generic, size + shortfall, size);
            Payload to(Layout::generic, size);
            from.type.destroy_in_finish = to.type.destroy_in_finish = true;
            exchange_by_tag(p, from.data(), to.data(), arrival);
            EXPECT_EQ(from.type.finishes, 1);
            EXPECT_EQ(to.type.finishes, 1);
        });
}

TEST_P(MpiDatatype, FinishIsCalledForACancelledReceive)
{
    SKIP_ON_OPENUCX("leaks the state");
    Payload to(Layout::generic, small);
    const Request in = tag_recv(p.b, to.data(), 1);
    ucp_request_cancel(p.b.worker(), in.handle());
    EXPECT_EQ(in.status(), UCS_ERR_CANCELED);
    EXPECT_EQ(to.type.finishes, 1);
}

TEST_P(MpiDatatype, PackMayReturnLessThanItWasOffered)
{
    for_each_case(std::array{medium, large}, [&](size_t size, Arrival arrival) {
        Payload from(Layout::generic, size, size);
        Payload to(Layout::contiguous, size);
        from.type.most_to_pack = 1001;
        expect_intact(p, exchange_by_tag, from, to, arrival);
    });
}

TEST_P(MpiDatatype, UnpackCutsOnlyWhereTheSenderDid)
{
    for_each_case(std::array{medium, large}, [&](size_t size, Arrival arrival) {
        Payload from(Layout::generic, size, size);
        Payload to(Layout::generic, size);
        from.type.most_to_pack = 12 * 333;
        expect_intact(p, exchange_by_tag, from, to, arrival);
        const std::vector<size_t>& cuts = from.type.packed_ends;
        for (const size_t end : to.type.unpacked_ends)
            ASSERT_NE(std::find(cuts.begin(), cuts.end(), end), cuts.end()) << "cut at " << end;
    });
}

TEST_P(MpiDatatype, ContiguousSenderIsCutAtMultiplesOfSixteen)
{
    SKIP_ON_OPENUCX("cuts wherever its headers leave off");
    for_each_case(std::array{medium, large}, [&](size_t size, Arrival arrival) {
        Payload from(Layout::contiguous, size, size);
        Payload to(Layout::generic, size);
        expect_intact(p, exchange_by_tag, from, to, arrival);
        for (const size_t end : to.type.unpacked_ends)
            ASSERT_EQ(end % 16, 0) << "cut at " << end;
    });
}

TEST_P(MpiDatatype, ElementSizeMayBeZeroOrOddAndDifferBetweenTheSides)
{
    for (const size_t element : {0, 3, 12, 4099}) {
        const ucp_datatype_t type = ucp_dt_make_contig(element);
        Buffer from(element * 50, element);
        Buffer to(from.size());
        const Exchange both =
            exchange_by_tag(p, {from.data(), 50, type},
                            {to.data(), element * 25, ucp_dt_make_contig(2)}, Arrival::expected);
        EXPECT_OK(both.receive.status());
        EXPECT_EQ(both.receive->length, from.size());
        EXPECT_TRUE(holds(to, element));
        ucp_dt_destroy(type);
    }
}

using DatatypeQuery = ApiTest;

size_t packed_size(const Data& data, uint64_t given)
{
    ucp_datatype_attr_t attr{UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | given, 0, data.buffer,
                             data.count};
    must(ucp_dt_query(data.datatype.value_or(ucp_dt_make_contig(1)), &attr));
    return attr.packed_size;
}

TEST_F(DatatypeQuery, GivesThePackedSizeOfEachLayout)
{
    for (const Layout layout : layouts)
        EXPECT_EQ(packed_size(Payload(layout, medium).data(),
                              UCP_DATATYPE_ATTR_FIELD_BUFFER | UCP_DATATYPE_ATTR_FIELD_COUNT),
                  medium);
}

TEST_F(DatatypeQuery, CountIsOneUnlessGiven)
{
    const Data twelves{nullptr, 5, ucp_dt_make_contig(12)};
    EXPECT_EQ(packed_size(twelves, 0), 12);
    EXPECT_EQ(packed_size(twelves, UCP_DATATYPE_ATTR_FIELD_COUNT), 60);
}

} // namespace
} // namespace weft::test
