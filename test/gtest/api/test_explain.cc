// What an endpoint says of its paths must be what the counters then show.
#include "support/counters.h"
#include "support/memory.h"

namespace weft::test {
namespace {

constexpr weft_question_t about(weft_operation_t operation, unsigned flags = 0)
{
    return {operation, UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_HOST, flags};
}

std::string explanation(ucp_ep_h ep, const weft_question_t& question = {})
{
    return printed(
        [&](FILE* stream) { must(WEFT_FUNCTION(weft_ep_explain)(ep, &question, stream)); });
}

std::string protocol(ucp_ep_h ep, const weft_question_t& question, size_t size)
{
    weft_path_t path{};
    must(WEFT_FUNCTION(weft_ep_path)(ep, &question, size, &path));
    return path.protocol;
}

template <class Base>
class WeftOnly : public Base {
protected:
    void SetUp() override
    {
        Base::SetUp();
        SKIP_ON_OPENUCX("explains nothing");
    }
};

using ExplainedPath = WeftOnly<RmaTest>;
INSTANTIATE_OVER(ExplainedPath, rma_paths);

TEST_P(ExplainedPath, IsTheOneThatMessagesTake)
{
    const Memory memory = GetParam().memory;
    const unsigned flags = memory == Memory::allocated ? WEFT_QUESTION_ALLOCATED : 0;
    for (const size_t size :
         {segment_size, segment_size + 1, rendezvous_threshold - 1, rendezvous_threshold, mib}) {
        const std::string foretold = protocol(p.ab, about(WEFT_OP_SEND, flags), size);
        EXPECT_EQ(protocol(p.ba, about(WEFT_OP_RECEIVE, flags), size), foretold);
        EXPECT_TRUE(contains(explanation(p.ab, about(WEFT_OP_SEND, flags)), " " + foretold + " "));
        const Region from(p.a, memory, size);
        fill(from.bytes(), size);
        Buffer to(size);
        const Meter meter(p.a);
        exchange_by_tag(p, from.bytes(), to, Arrival::expected);
        EXPECT_TRUE(holds(to, size));
        EXPECT_TRUE(meter.started(GetParam().transport, foretold, size));
    }
}

TEST_P(ExplainedPath, IsTheOneThatOneSidedOperationsTake)
{
    const unsigned flags = GetParam().memory == Memory::allocated ? WEFT_QUESTION_ALLOCATED : 0;
    const Window window = open_window(medium);
    Buffer buffer(medium, 1);
    const auto expect_foretold = [&](weft_operation_t operation, size_t size, const auto& run) {
        const std::string foretold = protocol(p.ab, about(operation, flags), size);
        const Meter meter(p.a);
        run();
        EXPECT_TRUE(meter.started(GetParam().transport, foretold, size));
    };
    expect_foretold(WEFT_OP_PUT, medium,
                    [&] { must(flushed(p.ab, put(p.ab, buffer, window.at()))); });
    expect_foretold(WEFT_OP_GET, medium, [&] { must(get(p.ab, buffer, window.at()).wait()); });
    expect_foretold(WEFT_OP_ATOMIC, 8, [&] { fetch_add(p.ab, window.at(), 1); });
}

using Explanation = WeftOnly<ApiTest>;
constexpr Transport shm_or_tcp{"both", "sm,tcp", "tcp"};

TEST_F(Explanation, NamesTheSideThatLacksAFasterTransport)
{
    const Node able(shm_or_tcp);
    const Node unable(tcp);
    const std::string first = explanation(able.connect(unable.address()));
    EXPECT_TRUE(contains(first, "transport tcp on lo, to a peer on this host\n"));
    EXPECT_TRUE(contains(
        first, "  not shm: the peer does not use it\n    remedy: allow it in the peer's UCX_TLS"));
    EXPECT_TRUE(contains(explanation(unable.connect(able.address())),
                         "  not shm: UCX_TLS leaves it out\n    remedy: add it to UCX_TLS"));
}

TEST_F(Explanation, RefusesABadQuestion)
{
    const Pair p(shm);
    weft_path_t path{};
    const weft_question_t good{};
    for (const weft_question_t bad :
         {about(static_cast<weft_operation_t>(5)), about(WEFT_OP_PUT, 4),
          weft_question_t{WEFT_OP_PUT, UCS_MEMORY_TYPE_UNKNOWN, UCS_MEMORY_TYPE_HOST, 0},
          weft_question_t{WEFT_OP_PUT, UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_UNKNOWN, 0}}) {
        EXPECT_EQ(WEFT_FUNCTION(weft_ep_explain)(p.ab, &bad, stdout), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(WEFT_FUNCTION(weft_ep_path)(p.ab, &bad, 8, &path), UCS_ERR_INVALID_PARAM);
    }
    EXPECT_EQ(WEFT_FUNCTION(weft_ep_explain)(p.ab, nullptr, stdout), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(WEFT_FUNCTION(weft_ep_explain)(p.ab, &good, nullptr), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(WEFT_FUNCTION(weft_ep_path)(p.ab, &good, 8, nullptr), UCS_ERR_INVALID_PARAM);
    const weft_question_t left_out{WEFT_OP_PUT, UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_HOST, 0};
    EXPECT_EQ(WEFT_FUNCTION(weft_ep_path)(p.ab, &left_out, 8, &path), UCS_ERR_UNSUPPORTED);
}

TEST_F(Explanation, NeedsAConnection)
{
    const Node node(shm);
    Failures failures;
    const std::string gone(Node(shm).address()); // Its worker ends here, before the call.
    ucp_ep_h ep = node.connect(gone, &failures);
    wait_until([&] { return failures.count != 0; });
    const weft_question_t question{};
    EXPECT_EQ(WEFT_FUNCTION(weft_ep_explain)(ep, &question, stdout), UCS_ERR_NOT_CONNECTED);
}

using LocalTcp = WeftOnly<ApiTest>;

TEST_F(LocalTcp, AsAnErrorFailsTheCaller)
{
    const Node strict(shm_or_tcp, {.settings = {{"ON_LOCAL_TCP", "error"}}});
    const Node slow(tcp);
    const Node fast(shm);
    Failures failures;
    ucp_ep_h ep = strict.connect(slow.address(), &failures);
    const Transfer waiting = sending(ep, large, 1, 1);
    EXPECT_EQ(waiting.wait(), UCS_ERR_UNSUPPORTED);
    wait_until([&] { return failures.count == 1; });
    EXPECT_EQ(failures.status, UCS_ERR_UNSUPPORTED);
    EXPECT_TRUE(contains(explanation(ep), "not shm: the peer does not use it"));
    EXPECT_TRUE(delivers(strict.connect(fast.address()), fast));
}

TEST_F(LocalTcp, AsAnErrorEndsAnIncomingConnection)
{
    const Node strict(shm_or_tcp, {.settings = {{"ON_LOCAL_TCP", "error"}}});
    const Node slow(tcp);
    Failures failures;
    slow.connect(strict.address(), &failures);
    wait_until([&] { return failures.count == 1; });
}

} // namespace
} // namespace weft::test
