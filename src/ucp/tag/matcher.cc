#include "ucp/tag/matcher.h"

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

Request* PostedReceives::search(ucp_tag_t tag)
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
            (oldest == nullptr || posted(*candidate).sequence < posted(*oldest).sequence)) {
            oldest = candidate;
            home = &queues;
        }
    }
    if (oldest == nullptr) {
        return nullptr;
    }
    home->erase(posted(*oldest).tag, *oldest);
    --hashed_;
    return matched(*oldest, tag);
}

void PostedReceives::hash_recent()
{
    while (!recent_.empty()) {
        Queues& queues = table_for(posted(recent_.front()).mask);
        queues.make_room(); // Before the receive leaves the list, since this may throw.
        Request& request = *recent_.pop_front();
        posted(request).sequence = ++last_sequence_;
        queues.push_back(posted(request).tag, request);
        ++hashed_;
    }
}

void PostedReceives::withdraw(Request& request)
{
    if (posted(request).sequence == 0) {
        List<Request, Queued>::erase(request);
    } else {
        table_for(posted(request).mask).erase(posted(request).tag, request);
        --hashed_;
    }
    request.state = {};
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
    std::size_t number; ///< Of the entry that it uses in each descriptor, if they have so many.
    std::uint64_t last_search = 0;
    KeyedQueues<RecvDesc::Entry> queues = {};
    std::unordered_map<const RecvDesc*, RecvDesc::Entry> own_entries = {};

    bool is_in_descs() const { return number < RecvDesc::max_indexes; }

    void add(RecvDesc& desc)
    {
        void* room = is_in_descs() ? &desc.entries[number] : &own_entries[&desc];
        queues.push_back(desc.word & mask, *new (room) RecvDesc::Entry{{}, &desc});
    }

    void remove(RecvDesc& desc)
    {
        if (is_in_descs()) [[likely]] {
            return queues.erase(desc.word & mask, desc.entries[number]);
        }
        queues.erase(desc.word & mask, own_entries.extract(&desc).mapped());
    }
};

UnexpectedMessages::UnexpectedMessages() = default;
UnexpectedMessages::~UnexpectedMessages() = default;

void UnexpectedMessages::add(RecvDesc& desc)
{
    descs_.push_back(desc);
    ++count_;
    try {
        for (std::size_t i = 0; i < live_; ++i) {
            indexes_[i].add(desc);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear(); // They can be built again.
        live_ = 0;
    }
}

void UnexpectedMessages::remove(RecvDesc& desc)
{
    desc.unlink();
    --count_;
    ++changes_;
    for (std::size_t i = live_; i-- > 0;) {
        indexes_[i].remove(desc);
        if (count_ == 0 || changes_ - indexes_[i].last_search > 4 * (count_ + max_indexes)) {
            retire(i);
        }
    }
}

void UnexpectedMessages::retire(std::size_t at)
{
    for (RecvDesc& desc : descs_) {
        indexes_[at].remove(desc);
    }
    if (at != --live_) {
        std::swap(indexes_[at], indexes_[live_]);
    }
}

void UnexpectedMessages::clear()
{
    while (count_ != 0) {
        RecvDesc& desc = descs_.front();
        remove(desc);
        desc.destroy();
    }
}

void UnexpectedMessages::on_withdraw(Session& session, const Withdraw& withdraw)
{
    for (RecvDesc& desc : descs_) {
        if (desc.state == RecvDesc::State::rts && desc.rts.sender == withdraw.sender &&
            desc.source_id == session.local_id) {
            session.reply(Message::fin, bytes_of(Fin{withdraw.sender, UCS_ERR_CANCELED}));
            remove(desc);
            return desc.destroy();
        }
    }
}

RecvDesc* UnexpectedMessages::search(ucp_tag_t tag, ucp_tag_t mask)
{
    std::size_t looked_at = 0;
    for (RecvDesc& desc : descs_) {
        if (((desc.word ^ tag) & mask) == 0) {
            return &desc;
        }
        if (++looked_at == short_search && !are_few()) {
            const RecvDesc::Entry* entry = index_for(mask).queues.front(tag & mask);
            return entry != nullptr ? entry->desc : nullptr;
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
        for (RecvDesc& desc : descs_) {
            index.add(desc);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear();
        live_ = 0;
        throw;
    }
    return index;
}

} // namespace weft::ucp
