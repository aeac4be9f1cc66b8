// Traffic keeps to the devices that UCX_NET_DEVICES names. Two hosts share a management link,
// link0, which the routing table prefers, and a data link, link1.
#include "../api/support/threads.h"
#include "sandbox.h"

#include <net/if.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <set>

namespace weft::test {
namespace {

struct DataLink {
    const char* label;
    std::array<std::string, 2> address; ///< Of each host.
    std::string prefix;
    bool is_routed = false; ///< The addresses share no subnet, and both links lead to them.

    friend std::ostream& operator<<(std::ostream& out, const DataLink& link)
    {
        return out << link.label;
    }
};

std::vector<DataLink> data_links()
{
    return {{"own_subnet", {"198.51.100.1", "198.51.100.2"}, "/24"},
            {"same_subnet", {"192.0.2.11", "192.0.2.12"}, "/24"},
            {"routed", {"198.51.100.1", "203.0.113.1"}, "/32", true},
            {"ipv6", {"2001:db8::1", "2001:db8::2"}, "/64 nodad"}};
}

constexpr const char* managed_near = "192.0.2.1";
constexpr const char* service_port = "7000";

Options only_on(const std::string& devices)
{
    return {.settings = {{"NET_DEVICES", devices}}};
}

void raise_data_link(const DataLink& link, size_t host, const Channel& channel)
{
    run("for one in all link0 link1; do echo 0 >/proc/sys/net/ipv4/conf/$one/rp_filter; done;"
        "ip address add " +
        link.address[host] + link.prefix +
        " dev link1; ip link set link1 up;"
        "until ip link show link1 | grep -q 'state UP'; do sleep 0.01; done");
    if (link.is_routed)
        run("for i in 0 1; do ip route add " + link.address[1 - host] +
            " dev link$i metric $i; done");
    meet(channel);
}

/// Each host plays `part`. The first is the near one.
void on_two_links(const DataLink& link, const std::function<void(bool, const Channel&)>& part)
{
    on_two_hosts(
        [&](Child& far) {
            run("ip link add link1 type veth peer name link1 netns " + std::to_string(far.pid()));
            far.send();
            raise_data_link(link, 0, far);
            part(true, far);
            meet(far);
        },
        [&](const Channel& near) {
            compute_until_told(near);
            raise_data_link(link, 1, near);
            part(false, near);
            meet(near); // Its links go with it.
        });
}

size_t bytes_sent_by(const std::string& device)
{
    std::ifstream table("/proc/self/net/dev");
    for (std::string word; table >> word && word != device + ':';) {
    }
    size_t column = 0;
    for (int i = 0; i < 9; ++i)
        table >> column;
    EXPECT_TRUE(table.good());
    return column;
}

/// Neighbour discovery and a refused call or two may take link0.
void expect_payload_only_on_link1()
{
    EXPECT_GE(bytes_sent_by("link1"), large);
    EXPECT_LT(bytes_sent_by("link0"), 8 * kib);
}

/// Each as "address" or "address%device".
std::set<std::string> listening_sockets()
{
    std::set<std::string> places;
    for (const int fd : list_descriptors()) {
        int listens = 0;
        sockaddr_storage address{};
        std::array<char, IF_NAMESIZE> device{};
        std::array<char, NI_MAXHOST> host{};
        std::array<socklen_t, 3> sizes{sizeof listens, sizeof address, device.size()};
        auto* raw = reinterpret_cast<sockaddr*>(&address);
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, sizes.data()) != 0 ||
            listens == 0 || getsockname(fd, raw, &sizes[1]) != 0 || address.ss_family == AF_UNIX)
            continue;
        must_syscall(getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device.data(), &sizes[2]));
        getnameinfo(raw, sizes[1], host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
        places.insert(host.data() + std::string(device[0] != 0 ? "%" : "") + device.data());
    }
    return places;
}

class Place {
public:
    explicit Place(const std::string& host, const char* port = service_port)
    {
        addrinfo hints{};
        hints.ai_flags = AI_NUMERICHOST;
        addrinfo* found = nullptr;
        if (getaddrinfo(host.c_str(), port, &hints, &found) != 0)
            give_up(host + " is no address");
        found_.reset(found);
    }

    ucs_sock_addr_t get() const { return {found_->ai_addr, found_->ai_addrlen}; }

private:
    std::unique_ptr<addrinfo, void (*)(addrinfo*)> found_{nullptr, freeaddrinfo};
};

/// A listener that accepts everybody.
struct OpenListener {
    OpenListener(const Node& node, const std::string& host)
    {
        const Place place(host);
        ucp_listener_params_t params{};
        params.field_mask =
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
        params.sockaddr = place.get();
        params.accept_handler = {[](ucp_ep_h ep, void* to) { *static_cast<ucp_ep_h*>(to) = ep; },
                                 &accepted};
        ucp_listener_h made = nullptr;
        status = ucp_listener_create(node.worker(), &params, &made);
        handle.reset(made);
    }

