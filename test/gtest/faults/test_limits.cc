// Running out of descriptors or memory, and not running out over a long life.
#include "rig.h"
#include "shortage.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <list>
#include <set>

namespace weft::test {
namespace {

/// Ends a scenario at its first error, as an application would.
struct Refusal {};

void check(ucs_status_t status)
{
    if (status != UCS_OK)
        throw Refusal{};
}

/// Like Node, but failing to make it is not the test's failure.
class Trial {
public:
    explicit Trial(const Context& context) : worker_(create(context.get()), ucp_worker_destroy)
    {
        driven_workers().push_back(worker());
    }
    Trial(const Trial&) = delete;
    ~Trial() { std::erase(driven_workers(), worker()); }

    ucp_worker_h worker() const { return worker_.get(); }

    ucp_ep_h connect(ucp_ep_params_t params)
    {
        failures.watch(params);
        ucp_ep_h ep = nullptr;
        check(ucp_ep_create(worker(), &params, &ep));
        return ep;
    }

    ucp_ep_h connect(const Trial& peer)
    {
        ucp_address_t* raw = nullptr;
        size_t length = 0;
        check(ucp_worker_get_address(peer.worker(), &raw, &length));
        const std::string address(reinterpret_cast<const char*>(raw), length);
        ucp_worker_release_address(peer.worker(), raw);
        return connect(endpoint_to(address));
    }

    Failures failures;

private:
    static ucp_worker_h create(ucp_context_h context)
    {
        const ucp_worker_params_t params{};
        ucp_worker_h worker = nullptr;
        check(ucp_worker_create(context, &params, &worker));
        return worker;
    }

    std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_;
};

/// Two workers that do one of everything. Whatever is reported complete must be right, and whatever
/// is not must be explained by an error. Requests are left to the workers' destruction.
class Conversation {
public:
    Conversation(const Transport& transport, const Context& context)
        : context_(context), a_(context), b_(transport == self ? a_ : second_.emplace(context))
    {}

    void by_address()
    {
        up_ = a_.connect(b_);
        down_ = &a_ == &b_ ? up_ : b_.connect(a_);
    }

