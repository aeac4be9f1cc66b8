#include "ucp/proto/staging.h"

#include "ucp/core/posting.h"

#include <algorithm>

namespace weft::ucp {

using uct::gpu::Slice;
using uct::gpu::StagingContext;

/// The slices that follow a buffer's position, in order.
struct Readahead {
    BlockPool::Block storage; ///< Of this object.
    std::size_t count = 0;
    std::size_t bytes = 0;
    std::array<Slice, 4> slices{};

    void pop()
    {
        StagingContext::release(slices.front());
        bytes -= slices.front().bytes.size();
        std::copy(slices.begin() + 1, slices.begin() + count--, slices.begin());
    }

    void clear()
    {
        while (count != 0) {
            pop();
        }
    }
};

namespace {

constexpr std::size_t max_followers = 1024;

Readahead& readahead_of(Request& request)
{
    if (request.tie.readahead == nullptr) {
        BlockPool::Block block = request.worker.blocks.get(sizeof(Readahead));
        std::byte* const place = block.get();
        request.tie.readahead = new (place) Readahead{std::move(block)};
    }
    return *request.tie.readahead;
}

void download(Buffer& buffer, std::size_t skipped, Slice& slice)
{
    Buffer ahead = buffer;
    ahead.for_runs(skipped, [](Bytes /*run*/) {});
    std::size_t offset = 0;
    ahead.for_runs(slice.bytes.size(), [&](Bytes run) {
        buffer.station().download(slice, std::exchange(offset, offset + run.size()), run);
    });
}

/// Returns whether all of the buffer is now staged. Only a request that has nothing may evict.
bool top_up(Request& request, bool is_its_turn)
{
    Buffer& buffer = request.buffer;
    Readahead& ahead = readahead_of(request);
    while (ahead.bytes < buffer.left() && ahead.count < ahead.slices.size()) {
        const std::optional<Slice> room = buffer.station().reserve_download(
            buffer.left() - ahead.bytes, is_its_turn && ahead.count == 0);
        if (!room) {
            break;
        }
        Slice& slice = ahead.slices[ahead.count++] = *room;
        buffer.use(buffer.station().d2h);
        download(buffer, std::exchange(ahead.bytes, ahead.bytes + slice.bytes.size()), slice);
        buffer.await(slice.mark);
        buffer.station().d2h.submit_soon();
    }
    return ahead.bytes == buffer.left();
}

/// A get that is being served reads a region, which may have been unmapped since it was queued.
bool top_up_early(Request& request)
{
    if (!request.has(Request::incidental)) {
        return top_up(request, false);
    }
    const auto held =
        request.worker.context().memory->pin(request.accessing.region, request.accessing.address,
                                             request.buffer.length(), uct::may_read);
    return held.status() == UCS_OK && top_up(request, false);
}

/// It stops at anything else, such as a fence, that the later ones may have to see the effect of.
void stage_followers(Endpoint::Queue& queue)
{
    std::size_t count = 0;
    for (Request& follower : queue) {
        if (!follower.has(Request::stageable) || ++count > max_followers ||
            !top_up_early(follower)) {
            return;
        }
    }
}

void resume_endpoint(uct::Completion& completion, Status /*status*/)
{
    Request::of(completion).endpoint->resume();
}

} // namespace

Bytes staged_bytes(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    Readahead& ahead = readahead_of(request);
    if (ahead.count != 0 && ahead.slices.front().is_evicted()) {
        ahead.clear();
    }
    if (ahead.bytes != request.buffer.left() && top_up(request, true)) {
        stage_followers(endpoint.replies);
        stage_followers(endpoint.pending);
    }
    uct::gpu::CopyStream& lane = request.buffer.station().d2h;
    const std::uint64_t mark = ahead.count != 0 ? ahead.slices.front().mark : UINT64_MAX;
    if (!lane.has_finished(mark)) {
        request.tie.done = resume_endpoint;
        lane.notify(request.tie, mark);
        return {};
    }
    request.tie.Hook<uct::Completion>::unlink();
    if (const Status status = request.buffer.device_status(); status != UCS_OK) {
        endpoint.fail(status, "a copy from device memory failed");
        return {};
    }
    return ahead.slices.front().bytes;
}

void consume_staged(Request& request, std::size_t length, bool are_referenced)
{
    Readahead& ahead = *request.tie.readahead;
    Slice& slice = ahead.slices.front();
    request.buffer.for_runs(length, [](Bytes /*run*/) {});
    slice.fragment->is_referenced = slice.fragment->is_referenced || are_referenced;
    slice.bytes = slice.bytes.subspan(length);
    ahead.bytes -= length;
    if (slice.bytes.empty()) {
        ahead.pop();
    }
}

Lending lend_staged(Request& request)
{
    const Slice& slice = request.tie.readahead->slices.front();
    const Lending lending = try_lend(request, slice);
    if (lending == Lending::done) {
        consume_staged(request, slice.bytes.size(), false);
    }
    return lending;
}

void drop_staged(Request& request)
{
    request.tie.readahead->clear();
    const BlockPool::Block last = std::move(request.tie.readahead->storage);
}

bool copy_across(Request& request, const uct::gpu::PeerAccess& access, std::uint64_t remote,
                 std::size_t length)
{
    const std::uint64_t theirs = access.import ? access.import->translate(remote, length) : 0;
    if (theirs == 0) {
        return false;
    }
    Buffer& buffer = request.buffer;
    uct::gpu::CopyStream& lane = buffer.station().d2d;
    const std::uint64_t ours = address_of(buffer.run().data());
    const uct::Copy copy{access.is_write ? theirs : ours, access.is_write ? ours : theirs, length};
    buffer.use(lane);
    const std::uint64_t mark = lane.add({&copy, 1}, access);
    if (mark == 0) {
        return false;
    }
    buffer.await(mark);
    if (request.has(Request::prompt)) {
        lane.submit();
    }
    return true;
}

} // namespace weft::ucp
