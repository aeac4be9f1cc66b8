// The calls that put operations in the order of a GPU stream. The operations are the ordinary ones,
// which a thread of the library's begins and progresses when the stream has come to them.
#include "ucp/core/worker.h"
#include "ucp/session/posting.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// One operation of weft_enqueue. It outlasts the call, so it owns its list and shares its key. Its
/// endpoint may be closed meanwhile, and so is known by its ID.
class EnqueuedOp : NonMovable {
public:
    EnqueuedOp(Worker& worker, const weft_enqueued_op_t& given) : worker_(worker), op_(given)
    {
        const bool is_one_sided = op_.operation == WEFT_OP_PUT || op_.operation == WEFT_OP_GET;
        require(is_one_sided || op_.operation == WEFT_OP_SEND || op_.operation == WEFT_OP_RECEIVE,
                "only sends, receives, puts and gets can be enqueued on a stream");
        require(op_.ep != nullptr ? &Endpoint::from(op_.ep).worker() == &worker
                                  : op_.operation == WEFT_OP_RECEIVE,
                "an enqueued operation needs an endpoint of the same worker");
        session_id_ = op_.ep != nullptr ? Endpoint::from(op_.ep).session.local_id : 0;
        if (is_one_sided) {
            keep_list();
        } else {
            require(op_.buffer != nullptr || op_.length == 0, "an enqueued buffer is null");
        }
    }

    bool is_running() const { return request_ != nullptr; }
    Status status() const { return status_; }

    void start()
    {
        status_ = peer_status();
        is_flushing_ = is_withdrawn_ = false;
        refusals_before_ = status_ == UCS_OK && is_put() ? tracker().refusals : 0;
        // A message that came before its sender left can still be received.
        if (status_ == UCS_OK || op_.operation == WEFT_OP_RECEIVE) {
            status_ = UCS_OK;
            follow(post());
        }
    }

    void poll(bool is_canceled)
    {
        if (request_ == nullptr && (is_flushing_ || !is_put())) {
            return;
        }
        if (request_ != nullptr && !Request::from(request_).is_done()) {
            if (const Status cause = is_canceled ? UCS_ERR_CANCELED : peer_status()) {
                withdraw(cause);
            }
        }
        if (request_ != nullptr && Request::from(request_).is_done()) {
            end_request();
        }
        if (request_ == nullptr && is_put() && status_ == UCS_OK) {
            confirm();
        }
    }

private:
    struct ReleaseKey {
        void operator()(RemoteKey* key) const { key->release(); }
    };

    bool is_put() const { return op_.operation == WEFT_OP_PUT; }
    const RmaTracker& tracker() const { return Endpoint::from(op_.ep).rma; }

    void keep_list()
    {
        if (op_.segments != nullptr) {
            segments_.assign(op_.segments, op_.segments + op_.count);
        } else {
            require(op_.count == 0, "the list of segments is null");
            segments_ = {{op_.buffer, op_.remote, op_.length}};
        }
        require(op_.rkey != nullptr, "a one-sided operation needs a remote key");
        const auto right = op_.operation == WEFT_OP_PUT ? uct::may_write : uct::may_read;
        for (const weft_segment_t& segment : segments_) {
            if (segment.length != 0) {
                RemoteKey::checked(op_.rkey, segment.remote, segment.length, right);
            }
        }
        key_.reset(&RemoteKey::from(op_.rkey));
        key_->hold();
    }

    Status peer_status() const
    {
        if (op_.ep == nullptr) {
            return UCS_OK;
        }
        const Session* session = worker_.sessions.find(session_id_);
        return session == nullptr || Endpoint::of(*session).handle() == Endpoint::Handle::closed
                   ? UCS_ERR_NOT_CONNECTED
                   : session->status();
    }

