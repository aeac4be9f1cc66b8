// A peer that has passed the handshake and then sends nonsense, in messages of every kind.
#include "../ucs/log_capture.h"
#include "ucp/copy/copy_request.h"
#include "ucp/core/worker.h"
#include "ucp/mem/memory.h"

#include <gtest/gtest.h>

#include <random>

namespace weft::ucp {
namespace {

constexpr std::size_t size = 256;
constexpr std::byte untouched{0x5a};

/// Buffers and a region lie between stretches that no message may change.
class Nonsense : public testing::Test {
protected:
    Nonsense()
    {
        ucp_config config{read_config(nullptr, nullptr)};
        config.modify("TLS", "tcp,cuda"); // A peer on shared memory is trusted with addresses.
        config.modify("NET_DEVICES", "lo");
        const ucp_params_t params{};
        const ucp_worker_params_t worker_params{};
        ucp_mem_map_params_t mapping{};
        mapping.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        mapping.address = part(0);
        mapping.length = size;
        EXPECT_EQ(ucp_init(&params, &config, &context), UCS_OK);
        EXPECT_EQ(ucp_worker_create(context, &worker_params, &worker), UCS_OK);
        EXPECT_EQ(ucp_worker_create(context, &worker_params, &peer), UCS_OK);
        EXPECT_EQ(ucp_mem_map(context, &mapping, &region), UCS_OK);
    }

    ~Nonsense() override
    {
        ucp_worker_destroy(peer);
        ucp_worker_destroy(worker);
        ucp_mem_unmap(context, region);
        ucp_cleanup(context);
    }

    std::byte* part(std::size_t index) { return &memory[(2 * index + 1) * size]; }

    Endpoint& connect()
    {
        const ByteVector address = Worker::from(peer).address();
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = reinterpret_cast<const ucp_address_t*>(address.data());
        ucp_ep_h ep = nullptr;
        EXPECT_EQ(ucp_ep_create(worker, &params, &ep), UCS_OK);
        for (int tries = 0; tries < 10 && Endpoint::from(ep).session.is_connecting(); ++tries) {
            Worker::from(worker).wireup.await(Endpoint::from(ep));
        }
        return Endpoint::from(ep);
    }

    /// Requests for the messages to name or to match.
    std::vector<void*> begin_work(Endpoint& endpoint)
    {
        const ucp_request_param_t plain{};
        ucp_request_param_t by_rendezvous{};
        by_rendezvous.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        by_rendezvous.flags = UCP_AM_SEND_FLAG_RNDV;
        std::size_t length = 0;
        return {ucp_tag_recv_nbx(worker, part(1), size, 0, 1, &plain),
                ucp_stream_recv_nbx(&endpoint, part(2), size, &length, &plain),
                ucp_tag_send_sync_nbx(&endpoint, memory.data(), size, 0, &plain),
                ucp_am_send_nbx(&endpoint, 0, nullptr, 0, memory.data(), size, &by_rendezvous)};
    }

    /// The ID of begin_work()'s rendezvous.
    static std::uint64_t lender_in(Endpoint& endpoint)
    {
        for (SessionOp& op : endpoint.session.active) {
            if (op.lends_buffer()) {
                return op.id();
            }
        }
        ADD_FAILURE() << "no send lends its buffer";
        return 0;
    }

    /// Mostly words that mean something, or the first check would refuse nearly every message.
    ByteVector invent(Endpoint& endpoint, uct::MessageId id)
    {
        const uct::Key& key = Memory::from(region).region->key();
        std::vector<std::uint64_t> words{0, 0, 0, 1, 4, 8, 16, size, size + 1};
        // These two are allocated as long as they claim, and a sanitizer aborts if that is absurd.
        if (id != id_of(message_of(Channel::am, Form::first)) &&
            id != id_of(message_of(Channel::stream, Form::rts))) {
            words.insert(words.end(), {UINT64_MAX, random(), key.address, std::uint64_t{8} << 32});
            for (SessionOp& op : endpoint.session.active) {
                words.insert(words.end(), 3, op.id());
            }
        }
        ByteVector message;
        for (std::size_t count = random() % 8; count != 0; --count) {
            append(message, bytes_of(words[random() % words.size()]));
            if (id >= id_of(Message::put) && random() % 3 == 0) {
                message.resize(random() % 2 * 8);
                append(message, bytes_of(key.name));
                append(message,
                       bytes_of(key.address + random() % 3 * (size - 8) - random() % 2 * 8));
            }
        }
        message.resize(message.size() + (random() % 4 == 0 ? random() % 300 : 0));
        message.shrink_to_fit();
        return message;
    }

    void end_work(Endpoint& endpoint, const std::vector<void*>& requests) const
    {
        ucp_request_param_t by_force{};
        by_force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        by_force.flags = UCP_EP_CLOSE_FLAG_FORCE;
        EXPECT_EQ(ucp_ep_close_nbx(&endpoint, &by_force), nullptr);
        for (void* request : requests) {
            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_cancel(worker, request);
                EXPECT_NE(ucp_request_check_status(request), UCS_INPROGRESS);
                ucp_request_free(request);
            }
        }
        ucp_worker_progress(peer);
    }

