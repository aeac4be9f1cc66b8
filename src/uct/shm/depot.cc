#include "uct/shm/depot.h"

#include "ucs/base/hash.h"
#include "ucs/base/log.h"
#include "ucs/sys/socket.h"

#include <poll.h>

#include <array>
#include <cerrno>

namespace weft::uct::shm {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 2000ms;
constexpr auto pause_after_silence = 10s;
constexpr std::size_t max_recent = 64;

Fd bound_socket(std::uint64_t name)
{
    Fd socket = open_socket(AF_UNIX, SOCK_DGRAM);
    bind_socket(socket, SocketAddress::abstract(name));
    return socket;
}

/// Returns the socket on which the answer will come.
Fd send_request(const DepotAddress& depot)
{
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("open a socket");
    }
    Fd ours(ends[0]);
    const Fd theirs(ends[1]);
    const Fd sender = open_socket(AF_UNIX, SOCK_DGRAM);
    const Clock::time_point deadline = Clock::now() + patience;
    while (send_with_fd(sender.get(), bytes_of(depot.password), theirs.get(),
                        SocketAddress::abstract(depot.name)) < 0) {
        if ((!would_block() && errno != ETOOMANYREFS) || Clock::now() > deadline) {
            throw_errno("ask the peer for its shared memory");
        }
        std::this_thread::sleep_for(100us);
    }
    return ours;
}

Fd fetch_file(const DepotAddress& depot)
{
    const Fd answer = send_request(depot);
    if (!wait_for(answer.get(), POLLIN, patience.count())) {
        throw Error(UCS_ERR_TIMED_OUT, "the peer is stopped or too busy to share its memory");
    }
    std::byte token{};
    Fd file;
    if (receive_with_fd(answer.get(), {&token, 1}, file) != 1 || !file) {
        throw Error(UCS_ERR_IO_ERROR, "the peer's shared memory did not arrive");
    }
    return file;
}

} // namespace

Depot::Depot(Service& service, const MemoryDomain& memory)
    : memory_(memory), address_{random_word(), random_word()}, socket_(bound_socket(address_.name)),
      watch_(service, socket_.get(), EPOLLIN, [this] { serve(); })
{}

void Depot::serve() const
{
    std::array<std::byte, sizeof address_.password> request{};
    Fd answer;
    if (receive_with_fd(socket_.get(), request, answer) == sizeof request && answer &&
        load<std::uint64_t>(request.data()) == address_.password) {
        send_with_fd(answer.get(), bytes_of(std::byte{1}), memory_.file().get());
    }
}

Window Imports::open(const Key& key)
{
    try {
        return open_or_throw(key);
    } catch (const Error& error) {
        log::diag("the peer will do one-sided accesses itself: %s", error.what());
        if (error.status() == UCS_ERR_TIMED_OUT) {
            retry_after_ = Clock::now() + pause_after_silence;
        }
        return {};
    }
}

Window Imports::open_or_throw(const Key& key)
{
    if (!table_ && Clock::now() >= retry_after_) {
        table_ = std::make_shared<Mapping>(
            Mapping::of_file(fetch_file(depot_), 0, MemoryDomain::table_size));
    }
    const auto* current = generation(key.name.index);
    if (current != nullptr && key.file_offset != 0 && *current == key.name.generation) {
        if (const std::shared_ptr<const Import> mapped = import(key)) {
            return {current, mapped->pages.data(), mapped};
        }
    }
    return {current, nullptr, table_};
}

/// Null while a silent peer is being left alone.
std::shared_ptr<const Imports::Import> Imports::import(const Key& key)
{
    const auto known = recent_.find(key.name.index);
    if (known != recent_.end() && known->second->generation == key.name.generation &&
        known->second->pages.size() == key.length) {
        return known->second;
    }
    if (Clock::now() < retry_after_) {
        return nullptr;
    }
    if (recent_.size() == max_recent) {
        recent_.erase(recent_.begin());
    }
    Mapping pages = Mapping::of_file(fetch_file(depot_), key.file_offset, key.length);
    return recent_[key.name.index] =
               std::make_shared<Import>(Import{table_, std::move(pages), key.name.generation});
}

const std::atomic<std::uint64_t>* Imports::generation(std::uint64_t index) const
{
    return table_ ? MemoryDomain::generation_in(*table_, index) : nullptr;
}

} // namespace weft::uct::shm
