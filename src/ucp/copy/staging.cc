#include "ucp/copy/staging.h"

#include <algorithm>

namespace weft::ucp {

using uct::gpu::Slice;

StagedSlices::~StagedSlices()
{
    unlink();
    clear();
}

void StagedSlices::pop()
{
    uct::gpu::StagingContext::release(slices_.front());
    bytes_ -= slices_.front().bytes.size();
    std::copy(slices_.begin() + 1, slices_.begin() + count_--, slices_.begin());
}

void StagedSlices::clear()
{
    while (count_ != 0) {
        pop();
    }
}

void StagedSlices::download(Slice& slice, std::size_t position)
{
    Buffer& buffer = op_.request.buffer;
    Segments ahead = buffer.cursor_at(position);
    buffer.add_copies(buffer.staging().d2h, [&] {
        std::size_t offset = 0;
        ahead.for_runs(slice.bytes.size(), [&](Bytes run) {
            buffer.staging().download(slice, std::exchange(offset, offset + run.size()), run);
        });
        return slice.mark;
    });
    buffer.staging().d2h.submit_soon();
}

bool StagedSlices::top_up(bool is_its_turn)
{
    const Buffer& buffer = op_.request.buffer;
    while (bytes_ < buffer.left() && count_ < slices_.size()) {
        const std::optional<Slice> room =
            buffer.staging().reserve_download(buffer.left() - bytes_, is_its_turn && count_ == 0);
        if (!room) {
            break;
        }
        Slice& slice = slices_[count_++] = *room;
        download(slice, buffer.position() + std::exchange(bytes_, bytes_ + slice.bytes.size()));
    }
    return bytes_ == buffer.left();
}

const Slice* StagedSlices::next()
{
    const Buffer& buffer = op_.request.buffer;
    if (count_ != 0 && slices_.front().is_evicted()) {
        clear();
    }
    if (bytes_ != buffer.left() && top_up(true)) {
        op_.session.prefetch();
    }
    uct::gpu::CopyStream& stream = buffer.staging().d2h;
    const std::uint64_t awaited = count_ != 0 ? slices_.front().mark : UINT64_MAX;
    if (!stream.has_finished(awaited)) {
        done = [](uct::Completion& self, Status /*status*/) {
            static_cast<StagedSlices&>(self).op_.session.resume();
        };
        stream.notify(*this, awaited);
        return nullptr;
    }
    unlink();
    if (const Status status = buffer.device_status(); status != UCS_OK) {
        op_.session.fail(status, "a copy from device memory failed");
        return nullptr;
    }
    return &slices_.front();
}

void StagedSlices::consume(std::size_t length, bool are_referenced)
{
    Slice& slice = slices_.front();
    op_.request.buffer.skip(length);
    slice.fragment->is_referenced = slice.fragment->is_referenced || are_referenced;
    slice.bytes = slice.bytes.subspan(length);
    bytes_ -= length;
    if (slice.bytes.empty()) {
        pop();
    }
}

} // namespace weft::ucp
