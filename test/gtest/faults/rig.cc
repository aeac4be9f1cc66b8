#include "rig.h"

#include <dirent.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();
extern "C" [[gnu::weak]] int __lsan_do_recoverable_leak_check();
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace weft::test {
namespace {

constexpr auto long_deadline = 170s;

void signal_and_await(const Child& child, int signal, int state)
{
    siginfo_t info{};
    must_syscall(kill(child.pid(), signal));
    must_syscall(waitid(P_PID, child.pid(), &info, state | WNOWAIT));
}

void exchange_messages(Side& side)
{
    for (const size_t size : {small, medium, 3 * mib}) {
        const Transfer out = sending(side.ep, size, size, size);
        EXPECT_TRUE(receiving(side.node, size, size).brings(size, size));
        EXPECT_OK(out.wait());
    }
}

void access_each_other(Side& side, const Channel& channel, Memory memory)
{
    constexpr size_t size = 2 * mib;
    const Region region(side.node, memory, size + 8);
    channel.send(region);
    const RemoteRegion remote(channel, side.ep);
    const Buffer out(size, 5);
    const Buffer in(size);
    EXPECT_OK(flushed(side.ep, put(side.ep, out, remote.at())));
    EXPECT_OK(get(side.ep, in, remote.at()).wait());
    EXPECT_TRUE(holds(in, 5));
    EXPECT_EQ(fetch_add(side.ep, remote.at(size), 7), 0U);
    meet(channel);
    EXPECT_TRUE(holds(region.bytes().first(size), 5));
    EXPECT_EQ(region.word(size), 7U);
}

std::vector<weft_counter_t> counters_of(const Node& node)
{
    std::vector<weft_counter_t> counters(weft_worker_counters(node.worker(), nullptr, 0));
    weft_worker_counters(node.worker(), counters.data(), counters.size());
    return counters;
}

} // namespace

Side::Side(const Transport& transport, const Channel& channel, const Options& options)
    : node(transport, options)
{
    channel.send(node.address());
    peer_address = channel.receive();
    ep = node.connect(peer_address, &failures);
    must(flush(ep).wait());
    meet(channel);
}

ucs_status_t Side::await_failure(Caller caller) const
{
    wait_until([this] { return failures.count != 0; }, caller);
    settle();
    EXPECT_EQ(failures.count, 1);
    return failures.status;
}

Peer::Peer(const Transport& transport, const Role& role, const Options& options)
    : Child([&](const Channel& channel) {
          Side side(transport, channel, options);
          role(side, channel);
      })
{}

void serve(Side& /*side*/, const Channel& channel)
{
    channel.receive();
}

void compute_until_told(const Channel& channel)
{
    if (!is_readable(channel.descriptor(), long_deadline))
        give_up("nobody said to go on");
    channel.receive();
}

void meet(const Channel& channel)
{
    channel.send();
    channel.receive();
}

void make_zombie(const Child& child)
{
    signal_and_await(child, SIGKILL, WEXITED);
}

void stop(const Child& child)
{
    signal_and_await(child, SIGSTOP, WSTOPPED);
}

void resume(const Child& child)
{
    must_syscall(kill(child.pid(), SIGCONT));
}

testing::AssertionResult finishes(Child& child)
{
    is_readable(child.descriptor(), long_deadline);
    return child.succeeds();
}

void in_own_process(const std::function<void()>& body)
{
    Child child([&](const Channel&) { body(); });
    EXPECT_TRUE(finishes(child));
}

const char* name_of(Ending ending)
{
    constexpr std::array names{"exit", "clean up", "forced close", "close and die", "die"};
    return names.at(static_cast<size_t>(ending));
}

void end_sender(Ending ending, ucp_ep_h ep)
{
    if (ending == Ending::forced_close || ending == Ending::close_and_die)
        must(close_endpoint(ep, ending == Ending::forced_close ? UCP_EP_CLOSE_FLAG_FORCE : 0)
                 .wait());
    const int status = fflush(nullptr) != 0 || testing::Test::HasFailure() ? 1 : 0;
    if (ending == Ending::die || ending == Ending::close_and_die)
        _exit(status);
    if (ending != Ending::clean_up)
        std::exit(status); // NOLINT(concurrency-mt-unsafe): the library's thread is what is tested
}

void exercise(Side& side, const Channel& channel)
{
    exchange_messages(side);
    access_each_other(side, channel, Memory::heap);
    access_each_other(side, channel, Memory::allocated);
    EXPECT_EQ(side.failures.count, 0);
    meet(channel);
}

std::string protocols_used(const Node& node)
{
    std::string text;
    for (const weft_counter_t& counter : counters_of(node))
        if (counter.operations != 0)
            text += std::string(counter.protocol) + " over " + counter.transport + ";";
    return text;
}

testing::AssertionResult used_only(const Node& node, const Transport& transport)
{
    const std::vector<weft_counter_t> counters = counters_of(node);
    const bool is_so =
        !counters.empty() && std::all_of(counters.begin(), counters.end(), [&](const auto& one) {
            return std::string_view(one.transport) == transport.counted;
        });
    return testing::AssertionResult(is_so) << "it used " << protocols_used(node);
}

Server::Server(const Node& node, uint16_t port) : node_(node)
{
    const sockaddr_in address = loopback(port);
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&address), sizeof address};
    params.conn_handler = {[](ucp_conn_request_h request, void* server) {
                               static_cast<Server*>(server)->requests_.push_back(request);
                           },
                           this};
    must(ucp_listener_create(node.worker(), &params, &listener_));
}

