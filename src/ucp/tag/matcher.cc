#include "ucp/tag/matcher.h"

#include "ucp/proto/parcel.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// MPI libraries use about four masks. Beyond this many, idle tables make way.
constexpr std::size_t usual_masks = 8;

/// Looking at this many messages costs less than an index would.
constexpr std::size_t short_search = 8;

} // namespace

PostedReceives::Queues& PostedReceives::add_table(ucp_tag_t mask)
{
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
