#include "ucp/base/segments.h"

namespace weft::ucp {
namespace {

/// Moves `current` and `start` to the entry that holds `position`, in either direction.
template <class Entry>
const Entry& find_entry(void*& current, std::size_t& start, std::size_t position)
{
    auto* entry = static_cast<Entry*>(current);
    while (position < start) {
        start -= (--entry)->length;
    }
    while (position - start >= entry->length) {
        start += (entry++)->length;
    }
    current = entry;
    return *entry;
}

} // namespace

void Segments::open_iov(const ucp_dt_iov_t* entries, std::size_t count)
{
    require(entries != nullptr || count == 0, "an IOV datatype needs its list of entries");
    std::size_t length = 0;
    for (const ucp_dt_iov_t& entry : std::span(entries, count)) {
        require(!__builtin_add_overflow(length, entry.length, &length),
                "the IOV entries' lengths overflow");
    }
    data_ = const_cast<ucp_dt_iov_t*>(entries);
    length_ = length;
    entry_start_ = 0;
    layout_ = Layout::iov;
}

void Segments::open_list(std::span<const uct::Segment> list, std::size_t length)
{
    data_ = const_cast<uct::Segment*>(list.data());
    length_ = length;
    entry_start_ = 0;
    layout_ = Layout::list;
}

MutableBytes Segments::scattered_run()
{
    if (is_generic() || left() == 0) {
        return {};
    }
    MutableBytes whole;
    if (is_list()) {
        const auto& entry = find_entry<uct::Segment>(data_, entry_start_, position_);
        whole = {pointer_to(entry.local), entry.length};
    } else {
        const auto& entry = find_entry<ucp_dt_iov_t>(data_, entry_start_, position_);
        whole = {static_cast<std::byte*>(entry.buffer), entry.length};
    }
    return whole.subspan(position_ - entry_start_);
}

Segments::RemoteRun Segments::remote_run(std::uint64_t base)
{
    if (!is_list()) {
        return {base + position_, left(), position_ == 0};
    }
    const auto& entry = find_entry<uct::Segment>(data_, entry_start_, position_);
    const std::size_t passed = position_ - entry_start_;
    return {entry.remote + passed, entry.length - passed, passed == 0};
}

} // namespace weft::ucp