    ucp_ep_h accepted = nullptr;
    ucs_status_t status;
    std::unique_ptr<ucp_listener, void (*)(ucp_listener_h)> handle{nullptr, ucp_listener_destroy};
};

/// A client of a listener, which has been accepted or has failed.
struct Call {
    Call(const Node& node, const std::string& host, const std::string& source = {})
    {
        const Place server(host);
        const Place local(source.empty() ? host : source, "0");
        ucp_ep_params_t params = client_of({}, failures);
        params.sockaddr = server.get();
        params.local_sockaddr = local.get();
        params.field_mask |= source.empty() ? 0 : UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
        if ((status = ucp_ep_create(node.worker(), &params, &ep)) == UCS_OK)
            status = flush(ep).wait();
    }
    Call(const Call&) = delete;
    ~Call()
    {
        if (ep != nullptr)
            close_endpoint(ep, UCP_EP_CLOSE_FLAG_FORCE).wait();
    }

    Failures failures;
    ucp_ep_h ep = nullptr;
    ucs_status_t status;
};

void swap_payloads(const Node& node, ucp_ep_h ep, const Channel& channel)
{
    const Transfer out = sending(ep, large, 1, 1);
    EXPECT_TRUE(receiving(node, large, 1).brings(large, 1));
    EXPECT_OK(out.wait());
    meet(channel);
}

/// The log of this process, from when a context is made with its options.
class CapturedLog {
public:
    Options along_with(Options options) const
    {
        options.settings.insert({{"LOG_FILE", path_}, {"LOG_LEVEL", "diag"}});
        return options;
    }

    /// Whether a line that is new since the last call has both the words and the setting's name.
    testing::AssertionResult blames_the_setting_for(const std::string& words)
    {
        std::ifstream file(path_);
        std::string all;
        file.seekg(static_cast<std::streamoff>(seen_));
        std::getline(file, all, '\0');
        seen_ += all.size();
        for (const std::string& line : lines_of(all))
            if (contains(line, words) && contains(line, "UCX_NET_DEVICES"))
                return testing::AssertionSuccess();
        return testing::AssertionFailure() << "the log has: " << all;
    }

private:
    Descriptor file_{memfd_create("log", 0)};
    std::string path_ = "/proc/self/fd/" + std::to_string(file_.get());
    size_t seen_ = 0;
};

using NamedDevice = ApiTestWith<DataLink>;

constexpr size_t striped_size = 48 * mib;

/// The near host sends one long message once its streams are open. It returns what each of its
/// links carried meanwhile.
std::array<size_t, 2> stripe(bool is_near, const Channel& channel, const std::string& devices)
{
    const Side side(tcp, channel, with_threads(only_on(devices)));
    if (!is_near) {
        receive_until_striped(side.node);
        EXPECT_TRUE(receiving(side.node, striped_size, 2).brings(striped_size, 2));
        meet(channel);
        return {};
    }
    const auto send_some = [&] {
        for (int i = 0; i < 8; ++i)
            must(sending(side.ep, large, opening_tag, 1).wait());
    };
    open_streams(side.ep, send_some);
    send_some();
    must(sending(side.ep, small, opening_tag, 1).wait());
    const std::array before{bytes_sent_by("link0"), bytes_sent_by("link1")};
    EXPECT_OK(sending(side.ep, striped_size, 2, 2).wait());
    meet(channel);
    return {bytes_sent_by("link0") - before[0], bytes_sent_by("link1") - before[1]};
}

TEST_P(NamedDevice, CarriesAllStreams)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(GetParam(), [](bool is_near, const Channel& channel) {
        const auto [by_link0, by_link1] = stripe(is_near, channel, "link1");
        EXPECT_LT(by_link0, 8 * kib);
        EXPECT_GE(by_link1, is_near ? striped_size : 0);
    });
}

TEST_P(NamedDevice, SharesOneTransferWithAnotherThatIsAllowed)
{
    SKIP_WITHOUT_NAMESPACES();
    if (GetParam().is_routed)
        GTEST_SKIP() << "the routing table leads to both addresses by link0";
    // Within one subnet, a worker that is not confined would answer only by link0.
    const bool is_one_subnet = GetParam().address[0].starts_with("192.0.2.");
    for (const char* devices : {is_one_subnet ? "^lo" : "all", "link0,link1"}) {
        on_two_links(GetParam(), [&](bool is_near, const Channel& channel) {
            // Otherwise either link answers for both addresses of one subnet.
            run("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore");
            for (const size_t bytes : stripe(is_near, channel, devices))
                EXPECT_GE(bytes, is_near ? mib : 0) << devices;
        });
    }
}

