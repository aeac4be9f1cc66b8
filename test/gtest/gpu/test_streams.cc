// Staged device memory on TCP streams. The fragments are small, so every pool of them runs short.
#include "fixture.h"
#include "gtest/api/support/threads.h"

#include <deque>

namespace weft::test {
namespace {

constexpr size_t many_fragments = 50 * fragment + 3395;

class GpuStreamThreads : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        p = std::make_unique<Pair>(
            tcp, with_threads(with_gpus(tcp, {{"TLS", "tcp,cuda_copy,rocm_copy,ze"}})));
        open_streams(*p);
        before = work_of_threads(p->ab);
    }

    void TearDown() override
    {
        EXPECT_TRUE(IsSkipped() || HasFailure() || work_of_threads(p->ab) != before);
        p.reset();
        GpuTest::TearDown();
    }

    std::unique_ptr<Pair> p;
    std::string before;
};

TEST_F(GpuStreamThreads, CarrySeveralMessagesAtOnce)
{
    for (const auto& [from_kind, to_kind] :
         {std::pair(plain, plain), {host, plain}, {plain, host}}) {
        std::deque<Area> sources;
        std::deque<Area> targets;
        std::vector<Request> requests;
        for (uint64_t i = 0; i < 4; ++i) {
            const Area& from = sources.emplace_back(from_kind, many_fragments, p->a);
            const Area& to = targets.emplace_back(to_kind, many_fragments, p->b);
            requests.push_back(tag_recv(p->b, to.blanked(many_fragments), i));
            requests.push_back(tag_send(p->ab, from.filled(many_fragments, i), i));
        }
        for (const Request& request : requests)
            EXPECT_OK(request.wait());
        for (uint64_t i = 0; i < targets.size(); ++i)
            EXPECT_TRUE(targets[i].has(many_fragments, i)) << from_kind << " to " << to_kind;
    }
}

TEST_F(GpuStreamThreads, CarryPutsAndGets)
{
    for (const Kind& local_kind : {plain, host}) {
        const Area local(local_kind, many_fragments, p->a);
        Area remote(plain, many_fragments, p->b);
        const RemoteKey key = unpack_key(p->ab, remote.mapping(p->b).packed_key().data());
        const Remote there{remote.address(many_fragments), key.get()};
        remote.blanked(many_fragments);
        EXPECT_OK(flushed(p->ab, put(p->ab, local.filled(many_fragments, 1), there)));
        EXPECT_TRUE(remote.has(many_fragments, 1));
        remote.filled(many_fragments, 2);
        EXPECT_OK(get(p->ab, local.blanked(many_fragments), there).wait());
        EXPECT_TRUE(local.has(many_fragments, 2));
    }
}

} // namespace
} // namespace weft::test
