// A link and a copy engine in memory, on which nothing happens until a test makes it happen.
#pragma once

#include "ucp/copy/engine.h"

#include <deque>
#include <random>

namespace weft::test {

/// What a scripted lane can do besides messages.
enum class Reach {
    nothing,
    get_and_put, ///< By the scripted engine.
    put_only,    ///< The same.
    adapter      ///< By the product's RmaEngine, over a scripted mover that takes atomics.
};

/// One end of a connection. It keeps the promises of uct::Link, uct::Mover and ucp::CopyEngine, and
/// takes all the liberties that they leave.
class ScriptedEnd final : public ucp::CopyEngine, public uct::Mover {
public:
    using Step = std::function<void()>;

    ScriptedEnd(Reach reach, std::mt19937_64& random) : reach_(reach), random_(random) {}

    static void join(ScriptedEnd& a, ScriptedEnd& b);
    /// This end must outlive the link.
    std::unique_ptr<uct::Link> make_link();

    /// Adds all that could happen next at this end.
    void list_steps(std::vector<Step>& steps);
    /// As if the network had failed.
    void break_link();

    /// Whether it holds nothing of an operation's.
    bool is_clean() const;
    bool copies_fail = false;
    std::size_t reordered = 0; ///< Pieces of payloads that have overtaken another.

    bool expose(ucp::Copy& copy, ucp::Descriptor& for_peer) override;
    bool prepare(ucp::Copy& copy, ucp::RemoteMemory& remote) override;
    Status start(ucp::Copy& copy, ucp::RemoteMemory& remote) override;

    uct::MoverInfo describe() const override;
    uct::RemoteMapping import_key(const uct::Key& key) override;
    Status put(uct::Transfer& transfer, uct::Hint hint) override;
    Status get(uct::Transfer& transfer, uct::Hint hint) override;
    Status atomic(uct::Transfer& transfer, const uct::Atomic& operation, uct::Hint hint) override;
    uct::MemRegRef register_local(const uct::Extent& extent, std::uint32_t rights) override;

private:
    class Link;

    struct Message {
        uct::MessageId id;
        ByteVector bytes;
        std::size_t bulk_header; ///< 0 unless it was sent as bulk.
    };
    struct Job {
        uct::Transfer* transfer;
        std::function<void(const uct::Segment&)> move;
    };

    Status hold(Message message, uct::Hint hint);
    void depart();
    void deliver();
    void finish_job();
    void close();

    Reach reach_;
    std::mt19937_64& random_;
    ScriptedEnd* peer_ = nullptr;
    uct::Sink* sink_ = nullptr;
    bool is_closed_ = false;
    bool has_link_ = false;
    std::size_t room_ = 0; ///< In messages.
    bool is_blocked_ = false;
    ByteVector reserved_;
    std::deque<Message> held_;
    std::deque<Message> inbox_;
    List<uct::Completion> flushes_;
    std::vector<Job> jobs_;
    std::shared_ptr<uct::MemReg> registration_ = std::make_shared<uct::MemReg>();
};

} // namespace weft::test