TEST(SlowDevice, TakesLittleOfATransfer)
{
    SKIP_WITHOUT_NAMESPACES();
    if (!has_program("tc"))
        GTEST_SKIP() << "tc is missing";
    on_two_links(data_links().front(), [](bool is_near, const Channel& channel) {
        run("tc qdisc add dev link1 root tbf rate 40mbit burst 64k latency 200ms");
        const auto [by_link0, by_link1] = stripe(is_near, channel, "all");
        EXPECT_LE(by_link1, by_link0 / 10);
    });
}

TEST_P(NamedDevice, CarriesAllThatWorkersSendWhoeverDials)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(GetParam(), [](bool is_near, const Channel& channel) {
        drop_privileges();
        const Node node(tcp, only_on(is_near ? "link1" : "^link0"));
        const std::string& own = GetParam().address[is_near ? 0 : 1];
        EXPECT_EQ(listening_sockets(),
                  (std::set<std::string>{
                      own.find(':') == std::string::npos || !is_near ? "127.0.0.1" : "::1",
                      own + "%link1"}));
        channel.send(node.address());
        const std::string peer = channel.receive();
        for (const bool near_dials : {true, false}) {
            if (is_near != near_dials)
                channel.receive();
            ucp_ep_h ep = node.connect(peer);
            must(flush(ep).wait());
            if (is_near == near_dials)
                channel.send();
            swap_payloads(node, ep, channel);
        }
        expect_payload_only_on_link1();
    });
}

TEST_P(NamedDevice, CarriesAllThatAWildcardListenerAndItsClientSend)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(GetParam(), [](bool is_near, const Channel& channel) {
        drop_privileges();
        const Node node(tcp, only_on("link1"));
        if (is_near) {
            const OpenListener listener(node, "::");
            must(listener.status);
            channel.send();
            wait_until([&] { return listener.accepted != nullptr; });
            swap_payloads(node, listener.accepted, channel);
            expect_payload_only_on_link1();
            channel.receive();
            return;
        }
        channel.receive();
        const Node manager(tcp, on_all_devices);
        EXPECT_EQ(Call(manager, managed_near).status, UCS_ERR_NOT_CONNECTED);
        const Call call(node, GetParam().address[0]);
        must(call.status);
        swap_payloads(node, call.ep, channel);
        expect_payload_only_on_link1();
        channel.send();
    });
}

TEST_P(NamedDevice, KeepsNoNeighbourOut)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(GetParam(), [](bool is_near, const Channel& channel) {
        if (is_near) {
            const Node node(tcp, only_on("link1"));
            const OpenListener listener(node, "::");
            for (const char* devices : {"all", "lo", "link0", "link1"}) {
                const Node other(tcp, only_on(devices));
                EXPECT_TRUE(delivers(other.connect(node.address()), node)) << devices;
                for (const std::string& host : std::vector<std::string>{
                         "127.0.0.1", "127.0.1.1", "::1", "0.0.0.0", GetParam().address[0]})
                    EXPECT_OK(Call(other, host).status) << devices << " to " << host;
            }
        }
        meet(channel);
    });
}

INSTANTIATE_OVER(NamedDevice, data_links());

using NamedDevices = ApiTest;

TEST_F(NamedDevices, OfOneSideAreFoundByAPeerThatUsesAll)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(data_links().at(1), [](bool is_near, const Channel& channel) {
        const Node node(tcp, is_near ? only_on("link1") : on_all_devices);
        EXPECT_TRUE(is_near || listening_sockets() == std::set<std::string>{"::"});
        channel.send(node.address());
        const std::string peer = channel.receive();
        if (is_near)
            channel.receive();
        ucp_ep_h ep = node.connect(peer);
        must(flush(ep).wait());
        if (!is_near)
            channel.send();
        swap_payloads(node, ep, channel);
        expect_payload_only_on_link1();
    });
}

TEST_F(NamedDevices, WithNoNetworkInCommonAreRefusedByName)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(data_links().at(0), [](bool is_near, const Channel& channel) {
        CapturedLog log;
        Failures failures;
        const Node node(tcp, log.along_with(only_on(is_near ? "link0" : "link1")));
        channel.send(node.address());
        EXPECT_ERROR(flush(node.connect(channel.receive(), &failures)).wait());
        EXPECT_TRUE(log.blames_the_setting_for(is_near ? "by link0" : "by link1"));
        meet(channel);
    });
}

