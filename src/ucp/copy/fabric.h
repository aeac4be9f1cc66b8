// Copies over NVLink between the GPUs of two hosts.
//
// Nothing can stop or even see a copy that another host has begun, so a GPU only ever reads a
// peer's memory, and each side alone writes its own. Handles travel over the link, ahead of what
// needs them.
//
//     get, rendezvous    `fabric_ask` for the handles that are missing, if any. Then the read. Then
//                        `fabric_ask` again, whose answer says that the bytes were still promised.
//     put                the handles that the target lacks, and `fabric_put`, on which it reads.
//
// The first read is the proof that the two are in one NVLink domain. A side that cannot export or
// import says why in `fabric_refusal`, and both stage for a while.
#pragma once

#include "ucp/copy/engine.h"

namespace weft::ucp {

/// After a failure other than UCS_ERR_INVALID_ADDR, nothing of the copy is under way, and its
/// operation can move all of the bytes in another way.
class FabricEngine final : public CopyEngine, NonMovable {
public:
    explicit FabricEngine(CopyEngine& gpu_ipc);
    ~FabricEngine();

    /// Whether the source has a fabric handle, and both sides' settings allow its use.
    static bool suits(const SessionOp& op, const RemoteMemory& remote, Direction direction)
    {
        return remote.key.fabric != 0 && suits_buffers(op, remote, direction);
    }
    /// For selection: the same, and no export or import has failed lately.
    bool may_try(const SessionOp& op, const RemoteMemory& remote, Direction direction) const
    {
        return suits(op, remote, direction) && !is_paused();
    }
    /// Whether an import has worked, at either side, since the last failure.
    bool is_proved() const;
    bool has_failed() const;
    /// What is known so far, for an explanation.
    std::string finding() const;

    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;
    Traffic& traffic(const Copy& copy) const override { return gpu_ipc_.traffic(copy); }

    // The peer's messages. False if one is malformed. They may run callbacks.
    bool on_message(Session& session, Message message, Bytes data);
    bool on_done(const CopyDone& done);

    /// For deferred work: tells the peer of memory that has been freed.
    void report_freed();
    /// Closes the imports, once the session's operations have ended.
    void close();

private:
    class Channel;

    static bool suits_buffers(const SessionOp& op, const RemoteMemory& remote, Direction direction);
    bool is_paused() const;
    Channel& channel_of(Session& session);

    CopyEngine& gpu_ipc_;
    std::unique_ptr<Channel> channel_; ///< From the first copy or message.
};

} // namespace weft::ucp