    const test::LogCapture silence{UCS_LOG_LEVEL_FATAL};
    std::mt19937_64 random{7}; // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
    ByteVector memory = ByteVector(7 * size, untouched);
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    ucp_worker_h peer = nullptr;
    ucp_mem_h region = nullptr;
};

TEST_F(Nonsense, EndsAtMostItsEndpointAndWritesNowhereItMayNot)
{
    std::size_t taken = 0;
    for (int round = 0; round < 1500; ++round) {
        Endpoint& endpoint = connect();
        const std::vector<void*> requests = begin_work(endpoint);
        for (; endpoint.session.status() == UCS_OK;
             taken += endpoint.session.status() == UCS_OK ? 1 : 0) {
            const auto id =
                static_cast<uct::MessageId>(random() % (id_of(Message::fabric_refusal) + 3));
            endpoint.on_message(id, invent(endpoint, id));
        }
        ASSERT_EQ(endpoint.session.status(), UCS_ERR_IO_ERROR);
        end_work(endpoint, requests);
    }
    EXPECT_GT(taken, 100U);
    for (std::size_t i = 0; i < memory.size(); ++i) {
        ASSERT_TRUE(i / size % 2 == 1 || memory[i] == untouched) << i;
    }
}

TEST_F(Nonsense, AboutFabricHandlesEndsItsEndpoint)
{
    if (Context::from(context).gpus.fabric_types() == 0) {
        GTEST_SKIP() << "this build has no CUDA module";
    }
    const auto words = [](std::initializer_list<std::uint64_t> given, std::size_t padding = 0) {
        ByteVector bytes;
        append(bytes, std::as_bytes(std::span(given)));
        bytes.resize(bytes.size() + padding);
        return bytes;
    };
    constexpr std::size_t opaque = sizeof(uct::SharedPart::handle);
    const uct::Key& key = Memory::from(region).region->key();
    const auto [index, generation] = key.name;
    const std::uint64_t start = key.address;
    const std::vector<std::pair<Message, ByteVector>> wrong{
        {Message::fabric_handle, words({4096 + 99, 100}, opaque)},
        {Message::fabric_handle, words({4000, 97}, opaque)},
        {Message::fabric_handle, words({8192, 0}, opaque)},
        {Message::fabric_handle, words({8192, UINT64_MAX}, opaque)},
        {Message::fabric_handle, words({8192, 100}, opaque - 1)},
        {Message::fabric_freed, words({4097})},
        {Message::fabric_ask, words({1, 0, index, generation, start, size, 0, start + 1, size})},
        {Message::fabric_ask, words({1, 0, index, generation, start, size, 0, start})},
        {Message::fabric_ask, words({1, 12345, 0, 0, start, size, 0})},
        {Message::fabric_put, words({}, sizeof(CopyRequest) + sizeof(uct::Segment))},
        {Message::fabric_refusal, words({0}, FabricRefusal::max_text + 1)},
        {Message::copy_done, words({1, 0})}};
    for (std::size_t i = 0; i < wrong.size(); ++i) {
        Endpoint& endpoint = connect();
        endpoint.on_message(id_of(Message::fabric_handle), words({4096, 100}, opaque));
        endpoint.on_message(id_of(Message::fabric_ask),
                            words({1, 0, index, generation, start, size, 0, start, size}));
        ASSERT_EQ(endpoint.session.status(), UCS_OK);
        EXPECT_NE(endpoint.engines.fabric.finding().find("no fabric handle"), std::string::npos);
        endpoint.on_message(id_of(wrong[i].first), wrong[i].second);
        EXPECT_EQ(endpoint.session.status(), UCS_ERR_IO_ERROR) << i;
        end_work(endpoint, {});
    }
}

ByteVector copy_message(const CopyRequest& asked, std::span<const uct::Segment> segments)
{
    return pack_request(asked, segments, {}, {});
}

TEST_F(Nonsense, AboutACopyEndsItsEndpoint)
{
    const uct::Key& key = Memory::from(region).region->key();
    const CopyRequest good{1, 0, key.name, UCS_MEMORY_TYPE_CUDA, 1, 1, 0, 0, 0};
    const uct::Segment whole{4096, key.address, size};
    const std::uint64_t lent = address_of(memory.data());
    // Each spoils a sound request. The ID is that of a send which lends its buffer.
    const std::vector<std::function<void(CopyRequest&, uct::Segment&, std::uint64_t)>> changes{
        [](auto& asked, auto&, auto) { asked.segments = asked.begun = 0; },
        [](auto& asked, auto&, auto) { asked.segments = 2; },
        [](auto& asked, auto&, auto) { asked.segments = CopyRequest::max_segments + 1; },
        [](auto& asked, auto&, auto) { asked.begun = 2; },
        [](auto& asked, auto&, auto) { asked.memory_type = UCS_MEMORY_TYPE_LAST; },
        [](auto&, auto& segment, auto) { segment.length = 0; },
        [](auto&, auto& segment, auto) { segment.length = UINT64_MAX; },
        [](auto& asked, auto&, auto id) { asked.sender = id + 1; },
        [](auto& asked, auto&, auto id) { asked.sender = id; },
        [&](auto& asked, auto& segment, auto id) {
            asked.sender = id;
            segment.remote = lent + 1;
        },
        [&](auto& asked, auto& segment, auto id) {
            asked.sender = id;
            asked.is_put = 1;
            segment.remote = lent;
        }};
    for (std::size_t i = 0; i < changes.size(); ++i) {
        Endpoint& endpoint = connect();
        const std::vector<void*> requests = begin_work(endpoint);
        const std::uint64_t lender = lender_in(endpoint);
        CopyRequest asked = good;
        uct::Segment segment{4096, lent, size};
        asked.sender = lender;
        endpoint.on_message(id_of(Message::copy), copy_message(asked, {&segment, 1}));
        endpoint.on_message(id_of(Message::copy), copy_message(good, {&whole, 1}));
        ASSERT_EQ(endpoint.session.status(), UCS_OK);
        changes[i](asked = good, segment = whole, lender);
        endpoint.on_message(id_of(Message::copy), copy_message(asked, {&segment, 1}));
        EXPECT_EQ(endpoint.session.status(), UCS_ERR_IO_ERROR) << i;
        end_work(endpoint, requests);
    }
}

// These are too long for invent() to get past their first checks. The memory is the host's, which
// none of them may touch.
TEST_F(Nonsense, InOneWordOfAMessageAboutDevicesWritesNothing)
{
    const uct::Key& key = Memory::from(region).region->key();
    const uct::Segment whole{4096, key.address, size};
    const CopyRequest put{1, 0, key.name, UCS_MEMORY_TYPE_CUDA, 1, 1, 1, 0, 0};
    const auto joined = [](const auto&... records) {
        ByteVector bytes;
        (append(bytes, bytes_of(records)), ...);
        return bytes;
    };
    const std::vector<std::pair<Message, ByteVector>> sound{
        {Message::copy, copy_message(put, {&whole, 1})},
        {Message::copy_done, joined(CopyDone{1, UCS_OK})},
        {Message::fabric_handle, joined(FabricPart{4096}, uct::SharedPart{size, {}})},
        {Message::fabric_freed, joined(FabricPart{4096})},
        {Message::fabric_ask,
         joined(FabricAsk{1, 0, key.name, key.address, size, 0}, key.address, size)},
        {Message::fabric_put, joined(put, whole)},
        {Message::fabric_refusal, joined(FabricRefusal{}, key.name)}};
    std::size_t taken = 0;
    for (int round = 0; round < 300; ++round) {
        Endpoint& endpoint = connect();
        const std::vector<void*> requests = begin_work(endpoint);
        const std::array<std::uint64_t, 8> words{
            0, 1, size + 1, UINT64_MAX, random(), key.address - 1, 1 << 16, lender_in(endpoint)};
        for (; endpoint.session.status() == UCS_OK;
             taken += endpoint.session.status() == UCS_OK ? 1 : 0) {
            auto [message, bytes] = sound[random() % sound.size()];
            store(&bytes[random() % (bytes.size() / 8) * 8], words[random() % words.size()]);
            endpoint.on_message(id_of(message), bytes);
        }
        ASSERT_EQ(endpoint.session.status(), UCS_ERR_IO_ERROR);
        end_work(endpoint, requests);
    }
    EXPECT_GT(taken, 20U);
    EXPECT_EQ(std::ranges::count(memory, untouched), std::ssize(memory));
}

TEST_F(Nonsense, CannotCompleteAReceiveWithAPieceThatComesTwice)
{
    constexpr std::uint64_t half = size / 2;
    for (const auto& [first, second] :
         {std::pair(0UL, 0UL), {half, half}, {half, half - 1}, {0, half - 1}}) {
        Endpoint& endpoint = connect();
        const ucp_request_param_t plain{};
        void* receive = ucp_tag_recv_nbx(worker, part(1), size, 0, 0, &plain);
        endpoint.on_message(id_of(message_of(Channel::tag, Form::first)),
                            bytes_of(std::array<std::uint64_t, 2>{0, size}));
        for (const std::uint64_t offset : {first, second}) {
            EXPECT_EQ(endpoint.session.status(), UCS_OK);
            ByteVector piece(sizeof(DataHeader) + half);
            store(piece.data(), DataHeader{0, offset});
            endpoint.on_message(id_of(Message::data), piece);
        }
        ucp_worker_progress(worker);
        EXPECT_EQ(ucp_request_check_status(receive), UCS_ERR_IO_ERROR);
        end_work(endpoint, {receive});
    }
}

} // namespace
} // namespace weft::ucp
