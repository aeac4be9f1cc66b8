#include "ucp/tag/matcher.h"

#include "ucp/proto/parcel.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// MPI libraries use about four masks. Beyond this many, idle tables make way.
constexpr std::size_t usual_masks = 8;

/// Looking at this many entries costs less than an index would.
constexpr std::size_t short_search = 8;

} // namespace

Request* PostedReceives::match(ucp_tag_t tag)
{
    if (Request* request = match_hashed(tag)) {
        return request;
    }
    std::size_t looked_at = 0;
    for (Request& request : recent_) {
        if (accepts(request, tag)) {
            List<Request, Queued>::erase(request);
            return matched(request, tag);
        }
        if (++looked_at == short_search) {
            hash_recent();
            return match_hashed(tag);
        }
    }
    return nullptr;
}

Request* PostedReceives::match_hashed(ucp_tag_t tag)
{
    Request* oldest = nullptr;
    Queues* home = nullptr;
    for (auto& [mask, queues] : tables_) {
        Request* candidate = queues.empty() ? nullptr : queues.front(tag & mask);
        if (candidate != nullptr &&
            (oldest == nullptr || candidate->matching.sequence < oldest->matching.sequence)) {
            oldest = candidate;
            home = &queues;
        }
    }
    if (oldest == nullptr) {
        return nullptr;
    }
    home->erase(oldest->matching.tag, *oldest);
    --hashed_;
    return matched(*oldest, tag);
}

void PostedReceives::hash_recent()
{
    while (!recent_.empty()) {
        Queues& queues = table_for(recent_.front().matching.mask);
        queues.make_room(); // Before the receive leaves the list, since this may throw.
        Request& request = *recent_.pop_front();
        request.matching.sequence = ++last_sequence_;
        queues.push_back(request.matching.tag, request);
        ++hashed_;
    }
}

void PostedReceives::withdraw(Request& request)
{
    request.reset(Request::posted);
    if (request.matching.sequence == 0) {
        return List<Request, Queued>::erase(request);
    }
    table_for(request.matching.mask).erase(request.matching.tag, request);
    --hashed_;
}

PostedReceives::Queues& PostedReceives::table_for(ucp_tag_t mask)
{
    for (Table& table : tables_) {
        if (table.mask == mask) {
            return table.queues;
        }
    }
    if (tables_.size() >= usual_masks) {
        std::erase_if(tables_, [](const Table& table) { return table.queues.empty(); });
    }
    return tables_.emplace_back(Table{mask, {}}).queues;
}

struct UnexpectedMessages::Index {
    ucp_tag_t mask;
    std::size_t number;
    std::uint64_t last_search = 0;
    KeyedQueues<Parcel::Entry> queues = {};

    void add(Parcel& parcel)
    {
        auto& entry = *new (&parcel.entries[number]) Parcel::Entry{{}, &parcel};
        queues.push_back(parcel.word & mask, entry);
    }
};

UnexpectedMessages::UnexpectedMessages() = default;
UnexpectedMessages::~UnexpectedMessages() = default;

void UnexpectedMessages::add(Parcel& parcel)
{
    parcels_.push_back(parcel);
    ++count_;
    try {
        for (Index& index : indexes_) {
            index.add(parcel);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear(); // They can be built again.
    }
}

void UnexpectedMessages::remove(Parcel& parcel)
{
    for (Index& index : indexes_) {
        index.queues.erase(parcel.word & index.mask, parcel.entries[index.number]);
    }
    parcel.unlink();
    if (--count_ == 0) {
        indexes_.clear();
    }
}

void UnexpectedMessages::clear()
{
    while (count_ != 0) {
        Parcel& parcel = parcels_.front();
        remove(parcel);
        parcel.destroy();
    }
}

Parcel* UnexpectedMessages::search(ucp_tag_t tag, ucp_tag_t mask)
{
    std::size_t looked_at = 0;
    for (Parcel& parcel : parcels_) {
        if (((parcel.word ^ tag) & mask) == 0) {
            return &parcel;
        }
        if (++looked_at == short_search) {
            const Parcel::Entry* entry = index_for(mask).queues.front(tag & mask);
            return entry != nullptr ? entry->parcel : nullptr;
        }
    }
    return nullptr;
}

UnexpectedMessages::Index& UnexpectedMessages::index_for(ucp_tag_t mask)
{
    auto index = std::find_if(indexes_.begin(), indexes_.end(),
                              [&](const Index& one) { return one.mask == mask; });
    if (index == indexes_.end()) {
        if (indexes_.size() < Parcel::max_indexes) {
            indexes_.push_back({mask, indexes_.size()});
        }
        index = std::min_element(indexes_.begin(), indexes_.end(),
                                 [](const Index& one, const Index& other) {
                                     return one.last_search < other.last_search;
                                 });
        try {
            *index = {mask, index->number};
            for (Parcel& parcel : parcels_) {
                index->add(parcel);
            }
        } catch (const std::bad_alloc&) {
            indexes_.clear();
            throw;
        }
    }
    index->last_search = ++searches_;
    return *index;
}

} // namespace weft::ucp
