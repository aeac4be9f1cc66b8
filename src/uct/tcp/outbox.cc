#include "uct/tcp/outbox.h"

#include "ucs/os/fd.h"

#include <sys/socket.h>

#include <algorithm>
#include <climits>

namespace weft::uct::tcp {
namespace {

constexpr std::size_t min_block = 32 * kib;
/// A TLS record holds so much, and costs about as much for one message as for a hundred.
constexpr std::size_t max_gathered = 16 * kib;
constexpr int send_flags = MSG_NOSIGNAL | MSG_DONTWAIT;

} // namespace

inline void Outbox::make_room(std::size_t length)
{
    if (room_.size() < length) {
        blocks_.push_back({pool_.get(std::max(length, min_block)), queued_});
        room_ = {blocks_.back().block.get(), BlockPool::size_of(blocks_.back().block)};
    }
    if (runs_.capacity() < runs_.size() + 2) {
        runs_.reserve(2 * runs_.size() + 2); // So that what follows a reserve cannot fail.
    }
}

std::byte* Outbox::reserve(std::size_t length)
{
    if (sealer_) [[unlikely]] {
        return reserve_to_gather(length);
    }
    make_room(length);
    is_filling_ = true;
    return room_.data();
}

void Outbox::commit(std::size_t length)
{
    is_filling_ = false;
    if (sealer_) [[unlikely]] {
        sealer_->gathered = {sealer_->gathered.data(), sealer_->gathered.size() + length};
        queued_ += length;
    } else {
        append(length);
    }
}

/// Another thread may seal what has gathered before the commit, so there is room for two seals.
std::byte* Outbox::reserve_to_gather(std::size_t length)
{
    Sealer& sealer = *sealer_;
    if (sealer.gathered.size() + length > max_gathered) {
        seal_gathered();
    }
    if (sealer.gathered.empty()) {
        if (BlockPool::size_of(sealer.block) < std::max(length, max_gathered)) {
            sealer.block = pool_.get(std::max(length, max_gathered));
        }
        sealer.gathered = {sealer.block.get(), 0};
    }
    const auto used = static_cast<std::size_t>(sealer.gathered.data() - sealer.block.get());
    if (used + sealer.gathered.size() + length > BlockPool::size_of(sealer.block)) {
        seal_gathered();
        sealer.gathered = {sealer.block.get(), 0};
    }
    make_room_to_seal(sealer.gathered.size() + length + TlsSession::overhead(max_gathered));
    is_filling_ = true;
    return sealer.gathered.data() + sealer.gathered.size();
}

void Outbox::make_room_to_seal(std::size_t length)
{
    make_room(length + TlsSession::overhead(length));
    if (std::vector<std::uint64_t>& ends = sealer_->ends; ends.capacity() < ends.size() + 2) {
        ends.reserve(2 * ends.size() + 2);
    }
}

/// Something is appended even after a failure, so that no flush can succeed.
void Outbox::seal(Bytes plain)
{
    const std::size_t length = sealer_->tls.seal(plain, room_.data());
    sealer_->has_failed = sealer_->has_failed || length == 0;
    append(std::max(length, plain.size()));
    sealer_->ends.push_back(queued_);
}

void Outbox::seal_gathered()
{
    if (MutableBytes& gathered = sealer_->gathered; !gathered.empty()) {
        queued_ -= gathered.size();
        seal(gathered);
        gathered = gathered.subspan(gathered.size());
    }
}

std::uint64_t Outbox::Sealer::last_end_within(std::uint64_t position)
{
    const auto beyond = std::ranges::upper_bound(ends, position);
    last_end = beyond != ends.begin() ? *std::prev(beyond) : last_end;
    ends.erase(ends.begin(), beyond);
    return last_end;
}

inline void Outbox::append(std::size_t length)
{
    if (unsent_runs() != 0 &&
        address_of(runs_.back().iov_base) + runs_.back().iov_len == address_of(room_.data()) &&
        room_.data() != blocks_.back().block.get()) {
        runs_.back().iov_len += length;
    } else {
        runs_.push_back({room_.data(), length});
    }
    room_ = room_.subspan(length);
    blocks_.back().needed_until = queued_ += length;
}

void Outbox::refer_to(Bytes payload)
{
    if (sealer_) {
        seal_gathered();
        make_room_to_seal(payload.size());
        return seal(payload);
    }
    runs_.push_back({const_cast<std::byte*>(payload.data()), payload.size()});
    queued_ += payload.size();
}

Outbox::Result Outbox::send(int socket)
{
    if (sealer_) [[unlikely]] {
        seal_gathered();
        if (sealer_->has_failed) {
            return Result::broken;
        }
    }
    while (unsent_runs() != 0) {
        msghdr message{};
        message.msg_iov = &runs_[first_run_];
        message.msg_iovlen = std::min<std::size_t>(unsent_runs(), IOV_MAX);
        const bool is_all = message.msg_iovlen == unsent_runs();
        const ssize_t length =
            message.msg_iovlen == 1
                ? ::send(socket, message.msg_iov->iov_base, message.msg_iov->iov_len, send_flags)
                : sendmsg(socket, &message, send_flags);
        if (length < 0) {
            return would_block() ? Result::blocked : Result::broken;
        }
        advance(static_cast<std::size_t>(length));
        if (is_all && unsent_runs() != 0) {
            return Result::blocked;
        }
    }
    return Result::drained;
}

void Outbox::advance(std::size_t length)
{
    sent_.store(sent() + length, std::memory_order_release);
    while (length != 0) {
        iovec& run = runs_[first_run_];
        const std::size_t part = std::min(length, run.iov_len);
        run = {static_cast<std::byte*>(run.iov_base) + part, run.iov_len - part};
        length -= part;
        first_run_ += run.iov_len == 0 ? 1 : 0;
    }
    if (first_run_ > unsent_runs()) {
        runs_.erase(runs_.begin(), runs_.begin() + static_cast<std::ptrdiff_t>(first_run_));
        first_run_ = 0;
    }
}

void Outbox::detach_from(Bytes region)
{
    for (std::size_t i = first_run_; i < runs_.size(); ++i) {
        iovec& run = runs_[i];
        if (address_of(run.iov_base) - address_of(region.data()) < region.size()) {
            BlockPool::Block copy = pool_.get(run.iov_len);
            std::byte* place = copy.get();
            copy_bytes(place, bytes_at(run.iov_base, run.iov_len));
            blocks_.insert(blocks_.begin(), {std::move(copy), queued_});
            run.iov_base = place;
        }
    }
}

void Outbox::release_blocks()
{
    if (is_filling_ || (sealer_ && !sealer_->gathered.empty())) {
        return;
    }
    if (sealer_) {
        sealer_->block.reset();
    }
    if (!blocks_.empty() && blocks_.back().needed_until <= sent()) {
        room_ = {};
    }
    std::erase_if(blocks_, [this](const Held& held) { return held.needed_until <= sent(); });
}

void Outbox::clear()
{
    runs_.clear();
    first_run_ = 0;
    blocks_.clear();
    sealer_.reset();
    room_ = {};
}

} // namespace weft::uct::tcp
