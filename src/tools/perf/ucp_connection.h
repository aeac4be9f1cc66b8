// A UCP worker connected to the peer's, with the buffers of one lane.
#pragma once

#include "tools/perf/driver.h"
#include "tools/perf/failure.h"

#include <ucp/api/ucp.h>

#include <bit>

namespace weft::perf {

/// Memory from ucp_mem_map() behind a Buffer, and the arguments that pass its messages to UCP.
class MappedBuffer {
public:
    /// Maps nothing unless `needed`.
    MappedBuffer(ucp_context_h context, Buffer& buffer, const Params& params, bool needed);
    ~MappedBuffer() { buffer_.detach(); }

    void* data(Seq seq)
    {
        if (iovs_.empty())
            return buffer_.address(seq);
        return &iovs_[buffer_.geometry().slot(seq) * count_];
    }

    std::size_t count() const { return count_; }
    /// Empty if nothing is mapped.
    std::string packed_key() const;

    ucp_request_param_t param{};

private:
    struct Unmap {
        ucp_context_h context;
        void operator()(ucp_mem_h handle) const { ucp_mem_unmap(context, handle); }
    };

    void allocate(bool nonblock);
    void describe_pieces();

    Buffer& buffer_;
    std::unique_ptr<ucp_mem, Unmap> handle_;
    std::vector<ucp_dt_iov_t> iovs_;
    std::size_t count_;
};

/// The requests of the latest operations. A null one has completed.
class Requests {
public:
    explicit Requests(std::size_t window) : ring_(std::bit_ceil(window)), mask_(ring_.size() - 1) {}

    void*& operator[](Seq seq) { return ring_[seq & mask_]; }
    std::span<void*> all() { return ring_; }

private:
    std::vector<void*> ring_;
    std::size_t mask_;
};

/// Everything that the drivers of UCP tests share. Requests are polled and have no callback.
class UcpConnection : public Driver {
public:
    UcpConnection(ucp_context_h context, Lane& lane);

    void drain() final;
    void flush() final;
    bool progress() final { return ucp_worker_progress(worker()) != 0; }
    void close() final;
    std::string paths() const final;

protected:
    ucp_worker_h worker() const { return worker_.get(); }
    ucp_ep_h ep() const { return ep_; }
    ucp_rkey_h rkey() const { return rkey_.get(); }
    std::uint64_t remote(Seq seq) const { return remote_ + lane_.target.geometry().offset(seq); }

    /// Waits for something that UCP makes happen, asleep if -E says so.
    template <class Done>
    void wait_until(const Done& done)
    {
        if (!lane_.params.sleep)
            return spin(done, [this] { return progress(); });
        while (!done())
            if (!progress() && !done())
                require_ok(ucp_worker_wait(worker()), "wait for an event");
    }

    /// Takes what a UCP call returned, waits for it and leaves null in its place.
    void complete(void*& request, const char* action)
    {
        if (request)
            require_ok(outcome(std::exchange(request, nullptr)), action);
    }

    /// Waits for room in the window, then records the request that `post` returns.
    template <class Post>
    void start_send(Seq seq, const Post& post)
    {
        complete(sends_[seq - lane_.window], send_action);
        void* request = post();
        if (UCS_PTR_IS_ERR(request)) [[unlikely]]
            fail_action(UCS_PTR_STATUS(request), send_action);
        sends_[seq] = request;
    }

    MappedBuffer source_;
    MappedBuffer target_;

private:
    static constexpr const char* send_action = "send or access remote memory";

    void nap() final;

    ucs_status_t outcome(void* request);
    void create_worker(ucp_context_h context);
    void create_endpoint();
    void import_target();
    static void on_error(void* self, ucp_ep_h ep, ucs_status_t status);

    std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
    ucp_ep_h ep_ = nullptr; ///< Closed by close(), since that takes both ends.
    std::unique_ptr<ucp_rkey, decltype(&ucp_rkey_destroy)> rkey_{nullptr, ucp_rkey_destroy};
    std::uint64_t remote_ = 0;
    Requests sends_;
    bool closing_ = false;
};

} // namespace weft::perf
