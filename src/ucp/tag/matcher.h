// Tag matching in constant time, however many receives or messages wait.
#pragma once

#include "ucp/core/request.h"
#include "ucs/containers/keyed_queues.h"

namespace weft::ucp {

/// One hash table for each mask in use. Sequence numbers find the oldest match among them.
class PostedReceives : Pinned {
public:
    void post(Request& request, ucp_tag_t tag, ucp_tag_t mask)
    {
        request.matching = {tag & mask, mask, next_sequence_++};
        table_for(mask).push_back(tag & mask, request);
        request.set(Request::posted);
    }

    /// Takes out the oldest receive that accepts `tag`, if there is one.
    Request* match(ucp_tag_t tag)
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
        if (oldest != nullptr) {
            take_out(*home, *oldest);
            oldest->info.sender_tag = tag;
        }
        return oldest;
    }

    void withdraw(Request& request) { take_out(table_for(request.matching.mask), request); }

private:
    using Queues = KeyedQueues<Request, Queued>;

    struct Table {
        ucp_tag_t mask;
        Queues queues;
    };

    static void take_out(Queues& queues, Request& request)
    {
        queues.erase(request.matching.tag, request);
        request.reset(Request::posted);
    }

    Queues& table_for(ucp_tag_t mask)
    {
        for (Table& table : tables_) {
            if (table.mask == mask) {
                return table.queues;
            }
        }
        return add_table(mask);
    }

    Queues& add_table(ucp_tag_t mask);

    std::vector<Table> tables_;
    std::uint64_t next_sequence_ = 0;
};

/// Messages in order of arrival. A search that would be long builds an index for its mask, which
/// is then kept up until no message is left.
class UnexpectedMessages : Pinned {
public:
    UnexpectedMessages();
    ~UnexpectedMessages();

    void add(Parcel& parcel);

    /// The oldest that matches, or null.
    Parcel* find(ucp_tag_t tag, ucp_tag_t mask)
    {
        return count_ == 0 ? nullptr : search(tag, mask);
    }
    void remove(Parcel& parcel);
    void clear();

private:
    struct Index;

    Parcel* search(ucp_tag_t tag, ucp_tag_t mask);
    Index& index_for(ucp_tag_t mask);

    std::size_t count_ = 0;
    List<Parcel> parcels_;
    std::vector<Index> indexes_; ///< The n-th uses each parcel's n-th entry.
    std::uint64_t searches_ = 0;
};

} // namespace weft::ucp