    void by_listener()
    {
        const sockaddr_in any_port = loopback(0);
        ucp_listener_params_t params{};
        params.field_mask =
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        params.sockaddr = {reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port};
        params.conn_handler = {[](ucp_conn_request_h request, void* to) {
                                   *static_cast<ucp_conn_request_h*>(to) = request;
                               },
                               &request_};
        ucp_listener_h listener = nullptr;
        check(ucp_listener_create(b_.worker(), &params, &listener));
        ucp_listener_attr_t attr{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
        check(ucp_listener_query(listener, &attr));
        up_ =
            a_.connect(client_of(reinterpret_cast<const sockaddr_in&>(attr.sockaddr), a_.failures));
        await([this] { return request_ != nullptr; });
        ucp_ep_params_t accepting{};
        accepting.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        accepting.conn_request = request_;
        down_ = b_.connect(accepting);
    }

    void pass_messages()
    {
        for (const size_t size : sizes_of_each_protocol) {
            void* send = started(ucp_tag_send_nbx(up_, out_.data(), size, 1, &plain_));
            await(
                [this] { return ucp_tag_probe_nb(b_.worker(), 1, exact, 0, nullptr) != nullptr; });
            finish(ucp_tag_recv_nbx(b_.worker(), in_.data(), size, 1, exact, &plain_));
            expect_arrival(size);
            finish(send);
        }
        size_t length = 0;
        ucp_request_param_t all{};
        all.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        all.flags = UCP_STREAM_RECV_FLAG_WAITALL;
        finish(ucp_stream_send_nbx(down_, out_.data(), large, &plain_));
        finish(ucp_stream_recv_nbx(up_, in_.data(), large, &length, &all));
        expect_arrival(large);
    }

    void pass_an_active_message()
    {
        const ucp_am_handler_param_t handler{
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                UCP_AM_HANDLER_PARAM_FIELD_ARG,
            am_id, 0,
            [](void* to, const void*, size_t, void* data, size_t size, const ucp_am_recv_param_t*) {
                memcpy(to, data, size);
                return UCS_OK;
            },
            in_.data()};
        check(ucp_worker_set_am_recv_handler(b_.worker(), &handler));
        finish(ucp_am_send_nbx(up_, am_id, nullptr, 0, out_.data(), medium, &plain_));
        await([this] { return in_.data()[0] != 0; });
        expect_arrival(medium);
    }

    void access_memory(void* heap)
    {
        const ucp_mem_map_params_t params =
            map_params(heap, large, heap != nullptr ? 0 : UCP_MEM_MAP_ALLOCATE);
        ucp_mem_h memory = nullptr;
        check(ucp_mem_map(context_.get(), &params, &memory));
        memories_.emplace_back(memory,
                               [this](ucp_mem_h one) { ucp_mem_unmap(context_.get(), one); });
        auto attr = uninitialised<ucp_mem_attr_t>();
        attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
        check(ucp_mem_query(memory, &attr));
        ucp_rkey_h key = key_to(memory);
        finish(ucp_put_nbx(up_, out_.data(), large, address_of(attr.address), key, &plain_));
        finish(ucp_worker_flush_nbx(a_.worker(), &plain_));
        finish(ucp_get_nbx(up_, in_.data(), large, address_of(attr.address), key, &plain_));
        expect_arrival(large);
    }

    void hold()
    {
        pass_messages();
        pass_an_active_message();
        access_memory(nullptr);
        access_memory(heap_.data());
        finish(ucp_ep_close_nbx(up_, &plain_));
    }

private:
    void await(const Condition& condition) const
    {
        wait_until([&] { return condition() || a_.failures.count + b_.failures.count != 0; });
        check(condition() ? UCS_OK : UCS_ERR_CONNECTION_RESET);
    }

    static void* started(ucs_status_ptr_t result)
    {
        check(UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK);
        return result;
    }

    void finish(ucs_status_ptr_t result) const
    {
        if (started(result) == nullptr)
            return;
        await([&] { return ucp_request_check_status(result) != UCS_INPROGRESS; });
        check(Request(result).status());
    }

    void expect_arrival(size_t size)
    {
        EXPECT_TRUE(holds(in_.bytes().first(size), 1));
        blank(in_.bytes().first(size));
    }

    ucp_rkey_h key_to(ucp_mem_h memory)
    {
        void* packed = nullptr;
        size_t size = 0;
        check(ucp_rkey_pack(context_.get(), memory, &packed, &size));
        const std::unique_ptr<void, void (*)(void*)> owner(packed, ucp_rkey_buffer_release);
        ucp_rkey_h key = nullptr;
        check(ucp_ep_rkey_unpack(up_, packed, &key));
        return keys_.emplace_back(key, ucp_rkey_destroy).get();
    }

    const ucp_request_param_t plain_{};
    Context context_;
    Buffer out_{large, 1};
    Buffer in_{large};
    Buffer heap_{large};
    std::vector<std::shared_ptr<ucp_mem>> memories_;
    std::vector<RemoteKey> keys_;
    ucp_conn_request_h request_ = nullptr;
    std::optional<Trial> second_;
    Trial a_;
    Trial& b_;
    ucp_ep_h up_ = nullptr;
    ucp_ep_h down_ = nullptr;
};

bool completes(const std::function<void()>& scenario, size_t allowed, Shortage::Length length)
{
    try {
        const Shortage shortage(allowed, length);
        scenario();
        return true;
    } catch (const Refusal&) {
        return false;
    }
}

/// Runs the scenario again and again, each time with the next call failing, until none is left.
/// It must give back all that it took, once the service thread has caught up.
std::set<std::string> fail_each_call(const std::function<void()>& scenario)
{
    std::set<std::string> victims;
    for (const auto length : {Shortage::Length::one_call, Shortage::Length::lasting}) {
        // What is made only once in a process is made now.
        EXPECT_TRUE(completes(scenario, Shortage::never, length));
        const auto holdings = [] {
            // OpenSSL keeps some blocks for each thread that has seen an error.
            const bool counts_blocks = !has_sanitizer() && !is_encrypted_run();
            return std::array{static_cast<long>(open_descriptors()), Shortage::bytes_mapped(),
                              counts_blocks ? Shortage::blocks_held() : 0};
        };
        settle_all_threads();
        const auto before = holdings();
        size_t allowed = 0;
        for (; !testing::Test::HasFailure(); ++allowed) {
            SCOPED_TRACE(std::to_string(allowed) + " calls allowed, in shortage of kind " +
                         std::to_string(static_cast<int>(length)));
            const bool has_completed = completes(scenario, allowed, length);
            if (Shortage::victim() == nullptr) {
                EXPECT_TRUE(has_completed);
                break;
            }
            victims.insert(Shortage::victim());
            EXPECT_TRUE(eventually([&] { return holdings() == before; }))
                << testing::PrintToString(holdings()) << " held after " << Shortage::victim()
                << " failed, and before " << testing::PrintToString(before);
        }
        note("calls failed in turn", static_cast<double>(allowed), "");
    }
    EXPECT_TRUE(sanitizer_finds_no_leak());
    EXPECT_TRUE(victims.contains("malloc") || victims.contains("operator new"));
    return victims;
}

using Shortages = TransportTest;

TEST_P(Shortages, AtAnyCallOfAConversationAreErrorsThatLeakNothing)
{
    in_own_process([] {
        const Context context = make_context(GetParam(), quiet);
        const std::set<std::string> victims = fail_each_call([&] {
            Conversation conversation(GetParam(), context);
            conversation.by_address();
            conversation.hold();
        });
        EXPECT_TRUE(victims.contains("mmap"));
        EXPECT_TRUE(GetParam() == self || victims.contains("accept4"));
    });
}

INSTANTIATE_OVER(Shortages, all_transports);

using ListenerShortages = TransportTest;

TEST_P(ListenerShortages, AtAnyCallAreErrorsThatLeakNothing)
{
    in_own_process([] {
        const Context context = make_context(GetParam(), quiet);
        fail_each_call([&] {
            Conversation conversation(GetParam(), context);
            conversation.by_listener();
            conversation.pass_an_active_message();
        });
    });
}

INSTANTIATE_OVER(ListenerShortages, (std::array{whatever_is_best, tcp}));

using StartUp = ApiTest;

TEST_F(StartUp, ShortagesAtAnyCallAreErrorsThatLeakNothing)
{
    in_own_process([] {
        make_context(self, quiet);
        const std::set<std::string> victims = fail_each_call([] {
            ucp_config_t* raw = nullptr;
            check(ucp_config_read(nullptr, nullptr, &raw));
            const Config config(raw, ucp_config_release);
            check(ucp_config_modify(raw, "NET_DEVICES", "lo"));
            check(ucp_config_modify(raw, "TLS", "self,sm,tcp"));
            ucp_params_t params{};
            params.field_mask = UCP_PARAM_FIELD_FEATURES;
            params.features = wakeup_features;
            ucp_context_h context = nullptr;
            check(ucp_init(&params, raw, &context));
            const Trial trial(Context(context, ucp_cleanup));
        });
        for (const char* name : {"eventfd", "memfd_create", "socket"})
            EXPECT_TRUE(victims.contains(name)) << name;
        // A sanitizer's build starts threads in the shared C++ run time, out of the test's reach.
        EXPECT_EQ(victims.contains("pthread_create"), !has_sanitizer());
    });
}

class Descriptors : public TransportTest {
protected:
    void SetUp() override
    {
        TransportTest::SetUp();
        if (has_sanitizer())
            GTEST_SKIP() << "UndefinedBehaviorSanitizer needs descriptors to check a dynamic type";
    }
};

/// Uses up this process's descriptors while it lives.
class Hoard {
public:
    Hoard()
    {
        rlimit limit{};
        must_syscall(getrlimit(RLIMIT_NOFILE, &limit));
        limit.rlim_cur = 128;
        must_syscall(setrlimit(RLIMIT_NOFILE, &limit));
        for (int fd = 0; (fd = open("/dev/null", O_RDONLY)) >= 0;)
            held_.emplace_back(fd);
    }

