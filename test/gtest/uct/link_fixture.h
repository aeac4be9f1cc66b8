// The fixture of the suites that every Link passes.
#pragma once

#include "support.h"

#include <gtest/gtest.h>

#include <deque>

namespace weft::test {

inline std::vector<Kind> with_remote_kinds(std::vector<Kind> kinds)
{
    kinds.insert(kinds.end(), {shm_kind, tcp4_kind, tcp6_kind, tcp_streams_kind});
#ifdef WEFT_HAVE_OPENSSL
    kinds.insert(kinds.end(), {tcp_tls_kind, tcp_tls_streams_kind});
#endif
    return usual_or_rdma(kinds, {rc_kind});
}

inline const auto all_kinds = testing::ValuesIn(with_remote_kinds({self_kind}));
inline const auto remote_kinds = testing::ValuesIn(with_remote_kinds({}));

inline Message numbered(std::size_t number, std::size_t length = 8)
{
    return {static_cast<uct::MessageId>(number), pattern(length, number)};
}

inline Message joined(uct::MessageId id, ByteVector header, Bytes payload)
{
    append(header, payload);
    return {id, std::move(header)};
}

class KindTest : public testing::TestWithParam<Kind> {
protected:
    void SetUp() override
    {
        const Error error = error_of([] { GetParam().open(); });
        if (error.status() == UCS_ERR_NO_DEVICE && GetParam().name == tcp6_kind.name) {
            GTEST_SKIP() << "loopback has no IPv6 address: " << error.what();
        }
    }
};

/// A started link from `a`, on the near worker, to `b`.
class LinkTest : public KindTest {
protected:
    void SetUp() override
    {
        KindTest::SetUp();
        if (!IsSkipped()) {
            workers = std::make_unique<Workers>(GetParam(), sleeps);
            join(a, b);
        }
        if (GetParam().has_streams()) {
            open_streams(a, b, [this] { workers->progress(); });
        }
    }

    void join(End& near_end, End& far_end) const
    {
        workers->join(near_end, far_end);
        near_end.start();
        far_end.start();
    }

    /// Waits for on_writable as often as `attempt` finds no room.
    void insist(const std::function<Status()>& attempt)
    {
        Status status = UCS_OK;
        while ((status = attempt()) == UCS_ERR_NO_RESOURCE) {
            a.writables = 0;
            ASSERT_TRUE(workers->progress_until([&] { return a.writables != 0; }));
        }
        ASSERT_FALSE(UCS_STATUS_IS_ERR(status)) << status;
    }

    void send(const Message& message, uct::Hint hint = uct::Hint::now)
    {
        insist([&] { return a.send(message, hint); });
        sent.push_back(message);
    }

    void send_bulk(std::size_t header_length, std::size_t length, uct::Hint hint = uct::Hint::now)
    {
        const Message header = numbered(sent.size(), header_length);
        const ByteVector& payload = payloads.emplace_back(pattern(length, sent.size() + 1));
        insist([&] { return a.link->send_bulk(header.id, header.data, payload, hint); });
        sent.push_back(joined(header.id, header.data, payload));
    }

    /// Sends, with no progress on either side, until there is no room.
    void fill(std::size_t length)
    {
        for (std::size_t total = 0; a.send(numbered(sent.size(), length)) != UCS_ERR_NO_RESOURCE;
             total += length) {
            sent.push_back(numbered(sent.size(), length));
            ASSERT_LT(total, 256 * mib) << "there is no back-pressure";
        }
    }

    void expect_delivery()
    {
        ASSERT_TRUE(workers->progress_until([&] { return b.messages.size() >= sent.size(); }))
            << b.messages.size() << " of " << sent.size();
        EXPECT_TRUE(b.messages == sent);
    }

    void expect_reset_after_delivery()
    {
        ASSERT_TRUE(workers->progress_until([&] { return !b.errors.empty(); }));
        EXPECT_TRUE(b.messages == sent) << b.messages.size() << " of " << sent.size();
        workers->settle();
        EXPECT_EQ(b.errors, std::vector{UCS_ERR_CONNECTION_RESET});
        EXPECT_EQ(b.link->reserve(8), nullptr);
    }

    std::size_t max_bulk() const { return a.link->describe().max_bulk; }

    bool sleeps = false;
    std::unique_ptr<Workers> workers;
    std::deque<ByteVector> payloads;
    std::vector<Message> sent;
    Operation flushed;
    End a;
    End b;
};

} // namespace weft::test