    ucs_status_ptr_t post() const
    {
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        if (op_.operation == WEFT_OP_SEND) {
            return ucp_tag_send_nbx(op_.ep, op_.buffer, op_.length, op_.tag, &params);
        }
        if (op_.operation == WEFT_OP_RECEIVE) {
            return ucp_tag_recv_nbx(&worker_, op_.buffer, op_.length, op_.tag, ~op_.ignored_bits,
                                    &params);
        }
        return (op_.operation == WEFT_OP_PUT ? weft_put_list : weft_get_list)(
            op_.ep, segments_.data(), segments_.size(), op_.rkey, &params);
    }

    void follow(ucs_status_ptr_t result)
    {
        if (UCS_PTR_IS_PTR(result)) {
            request_ = result;
        } else {
            status_ = UCS_PTR_STATUS(result);
        }
    }

    /// What follows a put in its stream may tell the target of it, so it is flushed. The target's
    /// refusal may go to a flush of someone else's that came first.
    void confirm()
    {
        if (!std::exchange(is_flushing_, true) && (status_ = peer_status()) == UCS_OK) {
            const ucp_request_param_t params{};
            follow(ucp_ep_flush_nbx(op_.ep, &params));
        }
        if (request_ == nullptr && status_ == UCS_OK &&
            worker_.sessions.find(session_id_) != nullptr &&
            tracker().refusals != refusals_before_) {
            status_ = tracker().last_refusal;
        }
    }

    /// What a peer has matched goes on, and ends by itself if that peer has failed.
    void withdraw(Status cause)
    {
        if (op_.operation == WEFT_OP_RECEIVE) {
            ucp_request_cancel(&worker_, request_);
            status_ = ucp_request_check_status(request_) == UCS_ERR_CANCELED ? cause : status_;
        } else if (op_.operation == WEFT_OP_SEND && cause == UCS_ERR_CANCELED &&
                   !std::exchange(is_withdrawn_, true)) {
            weft_send_cancel(&worker_, request_);
        }
    }

    void end_request()
    {
        const Status result = ucp_tag_recv_request_test(request_, op_.info);
        status_ = status_ == UCS_OK ? result : status_;
        ucp_request_free(std::exchange(request_, nullptr));
    }

    Worker& worker_;
    const weft_enqueued_op_t op_;
    std::uint64_t session_id_;
    std::vector<weft_segment_t> segments_;
    std::unique_ptr<RemoteKey, ReleaseKey> key_;

    void* request_ = nullptr;
    Status status_ = UCS_OK;
    std::uint64_t refusals_before_ = 0;
    bool is_flushing_ = false;
    bool is_withdrawn_ = false;
};

/// The operations of one call, and its request.
class EnqueuedGroup final : public StreamTask {
public:
    EnqueuedGroup(Worker& worker, std::span<const weft_enqueued_op_t> ops) : worker_(worker)
    {
        for (const weft_enqueued_op_t& op : ops) {
            ops_.emplace_back(worker, op);
        }
    }

    void report_to(Request& request)
    {
        request.state = Request::Enqueued{};
        request_ = &request;
    }

    void on_enqueued(bool is_captured) override { is_captured_ = is_captured; }

    void start() override
    {
        const Worker::Lock held(worker_);
        is_canceled_ = is_canceled_ || is_cancel_wanted();
        if (!is_canceled_) {
            worker_.devices.is_in_stream_order = true;
            std::ranges::for_each(ops_, &EnqueuedOp::start);
            worker_.devices.is_in_stream_order = false;
        }
        has_started_ = !is_canceled_;
    }

    bool poll() override
    {
        worker_.progress();
        const Worker::Lock held(worker_);
        const Status status = has_started_ ? poll_ops() : UCS_ERR_CANCELED;
        if (status != UCS_INPROGRESS && (status != UCS_OK || !is_captured_)) {
            report(status);
        }
        return status != UCS_INPROGRESS;
    }

    void give_up(Status cause) override
    {
        is_canceled_ = true;
        gpu_failure_ = cause;
    }

