#include "ucp/tag/matcher.h"

#include "ucp/proto/parcel.h"

#include <algorithm>
#include <span>
#include <unordered_map>

namespace weft::ucp {
namespace {

/// MPI libraries use about four masks. Beyond this many, idle tables make way.
constexpr std::size_t usual_masks = 8;

/// Looking at this many entries costs less than an index would.
constexpr std::size_t short_search = 8;

/// Each index costs every waiting message some memory. Beyond this many, the least recent goes.
constexpr std::size_t max_indexes = 32;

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
    std::size_t number; ///< Of the entry that it uses in each parcel, if parcels have so many.
    std::uint64_t last_search = 0;
    KeyedQueues<Parcel::Entry> queues = {};
    std::unordered_map<const Parcel*, Parcel::Entry> own_entries = {};

    bool is_in_parcels() const { return number < Parcel::max_indexes; }

    void add(Parcel& parcel)
    {
        void* room = is_in_parcels() ? &parcel.entries[number] : &own_entries[&parcel];
        queues.push_back(parcel.word & mask, *new (room) Parcel::Entry{{}, &parcel});
    }

    void remove(Parcel& parcel)
    {
        if (is_in_parcels()) [[likely]] {
            return queues.erase(parcel.word & mask, parcel.entries[number]);
        }
        queues.erase(parcel.word & mask, own_entries.extract(&parcel).mapped());
    }
};

UnexpectedMessages::UnexpectedMessages() = default;
UnexpectedMessages::~UnexpectedMessages() = default;

void UnexpectedMessages::add(Parcel& parcel)
{
    parcels_.push_back(parcel);
    ++count_;
    try {
        for (std::size_t i = 0; i < live_; ++i) {
            indexes_[i].add(parcel);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear(); // They can be built again.
        live_ = 0;
    }
}

void UnexpectedMessages::remove(Parcel& parcel)
{
    parcel.unlink();
    --count_;
    ++changes_;
    for (std::size_t i = live_; i-- > 0;) {
        indexes_[i].remove(parcel);
        if (count_ == 0 || changes_ - indexes_[i].last_search > 4 * (count_ + max_indexes)) {
            retire(i);
        }
    }
}

void UnexpectedMessages::retire(std::size_t at)
{
    for (Parcel& parcel : parcels_) {
        indexes_[at].remove(parcel);
    }
    if (at != --live_) {
        std::swap(indexes_[at], indexes_[live_]);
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
    for (Index& index : std::span(indexes_).first(live_)) {
        if (index.mask == mask) {
            index.last_search = ++changes_;
            return index;
        }
    }
    const auto least = [this](std::size_t from, auto field) {
        const auto is_less = [=](const Index& a, const Index& b) { return a.*field < b.*field; };
        const auto range = std::span(indexes_).subspan(from);
        return from + (std::min_element(range.begin(), range.end(), is_less) - range.begin());
    };
    if (live_ == max_indexes) {
        retire(least(0, &Index::last_search));
    } else if (live_ == indexes_.size()) {
        indexes_.push_back({mask, live_});
    } else if (const std::size_t best = least(live_, &Index::number); best != live_) {
        std::swap(indexes_[best], indexes_[live_]);
    }
    return revive(mask);
}

UnexpectedMessages::Index& UnexpectedMessages::revive(ucp_tag_t mask)
{
    Index& index = indexes_[live_++];
    index.mask = mask;
    index.last_search = ++changes_;
    try {
        for (Parcel& parcel : parcels_) {
            index.add(parcel);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear();
        live_ = 0;
        throw;
    }
    return index;
}

} // namespace weft::ucp