Server::~Server()
{
    ucp_listener_destroy(listener_);
}

uint16_t Server::port() const
{
    ucp_listener_attr_t attr{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    must(ucp_listener_query(listener_, &attr));
    return ntohs(reinterpret_cast<const sockaddr_in&>(attr.sockaddr).sin_port);
}

ucp_ep_h Server::accept(Failures& failures, Caller caller)
{
    wait_until([this] { return !requests_.empty(); }, caller);
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = requests_.front();
    requests_.pop_front();
    failures.watch(params);
    return node_.connect(params);
}

sockaddr_in loopback(uint16_t port)
{
    return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

ucp_ep_params_t client_of(const sockaddr_in& server, Failures& failures)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&server), sizeof server};
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    failures.watch(params);
    return params;
}

ucp_ep_h dial(const Node& node, uint16_t port, Failures& failures)
{
    return node.connect(client_of(loopback(port), failures));
}

std::vector<int> list_descriptors()
{
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir("/proc/self/fd"), closedir);
    if (!listing)
        give_up("cannot list the descriptors");
    std::vector<int> numbers;
    while (const dirent* entry = readdir(listing.get())) // NOLINT(concurrency-mt-unsafe)
        if (entry->d_name[0] != '.' && std::stoi(entry->d_name) != dirfd(listing.get()))
            numbers.push_back(std::stoi(entry->d_name));
    return numbers;
}

std::vector<int> descriptors_since(const std::vector<int>& before)
{
    std::vector<int> numbers = list_descriptors();
    std::erase_if(numbers, [&](int fd) { return std::count(before.begin(), before.end(), fd); });
    return numbers;
}

bool is_encrypted_run()
{
    const char* setting = getenv("UCX_TCP_ENCRYPT");
    return setting != nullptr && std::string_view(setting) != "n";
}

bool has_sanitizer()
{
    return &__sanitizer_get_current_allocated_bytes != nullptr;
}

size_t heap_in_use()
{
    if (has_sanitizer())
        return __sanitizer_get_current_allocated_bytes();
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

size_t peak_memory()
{
    rusage usage{};
    must_syscall(getrusage(RUSAGE_SELF, &usage));
    return has_sanitizer() ? heap_in_use() : usage.ru_maxrss * kib;
}

testing::AssertionResult sanitizer_finds_no_leak()
{
    return testing::AssertionResult(&__lsan_do_recoverable_leak_check == nullptr ||
                                    __lsan_do_recoverable_leak_check() == 0);
}

void note(const std::string& what, double value, const char* unit)
{
    std::printf("[ measured ] %s: %.1f %s\n", what.c_str(), value, unit);
    must_syscall(std::fflush(stdout));
}

void note_time(const std::string& what, Clock::time_point since)
{
    note(what, std::chrono::duration<double, std::milli>(Clock::now() - since).count(), "ms");
}

} // namespace weft::test
