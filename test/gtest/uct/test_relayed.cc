// TCP links and their streams, with someone in the middle who reads, alters, replays, holds up and
// cuts the bytes.
#include "link_fixture.h"
#include "relay.h"

#include <poll.h>

namespace weft::test {
namespace {

using Passing = Relay::Passing;

constexpr std::size_t stream_count = 3;

/// A link from `a` to `b` whose connection is the relay's first. Its streams are the next.
class RelayedThreads : public testing::Test {
protected:
    void open(const Kind& near_kind, const Kind& far_kind)
    {
        near = near_kind.open();
        far = far_kind.open();
        relay.emplace(far->address());
    }

    void join(const Kind& near_kind, const Kind& far_kind)
    {
        open(near_kind, far_kind);
        a.link = near->connect(relay->address());
        b.link = far->accept();
        a.start();
        b.start();
    }

    void join_with_streams(const Kind& kind)
    {
        join(kind, kind);
        open_streams(a, b, [this] { progress(); });
        ASSERT_TRUE(until([&] { return relay->connections() == 1 + stream_count; }));
    }

    void progress() const
    {
        while (near->transport().progress() + far->transport().progress() != 0) {
        }
    }

    bool until(const std::function<bool()>& condition) const
    {
        return eventually([&] {
            progress();
            return condition();
        });
    }

    /// It stops early if the link fails.
    void send_bulks(std::size_t count, std::size_t length = mib)
    {
        for (std::size_t i = 0; i < count && a.errors.empty(); ++i) {
            const ByteVector& payload = payloads.emplace_back(pattern(length, sent.size()));
            ASSERT_TRUE(until([&] {
                return !a.errors.empty() ||
                       a.link->send_bulk(1, {}, payload, uct::Hint::now) != UCS_ERR_NO_RESOURCE;
            }));
            sent.push_back({1, payload});
        }
    }

    void expect_delivery()
    {
        ASSERT_TRUE(until([&] { return b.messages.size() == sent.size(); }));
        EXPECT_TRUE(b.messages == sent);
    }

    /// Both ends fail, and only true messages were delivered, in order, and not all.
    void expect_failure(Status at_receiver)
    {
        ASSERT_TRUE(until([&] { return !a.errors.empty() && !b.errors.empty(); }));
        EXPECT_EQ(b.errors, std::vector{at_receiver});
        ASSERT_LT(b.messages.size(), sent.size());
        EXPECT_TRUE(std::equal(b.messages.begin(), b.messages.end(), sent.begin()));
    }

    /// Does it once, to the next long piece that the caller sends on the link or on any stream.
    void meddle_once(bool on_stream, const Relay::Meddler& meddler)
    {
        relay->meddle([=, is_done = false](Passing& passing) mutable {
            if (!is_done && passing.is_from_caller && (passing.connection != 0) == on_stream &&
                passing.bytes.size() > 1000) {
                is_done = true;
                meddler(passing);
            }
        });
    }