    /// Only a worker's destruction ends a group that is running, after it has ended all but the
    /// receives that nothing has matched.
    void end(Status status) override
    {
        const Worker::Lock held(worker_);
        for (EnqueuedOp& op : ops_) {
            if (op.is_running()) {
                op.poll(true);
            }
        }
        report(status);
    }

private:
    bool is_cancel_wanted() const
    {
        return request_ != nullptr && request_->as<Request::Enqueued>().is_canceled;
    }

    Status poll_ops()
    {
        is_canceled_ = is_canceled_ || is_cancel_wanted();
        Status first_failure = gpu_failure_;
        bool is_running = false;
        for (EnqueuedOp& op : ops_) {
            op.poll(is_canceled_);
            is_running = is_running || op.is_running();
            first_failure = first_failure == UCS_OK ? op.status() : first_failure;
        }
        return is_running ? UCS_INPROGRESS : first_failure;
    }

    void report(Status status)
    {
        if (Request* request = std::exchange(request_, nullptr)) {
            request->state = {};
            request->finish(status);
            worker_.wake_sleeper();
        }
    }

    Worker& worker_;
    std::deque<EnqueuedOp> ops_;
    Request* request_ = nullptr; ///< Until it has been told.
    Status gpu_failure_ = UCS_OK;
    bool is_captured_ = false;
    bool is_canceled_ = false;
    bool has_started_ = false;
};

class ApplicationsTask final : public StreamTask {
public:
    ApplicationsTask(const weft_task_t& task, int* is_captured)
        : task_(task), is_captured_(is_captured)
    {}

    void on_enqueued(bool is_captured) override
    {
        if (is_captured_ != nullptr) {
            *is_captured_ = is_captured ? 1 : 0;
        }
    }
    void start() override { task_.start(task_.argument); }
    bool poll() override { return task_.poll(task_.argument) != 0; }
    void end(Status status) override { task_.end(task_.argument, status); }

private:
    const weft_task_t task_;
    int* const is_captured_;
};

} // namespace
} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t weft_worker_prepare_stream(ucp_worker_h worker, void* stream)
{
    return locked(worker, [&](Worker& self) {
        self.context().birthplace.require_own();
        self.devices.prepare_stream(stream);
    });
}

ucs_status_t weft_enqueue_task(ucp_worker_h worker, const weft_task_t* task, void* stream,
                               int* is_captured)
{
    return guarded([&] {
        Worker::from(worker).context().birthplace.require_own();
        require(task != nullptr && task->start != nullptr && task->poll != nullptr &&
                    task->end != nullptr,
                "a task needs all three of its functions");
        Worker::from(worker).devices.enqueue(
            stream, std::make_unique<ApplicationsTask>(*task, is_captured));
    });
}

/// The stream's queue may be full until an earlier operation has ended, which takes the worker's
/// lock. So that is not held meanwhile, and the request is `posting` for longer than others are.
ucs_status_ptr_t weft_enqueue(ucp_worker_h worker, const weft_enqueued_op_t* ops, size_t count,
                              void* stream, const ucp_request_param_t* param)
{
    return guarded([&]() -> ucs_status_ptr_t {
        Worker& self = Worker::from(worker);
        self.context().birthplace.require_own();
        require(self.is_shared(), "weft_enqueue needs a worker with UCS_THREAD_MODE_MULTI, since a "
                                  "thread of Weft's progresses it");
        require(ops != nullptr || count == 0, "the list of operations is null");
        require(!has(*param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL),
                "what is enqueued on a stream cannot complete within its call");
        std::unique_ptr<EnqueuedGroup> group;
        Request& request = *self.locked([&] {
            group = std::make_unique<EnqueuedGroup>(self, std::span(ops, count));
            self.devices.prepare_stream(stream);
            return &make_request(self, *param);
        });
        group->report_to(request);
        const Status refusal = guarded([&] { self.devices.enqueue(stream, std::move(group)); });
        const Worker::Lock held(self);
        if (refusal != UCS_OK) {
            request.set(Request::refused);
            request.finish(refusal);
        }
        return conclude(request, *param);
    });
}
