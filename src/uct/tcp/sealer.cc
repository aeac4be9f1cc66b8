#include "uct/tcp/sealer.h"

#include <algorithm>

namespace weft::uct::tcp {
namespace {

/// A record costs about as much for one message as for a hundred.
constexpr std::size_t max_gathered = TlsSession::max_record;

} // namespace

/// Another thread may seal what has gathered before the commit, so there is room for two seals.
std::byte* Sealer::reserve(std::size_t length)
{
    const std::size_t used = address_of(gathered_.data()) - address_of(block_.get());
    if (gathered_.size() + length > max_gathered ||
        used + gathered_.size() + length > BlockPool::size_of(block_)) {
        seal_gathered();
    }
    if (gathered_.empty()) {
        if (BlockPool::size_of(block_) < std::max(length, max_gathered)) {
            block_ = records_.pool().get(std::max(length, max_gathered));
        }
        gathered_ = {block_.get(), 0};
    }
    make_room(gathered_.size() + length + TlsSession::overhead(max_gathered));
    return gathered_.data() + gathered_.size();
}

void Sealer::seal_payload(Bytes payload)
{
    seal_gathered();
    make_room(payload.size());
    seal(payload);
}

void Sealer::seal_gathered()
{
    if (!gathered_.empty()) {
        seal(gathered_);
        gathered_ = gathered_.subspan(gathered_.size());
    }
}

void Sealer::make_room(std::size_t plain_length)
{
    records_.make_room(plain_length + TlsSession::overhead(plain_length));
    if (ends_.capacity() < ends_.size() + 2) {
        ends_.reserve(2 * ends_.size() + 2);
    }
}

/// Nothing from a failure on becomes readable, so no flush of it can succeed.
void Sealer::seal(Bytes plain)
{
    const std::size_t length = has_failed_ ? 0 : tls_.seal(plain, records_.room());
    has_failed_ = length == 0;
    if (!has_failed_) {
        records_.append(length);
        sealed_ += plain.size();
        ends_.push_back({records_.queued(), sealed_});
    }
}

std::uint64_t Sealer::readable_within(std::uint64_t socket_position)
{
    const auto beyond = std::ranges::upper_bound(ends_, socket_position, {}, &End::in_socket);
    if (beyond != ends_.begin()) {
        readable_ = std::prev(beyond)->in_plain;
        ends_.erase(ends_.begin(), beyond);
    }
    return readable_;
}

} // namespace weft::uct::tcp