    std::unique_ptr<uct::Bare> near;
    std::unique_ptr<uct::Bare> far;
    std::optional<Relay> relay;
    std::deque<ByteVector> payloads;
    std::vector<Message> sent;
    End a;
    End b;
};

TEST_F(RelayedThreads, SeesThePayloadsOfAClearLinkOnEachOfItsStreams)
{
    join_with_streams(tcp_streams_kind);
    const auto is_each_used = [&] {
        return relay->callers_bytes(1).size() > 64 * kib &&
               relay->callers_bytes(2).size() > 64 * kib &&
               relay->callers_bytes(3).size() > 64 * kib;
    };
    for (int round = 0; round < 50 && !is_each_used(); ++round) {
        send_bulks(2);
    }
    expect_delivery();
    EXPECT_TRUE(is_each_used());
    EXPECT_TRUE(relay->has_seen(pattern(32, 0)));
}

TEST_F(RelayedThreads, StreamsThatAreHeldUpHoldBackLaterMessages)
{
    join_with_streams(tcp_streams_kind);
    relay->hold([](std::size_t connection) { return connection != 0; });
    send_bulks(1);
    sent.push_back(numbered(2));
    EXPECT_FALSE(UCS_STATUS_IS_ERR(a.send(sent.back())));
    for (int turn = 0; turn < 20; ++turn) {
        progress();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_TRUE(b.messages.empty());
    relay->hold({});
    expect_delivery();
}

TEST_F(RelayedThreads, AStreamThatIsCutFailsTheLinkAtBothEnds)
{
    join_with_streams(tcp_streams_kind);
    meddle_once(true, [](Passing& passing) {
        passing.bytes.clear();
        passing.is_last = true;
    });
    send_bulks(4);
    expect_failure(UCS_ERR_CONNECTION_RESET);
}

TEST_F(RelayedThreads, AChunkThatComesTwiceFailsTheLink)
{
    join_with_streams(tcp_streams_kind);
    relay->meddle([](Passing& passing) {
        if (passing.connection != 0 && passing.is_from_caller) {
            store(passing.bytes.data(), std::uint64_t{0}); // The position, which has been used.
        }
    });
    send_bulks(1);
    expect_failure(UCS_ERR_IO_ERROR);
}

#ifdef WEFT_HAVE_OPENSSL

class EncryptedThreads : public RelayedThreads, public testing::WithParamInterface<bool> {
protected:
    static bool on_stream() { return GetParam(); }
    void SetUp() override
    {
        on_stream() ? join_with_streams(tcp_tls_streams_kind) : join(tcp_tls_kind, tcp_tls_kind);
    }
};

TEST_P(EncryptedThreads, ShowsNothingToAReader)
{
    send_bulks(4);
    expect_delivery();
    EXPECT_FALSE(relay->has_seen(pattern(32, 0)));
    EXPECT_FALSE(relay->has_seen(bytes_of(uct::Intent::for_stream)));
}

TEST_P(EncryptedThreads, FailsOnAnAlteredByte)
{
    meddle_once(on_stream(), [](Passing& passing) { passing.bytes[500] ^= std::byte{1}; });
    send_bulks(4);
    expect_failure(UCS_ERR_IO_ERROR);
}

TEST_P(EncryptedThreads, FailsOnAReplayedRecord)
{
    meddle_once(on_stream(), [](Passing& passing) {
        const auto length = [&](std::size_t at) { return std::to_integer<int>(passing.bytes[at]); };
        const ByteVector record(passing.bytes.begin(),
                                passing.bytes.begin() + 5 + (length(3) << 8) + length(4));
        passing.bytes.insert(passing.bytes.begin(), record.begin(), record.end());
    });
    relay->hold([](std::size_t /*connection*/) { return true; }); // So that it reads a long piece.
    send_bulks(1, 128 * kib);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    relay->hold({});
    send_bulks(4);
    expect_failure(UCS_ERR_IO_ERROR);
}

TEST_P(EncryptedThreads, DeliversNoPartOfWhatIsCutOff)
{
    meddle_once(on_stream(), [](Passing& passing) {
        passing.bytes.resize(500);
        passing.is_last = true;
    });
    send_bulks(4);
    expect_failure(UCS_ERR_CONNECTION_RESET);
}

INSTANTIATE_TEST_SUITE_P(, EncryptedThreads, testing::Bool(),
                         [](const auto& info) { return info.param ? "stream" : "link"; });

TEST_F(RelayedThreads, ABurstOfShortMessagesSharesItsRecords)
{
    constexpr std::size_t count = 1000;
    join(tcp_tls_kind, tcp_tls_kind);
    const std::size_t before = relay->callers_bytes(0).size();
    for (std::size_t i = 0; i < count; ++i) {
        ASSERT_GE(a.send(sent.emplace_back(numbered(i)), uct::Hint::head), UCS_OK);
    }
    expect_delivery();
    EXPECT_LT(relay->callers_bytes(0).size() - before, count * 17); // Each is 16 with its frame.
}

TEST_F(RelayedThreads, EitherSideAloneHasTheLinkEncrypted)
{
    for (const bool is_caller : {true, false}) {
        a.link.reset();
        b.link.reset();
        join(is_caller ? tcp_tls_kind : tcp4_kind, is_caller ? tcp4_kind : tcp_tls_kind);
        send_bulks(1, 100 * kib);
        expect_delivery();
        EXPECT_FALSE(relay->has_seen(pattern(32, 0)));
        EXPECT_EQ(a.link->explain().front(), "encrypted with TLS 1.3");
        EXPECT_EQ(b.link->explain().front(), "encrypted with TLS 1.3");
    }
}

TEST_F(RelayedThreads, AGreetingThatHidesTheWishForEncryptionGetsNoClearLink)
{
    const auto hide = [](Passing& passing) {
        if (!passing.is_from_caller && passing.position == 0) {
            passing.bytes[offsetof(uct::Greeting, encrypts)] = {};
        }
    };
    open(tcp4_kind, tcp_tls_kind);
    relay->meddle(hide);
    EXPECT_NE(error_of([&] { near->connect(relay->address()); }).status(), UCS_OK);

    open(tcp_tls_kind, tcp_tls_kind);
    relay->meddle(hide);
    EXPECT_EQ(near->connect(relay->address())->explain().front(), "encrypted with TLS 1.3");
}

TEST_F(RelayedThreads, AnAlteredHandshakeFailsTheCall)
{
    open(tcp_tls_kind, tcp_tls_kind);
    relay->meddle([](Passing& passing) {
        if (passing.is_from_caller && passing.position == 0) {
            passing.bytes[20] ^= std::byte{1}; // In the caller's random number.
        }
    });
    const Error error = error_of([&] { near->connect(relay->address()); });
    EXPECT_EQ(error.status(), UCS_ERR_REJECTED);
    EXPECT_TRUE(mentions(error, "TLS handshake")) << error.what();
}

TEST_F(RelayedThreads, ARecordedCallIsHungUpOn)
{
    join(tcp_tls_kind, tcp_tls_kind);
    const Socket again(Fd(socket(AF_INET, SOCK_STREAM, 0)));
    ASSERT_EQ(connect(again.get(), relay->target().get(), relay->target().size()), 0);
    uct::send_record(again, relay->callers_bytes(0));
    EXPECT_TRUE(wait_for(again.get(), POLLRDHUP, 3000)); // Sooner than a silent caller is dropped.
}

#endif

} // namespace
} // namespace weft::test