    void give_back(int count)
    {
        while (count-- > 0)
            held_.pop_back();
    }

private:
    std::list<Descriptor> held_;
};

TEST_P(Descriptors, WhenAWorkerHasNoneItsCallersAreRefusedAtOnce)
{
    Child full([](const Channel& channel) {
        const Node node(GetParam(), quiet);
        const Server server(node);
        channel.send(node.address());
        {
            const Hoard hoard;
            channel.send(std::to_string(server.port()));
            compute_until_told(channel);
        }
        channel.send();
        EXPECT_TRUE(receiving(node, large, 1).brings(large, 1));
    });
    Failures failures;
    const Node node(GetParam());
    const std::string address = full.receive();
    const auto port = static_cast<uint16_t>(std::stoul(full.receive()));
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < 3; ++i) {
        EXPECT_ERROR(flush(node.connect(address, &failures)).wait());
        EXPECT_ERROR(flush(dial(node, port, failures)).wait());
    }
    note_time("six refusals", start);
    EXPECT_EQ(failures.count, 6);
    meet(full);
    EXPECT_OK(sending(node.connect(address), large, 1, 1).wait());
    EXPECT_TRUE(full.succeeds());
}

/// With one, a call over shared memory lacks only the room for the segment that it is sent.
TEST_P(Descriptors, WhenACallerHasTooFewItsOtherEndpointsGoOn)
{
    in_own_process([] {
        Peer peer(GetParam(), exercise);
        Failures failures;
        Side side(GetParam(), peer, quiet);
        Hoard hoard;
        for (int spare = 0; spare < (GetParam() == shm ? 2 : 1); ++spare) {
            hoard.give_back(spare);
            EXPECT_EQ(flush(side.node.connect(side.peer_address, &failures)).wait(),
                      UCS_ERR_EXCEEDS_LIMIT);
        }
        exercise(side, peer);
        EXPECT_TRUE(peer.succeeds());
    });
}

INSTANTIATE_OVER(Descriptors, remote_transports);

using Cycles = TransportTest;

/// The server is lent a reply endpoint each time, and never closes one.
TEST_P(Cycles, TenThousandConnectionsLeaveDescriptorsAndMemoryFlat)
{
    in_own_process([] {
        const Pair p(GetParam());
        const std::string address = p.b.address();
        size_t calls = 0;
        const AmHandler handler(p.b, am_id, [&](const AmCall& call) {
            calls += call.reply_ep != nullptr ? 1 : 0;
            return UCS_OK;
        });
        const auto cycle_until = [&](size_t count) {
            for (size_t done = calls; done < count; ++done) {
                ucp_ep_h ep = p.a.connect(address);
                const Request call =
                    am_send(ep, am_id, {}, Bytes(), Params().flags(UCP_AM_SEND_FLAG_REPLY));
                wait_until([&] { return calls > done; });
                must(close_endpoint(ep, done % 2 == 0 ? 0 : UCP_EP_CLOSE_FLAG_FORCE).wait());
            }
            settle();
        };
        settle_all_threads();
        const size_t descriptors = open_descriptors();
        const Shortage none(Shortage::never, Shortage::Length::one_call);
        cycle_until(1'500);
        const size_t heap = heap_in_use();
        cycle_until(10'000);
        EXPECT_TRUE(eventually([&] { return open_descriptors() == descriptors; }))
            << open_descriptors() << " from " << descriptors;
        EXPECT_TRUE(eventually([&] { return Shortage::bytes_mapped() == 0; }));
        EXPECT_LT(heap_in_use(), heap + 64 * kib) << "which allows 8 bytes for each cycle";
    });
}

INSTANTIATE_OVER(Cycles, all_transports);

} // namespace
} // namespace weft::test
