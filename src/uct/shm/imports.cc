#include "uct/shm/imports.h"

#include "ucs/os/log.h"
#include "ucs/os/socket.h"

#include <cerrno>
#include <thread>

namespace weft::uct::shm {
namespace {

constexpr std::chrono::seconds pause_after_silence{10};
constexpr std::chrono::seconds patience_with_shortage{2};
constexpr std::chrono::microseconds pause_in_shortage{200};
constexpr std::size_t max_recent = 64;

/// The server's answer. Descriptors in flight count against the whole user's limit, and the server
/// cannot wait for room, since its own thread may be the one that must make it.
enum class Token : std::uint8_t { ask_again, attached };

struct FileRequest {
    std::uint64_t password;
    RegionName region; ///< All zeros for the table.
};

} // namespace

FdServer::Handler file_handler(MemoryDomain& memory, std::uint64_t password)
{
    return [&memory, password](Bytes bytes, const Fd& answer) {
        FileRequest request{};
        if (!take(bytes, request) || request.password != password) {
            return;
        }
        const SharedFile file = memory.file_of(request.region);
        const int attached = request.region == RegionName{} ? memory.file().get()
                             : file                         ? file->get()
                                                            : -1;
        if (send_with_fd(answer.get(), bytes_of(Token::attached), attached) < 0 &&
            errno == ETOOMANYREFS) {
            send_with_fd(answer.get(), bytes_of(Token::ask_again), -1);
        }
    };
}

/// Empty if the region has been unmapped.
Fd Imports::fetch_file(RegionName region) const
{
    const FileRequest request{server_.password, region};
    const Clock::time_point deadline = Clock::now() + patience_with_shortage;
    for (Token token{}; Clock::now() < deadline; std::this_thread::sleep_for(pause_in_shortage)) {
        Fd file = FdRequest(server_.name, bytes_of(request), [this] {
                      return peer_.is_stopped();
                  }).next(token);
        if (token != Token::ask_again) {
            return file;
        }
    }
    throw Error(UCS_ERR_TIMED_OUT,
                "the peer cannot share its memory, since its user has too many "
                "descriptors in flight",
                "raise the limit with 'ulimit -n'");
}

RemoteMapping Imports::open(const Key& key)
{
    try {
        if (!table_ && Clock::now() >= retry_after_) {
            table_ = std::make_shared<Mapping>(
                Mapping::of_file(fetch_file({}), 0, MemoryDomain::table_size));
            shown_table_ = table_.get();
        }
        const auto* current = generation(key.name.index);
        if (current != nullptr && key.file_offset != 0 && *current == key.name.generation) {
            if (const std::shared_ptr<const Import> mapped = import(key)) {
                return {current, mapped->pages.data(), mapped};
            }
        }
        return {current, nullptr, table_};
    } catch (const Error& error) {
        log::diag("the peer will do one-sided accesses itself: %s", error.what());
        if (error.status() == UCS_ERR_TIMED_OUT) {
            retry_after_ = Clock::now() + pause_after_silence;
        }
        return {};
    }
}

/// Null while a silent peer is being left alone, or if the region has just been unmapped.
std::shared_ptr<const Imports::Import> Imports::import(const Key& key)
{
    const auto known = recent_.find(key.name.index);
    if (known != recent_.end() && known->second->generation == key.name.generation &&
        known->second->pages.size() == key.length) {
        return known->second;
    }
    const Fd file = Clock::now() < retry_after_ ? Fd() : fetch_file(key.name);
    if (!file) {
        return nullptr;
    }
    if (recent_.size() == max_recent) {
        recent_.erase(recent_.begin());
    }
    Mapping pages = Mapping::of_file(file, key.file_offset, key.length);
    pages.ask_for_huge_pages();
    return recent_[key.name.index] =
               std::make_shared<Import>(Import{table_, std::move(pages), key.name.generation});
}

const std::atomic<std::uint64_t>* Imports::generation(std::uint64_t index) const
{
    const Mapping* table = shown_table_;
    return table != nullptr ? MemoryDomain::generation_in(*table, index) : nullptr;
}

} // namespace weft::uct::shm
