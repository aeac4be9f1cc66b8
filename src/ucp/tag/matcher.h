// Tag matching in constant time, however many receives or messages wait.
#pragma once

#include "ucp/proto/recv_desc.h"
#include "ucs/containers/keyed_queues.h"

namespace weft::ucp {

/// Most messages match the oldest receive, so receives start in a plain list. When one does not,
/// they move to a hash table for each mask, among which sequence numbers find the oldest match.
class PostedReceives : NonMovable {
public:
    void post(Request& request, ucp_tag_t tag, ucp_tag_t mask)
    {
        request.state.emplace<Request::PostedRecv>(Request::PostedRecv{tag & mask, mask, 0});
        recent_.push_back(request);
    }

    bool empty() const { return hashed_ == 0 && recent_.empty(); }

    /// Takes out the oldest receive if it accepts `tag`. It cannot fail.
    Request* match_oldest(ucp_tag_t tag)
    {
        if (hashed_ != 0 || recent_.empty() || !accepts(recent_.front(), tag)) {
            return nullptr;
        }
        return matched(*recent_.pop_front(), tag);
    }

    /// Takes out the oldest receive that accepts `tag`, if there is one.
    Request* match(ucp_tag_t tag)
    {
        Request* oldest = match_oldest(tag);
        return oldest != nullptr || empty() ? oldest : search(tag);
    }

    void withdraw(Request& request);

private:
    using Queues = KeyedQueues<Request, Queued>;

    struct Table {
        ucp_tag_t mask;
        Queues queues;
    };

    static Request::PostedRecv& posted(Request& request)
    {
        return request.as<Request::PostedRecv>();
    }

    static bool accepts(Request& request, ucp_tag_t tag)
    {
        return (tag & posted(request).mask) == posted(request).tag;
    }

    static Request* matched(Request& request, ucp_tag_t tag)
    {
        request.state = Request::State();
        request.info.sender_tag = tag;
        return &request;
    }

    Request* search(ucp_tag_t tag);
    Request* match_hashed(ucp_tag_t tag);
    void hash_recent();
    Queues& table_for(ucp_tag_t mask);

    std::size_t hashed_ = 0;
    List<Request, Queued> recent_; ///< All newer than those in the tables. Their sequence is 0.
    std::vector<Table> tables_;
    std::uint64_t last_sequence_ = 0;
};

/// Messages in order of arrival. A search that would be long builds an index for its mask, which
/// is then kept up until that has cost more since its last search than building it again would.
class UnexpectedMessages : NonMovable {
public:
    UnexpectedMessages();
    ~UnexpectedMessages();

    bool empty() const { return count_ == 0; }
    void add(RecvDesc& desc);

    /// The oldest that matches, or null.
    RecvDesc* find(ucp_tag_t tag, ucp_tag_t mask)
    {
        return count_ == 0 ? nullptr : search(tag, mask);
    }
    /// Whether find() is sure to need no index, and so cannot fail.
    bool are_few() const { return count_ <= few; }
    void remove(RecvDesc& desc);
    void clear();
    /// If the RTS still waits for a receive, it is dropped and its sender told. Otherwise the
    /// sender hears of the match in the usual way.
    void on_withdraw(Session& session, const Withdraw& withdraw);

private:
    struct Index;

    static constexpr std::size_t few = 16;

    RecvDesc* search(ucp_tag_t tag, ucp_tag_t mask);
    Index& index_for(ucp_tag_t mask);
    Index& revive(ucp_tag_t mask);
    void retire(std::size_t at);

    std::size_t count_ = 0;
    List<RecvDesc> descs_;
    std::vector<Index> indexes_; ///< The live ones first. The others are empty, but keep room.
    std::size_t live_ = 0;
    std::uint64_t changes_ = 0; ///< Messages that have left, and searches of an index.
};

} // namespace weft::ucp
