// TLS sessions over a pair of sockets.
#include "ucs/os/tls_socket.h"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

class Tls : public testing::Test {
protected:
    void SetUp() override
    {
#ifndef WEFT_HAVE_OPENSSL
        EXPECT_THROW(TlsSession::require_library(), Error);
        GTEST_SKIP() << "this build has no TLS";
#endif
    }

    void connect(const Secret& callers_key, std::uint64_t key_life = TlsSession::records_per_key)
    {
        std::array<Fd, 2> ends = open_socket_pair();
        caller = std::move(ends[0]);
        answerer = std::move(ends[1]);
        caller.tls = TlsSession::start(caller.get(), callers_key, true, key_life);
        answerer.tls = TlsSession::start(answerer.get(), key, false);
        ASSERT_FALSE(caller.tls->shake_hands());
        ASSERT_FALSE(answerer.tls->shake_hands());
        ASSERT_TRUE(caller.tls->shake_hands());
        ASSERT_TRUE(answerer.tls->shake_hands());
    }

    ByteVector sealed(Bytes plain) const
    {
        ByteVector room(plain.size() + TlsSession::overhead(plain.size()));
        room.resize(caller.tls->seal(plain, room.data()));
        return room;
    }

    ByteVector passed(Bytes records, std::size_t piece) const
    {
        EXPECT_TRUE(send_whole(caller.get(), nullptr, records));
        ByteVector plain;
        ByteVector room(piece);
        for (ssize_t got = 0; (got = answerer.receive(MutableBytes(room))) > 0;) {
            append(plain, Bytes(room).first(static_cast<std::size_t>(got)));
        }
        return plain;
    }

    static ByteVector text(std::size_t length)
    {
        ByteVector bytes(length);
        for (std::size_t i = 0; i < length; ++i) {
            bytes[i] = static_cast<std::byte>(i % 251);
        }
        return bytes;
    }

    const Secret key{1, 2};
    Socket caller;
    Socket answerer;
};

TEST_F(Tls, SealsWithinItsOverheadAtEverySize)
{
    connect(key);
    for (const bool reads_ahead : {false, true}) {
        if (reads_ahead) {
            answerer.tls->read_ahead();
        }
        for (const std::size_t length : {1UL, 16 * kib - 1, 16 * kib, 16 * kib + 1, 100 * kib}) {
            EXPECT_EQ(passed(sealed(text(length)), 1000), text(length)) << length;
            EXPECT_FALSE(answerer.has_pending());
        }
    }
}

TEST_F(Tls, TellsOfBytesThatTheSocketNoLongerShows)
{
    connect(key);
    ASSERT_TRUE(caller.send_whole(text(10)));
    std::array<std::byte, 6> room{};
    EXPECT_EQ(answerer.receive(MutableBytes(room)), 6);
    EXPECT_TRUE(answerer.has_pending());
    EXPECT_EQ(answerer.receive(MutableBytes(room)), 4);
    EXPECT_FALSE(answerer.has_pending());
}

TEST_F(Tls, ChangesItsKeyBeforeThatWearsOut)
{
    connect(key, 3);
    std::size_t changes = 0;
    for (int i = 0; i < 9; ++i) {
        const ByteVector records = sealed(text(100));
        changes += records.size() > 100 + 22 ? 1 : 0;
        EXPECT_EQ(passed(records, 100), text(100));
    }
    EXPECT_EQ(changes, 3U);
}

TEST_F(Tls, GivesWhatCameBeforeABadRecordAndThenFails)
{
    connect(key);
    answerer.tls->read_ahead();
    ByteVector records = sealed(text(100));
    append(records, sealed(text(100)));
    records.back() ^= std::byte{1};
    EXPECT_EQ(passed(records, 1000), text(100));
    EXPECT_EQ(errno, EBADMSG);
}

TEST_F(Tls, RefusesAnotherKey)
{
    try {
        connect({1, 3});
        ADD_FAILURE() << "the handshake went through";
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), UCS_ERR_REJECTED);
    }
    EXPECT_THROW(caller.tls->shake_hands(), Error);
}

} // namespace
} // namespace weft::test
