#include "ucs/os/network.h"

#include "ucs/os/hash.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

namespace weft {
namespace {

bool is_usable(const ifaddrs& entry)
{
    if (entry.ifa_addr == nullptr || entry.ifa_netmask == nullptr ||
        (entry.ifa_flags & IFF_RUNNING) == 0) {
        return false;
    }
    const auto* six = reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr);
    return entry.ifa_addr->sa_family == AF_INET ||
           (entry.ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr));
}

} // namespace

bool Interface::shares_subnet_with(const SocketAddress& other) const
{
    const Bytes mask = netmask.ip();
    bool same = other.family() == address.family();
    for (std::size_t i = 0; same && i < mask.size(); ++i) {
        same = ((address.ip()[i] ^ other.ip()[i]) & mask[i]) == std::byte{0};
    }
    return same;
}

std::vector<Interface> list_interfaces()
{
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) {
        throw_errno("list the network interfaces");
    }
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
    std::vector<Interface> interfaces;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (is_usable(*entry)) {
            interfaces.push_back({entry->ifa_name,
                                  {entry->ifa_addr, sizeof(sockaddr_in6)},
                                  {entry->ifa_netmask, sizeof(sockaddr_in6)},
                                  (entry->ifa_flags & IFF_LOOPBACK) != 0});
        }
    }
    return interfaces;
}

std::string name_of_device(unsigned index)
{
    std::array<char, IF_NAMESIZE> name{};
    return index != 0 && if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

std::string scope_of(const SocketAddress& address)
{
    const auto six = load<sockaddr_in6>(address.get());
    const bool has_scope = address.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&six.sin6_addr);
    return name_of_device(has_scope ? six.sin6_scope_id : 0);
}

/// Connecting a datagram socket looks up the route, and sends nothing.
SocketAddress source_toward(const SocketAddress& peer)
{
    const Fd probe = try_open_socket(peer.family(), SOCK_DGRAM);
    return probe && connect(probe.get(), peer.get(), peer.size()) == 0
               ? SocketAddress::local_of(probe.get())
               : SocketAddress();
}

std::uint64_t network_place()
{
    std::array<char, 64> machine{};
    const Fd boot_id(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
    if (!boot_id && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
        // Falling back on the host's name would make this process look remote to its neighbours.
        throw_errno("identify this host");
    }
    if (!boot_id || read(boot_id.get(), machine.data(), machine.size()) <= 0) {
        gethostname(machine.data(), machine.size());
    }
    struct stat space = {};
    stat("/proc/thread-self/ns/net", &space);
    return keyed_hash({space.st_dev, space.st_ino}, bytes_of(machine));
}

} // namespace weft