TEST_F(NamedDevices, RefuseListenersAndClientsOnOthersByName)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(data_links().at(0), [](bool is_near, const Channel& channel) {
        CapturedLog log;
        const Node node(tcp, log.along_with(only_on("link1")));
        if (is_near) {
            EXPECT_EQ(OpenListener(node, managed_near).status, UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(log.blames_the_setting_for("cannot listen on 192.0.2.1:7000"));
            const OpenListener listener(node, "0.0.0.0");
            EXPECT_EQ(OpenListener(node, "0.0.0.0").status, UCS_ERR_BUSY);
            channel.send();
            channel.receive();
            EXPECT_EQ(listener.accepted, nullptr);
            return;
        }
        channel.receive();
        EXPECT_ERROR(Call(node, managed_near).status);
        EXPECT_TRUE(log.blames_the_setting_for("192.0.2.1:7000 by link1"));
        EXPECT_EQ(Call(node, "198.51.100.1", "192.0.2.2").status, UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(log.blames_the_setting_for("cannot call from 192.0.2.2"));
        EXPECT_EQ(Call(Node(tcp, only_on("lo")), "198.51.100.1").status, UCS_ERR_UNREACHABLE);
        EXPECT_TRUE(log.blames_the_setting_for("cannot call 198.51.100.1:7000"));
        channel.send();
    });
}

/// Hosts that speak a routing protocol keep their address on loopback, and may lend it to links.
TEST_F(NamedDevices, MayIncludeLoopbackWithARoutedAddress)
{
    SKIP_WITHOUT_NAMESPACES();
    const auto near = [](Child& far) {
        run("for one in lo link0; do ip address add 203.0.113.1/32 dev $one; done");
        const Node node(tcp, only_on("^docker0"));
        const OpenListener listener(node, "0.0.0.0");
        must(listener.status);
        far.send();
        far.receive();
    };
    on_two_hosts(near, [](const Channel& channel) {
        run("ip route add 203.0.113.1 via 192.0.2.1");
        channel.receive();
        EXPECT_OK(Call(Node(tcp, only_on("^docker0")), "203.0.113.1").status);
        channel.send();
    });
}

/// Linux before 5.7 refuses SO_BINDTODEVICE to a process without privilege.
TEST_F(NamedDevices, AreKeptToByAddressWhereDevicesCannotBeBound)
{
    SKIP_WITHOUT_NAMESPACES();
    on_two_links(data_links().at(0), [](bool is_near, const Channel& channel) {
        forbid({SYS_setsockopt});
        Side side(tcp, channel, only_on("link1"));
        EXPECT_EQ(listening_sockets(),
                  (std::set<std::string>{"127.0.0.1", is_near ? "198.51.100.1" : "198.51.100.2"}));
        swap_payloads(side.node, side.ep, channel);
        EXPECT_EQ(Call(side.node, is_near ? "192.0.2.2" : managed_near).status,
                  UCS_ERR_UNREACHABLE);
        expect_payload_only_on_link1();
        meet(channel);
    });
}

/// The stand-in adapter's port has the GUID that link1 here claims, as an IPoIB interface would.
TEST_F(NamedDevices, HoldTheRdmaHandshakeIfTheyHaveAnAddress)
{
    if (!on_rdma("double"))
        GTEST_SKIP() << "it needs the stand-in adapters; run test/rdma/on-double.sh";
    SKIP_WITHOUT_NAMESPACES();
    unsetenv("WEFT_TEST_RDMA"); // The adapters cannot span processes, but only the child uses them.
    in_own_process([] {
        enter_namespaces(CLONE_NEWNET);
        run("ip link add link0 type veth peer name link1; ip link set lo up; for i in 0 1; do"
            "  ip address add 198.18.$i.1/24 dev link$i; ip link set link$i up; done");
        await_devices(3);
        const auto sockets_with = [](const char* devices) {
            const Node node(rc, only_on(devices));
            const OpenListener listener(node, "0.0.0.0");
            std::set<std::string> places = listening_sockets();
            const Node other(rc, only_on(devices));
            EXPECT_TRUE(delivers(other.connect(node.address()), node));
            return places;
        };
        const std::set<std::string> confined{"0.0.0.0%lo", "127.0.0.1", "198.18.1.1%link1"};
        EXPECT_EQ(sockets_with("double_0:1"), (std::set<std::string>{"0.0.0.0", "::"}));
        EXPECT_EQ(sockets_with("double_0:1,link1"), confined);
        EXPECT_EQ(sockets_with("^link0"), confined);
        mount_empty("/sys/class/net");
        run("cd /sys/class/net; mkdir link1;"
            "echo 00:00:10:87:fe:80:00:00:00:00:00:00:02:00:00:ff:fe:00:00:01 >link1/address");
        EXPECT_EQ(sockets_with("double_0:1"), confined);
    });
    setenv("WEFT_TEST_RDMA", "double", 1);
}

} // namespace
} // namespace weft::test
