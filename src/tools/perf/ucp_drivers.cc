// The UCP calls behind each test.
#include "tools/perf/ucp_connection.h"

namespace weft::perf {
namespace {

/// A driver whose messages land in the target buffer through receive requests.
class Receiver : public UcpConnection {
public:
    using UcpConnection::UcpConnection;

    void await(Seq seq) override
    {
        complete(receives_[seq], "receive");
        lane_.check(seq);
    }

protected:
    Requests receives_{lane_.window};
};

class TagDriver final : public Receiver {
public:
    using Receiver::Receiver;

    void send(Seq seq) override
    {
        start_send(seq, [&] {
            return send_(ep(), source_.data(seq), source_.count(), tag, &source_.param);
        });
    }

    void expect(Seq seq) override
    {
        if (!lane_.params.unexpected)
            receives_[seq] = ucp_tag_recv_nbx(worker(), target_.data(seq), target_.count(), tag,
                                              mask_, &target_.param);
    }

    void await(Seq seq) override
    {
        if (lane_.params.unexpected)
            receives_[seq] = ucp_tag_msg_recv_nbx(worker(), target_.data(seq), target_.count(),
                                                  probe(), &target_.param);
        Receiver::await(seq);
    }

private:
    static constexpr ucp_tag_t tag = 0x77656674;

    ucp_tag_message_h probe()
    {
        ucp_tag_message_h message = nullptr;
        ucp_tag_recv_info_t info;
        wait_until([&] {
            return message || (message = ucp_tag_probe_nb(worker(), tag, mask_, 1, &info));
        });
        return message;
    }

    ucp_tag_t mask_ = lane_.params.wildcard ? 0 : ~ucp_tag_t{0};
    decltype(&ucp_tag_send_nbx) send_ =
        lane_.params.test->operation == Operation::tag ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx;
};

class StreamDriver final : public Receiver {
public:
    StreamDriver(ucp_context_h context, Lane& lane) : Receiver(context, lane)
    {
        target_.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        target_.param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    }

    void send(Seq seq) override
    {
        start_send(seq, [&] {
            return ucp_stream_send_nbx(ep(), source_.data(seq), source_.count(), &source_.param);
        });
    }

    void expect(Seq seq) override
    {
        if (!lane_.params.stream_recv_data)
            receives_[seq] = ucp_stream_recv_nbx(ep(), target_.data(seq), target_.count(),
                                                 &received_length_, &target_.param);
    }

    void await(Seq seq) override
    {
        for (std::size_t got = 0; lane_.params.stream_recv_data && got < lane_.size;)
            got += take(seq, got);
        Receiver::await(seq);
    }

private:
    /// Consumes what UCP's next piece of the stream has of message `seq`, and says how much.
    std::size_t take(Seq seq, std::size_t position)
    {
        wait_until([this] { return piece_ || fetch_piece(); });
        const std::size_t count = std::min(unread_.size(), lane_.size - position);
        if (lane_.validate)
            lane_.target.write(seq, unread_.first(count), position);
        unread_ = unread_.subspan(count);
        if (unread_.empty())
            ucp_stream_data_release(ep(), std::exchange(piece_, nullptr));
        return count;
    }

    bool fetch_piece()
    {
        piece_ = ucp_stream_recv_data_nb(ep(), &received_length_);
        if (UCS_PTR_IS_ERR(piece_))
            fail_action(UCS_PTR_STATUS(piece_), "receive");
        unread_ = bytes_at(piece_, piece_ ? received_length_ : 0);
        return piece_ != nullptr;
    }

    std::size_t received_length_ = 0;
    void* piece_ = nullptr;
    Bytes unread_;
};

/// Eager messages are dealt with in the handler. Those that come by rendezvous wait there until
/// await() has a free slot to fetch them into.
class AmDriver final : public Receiver {
public:
    AmDriver(ucp_context_h context, Lane& lane) : Receiver(context, lane)
    {
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                             UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
        handler.id = id;
        handler.flags = UCP_AM_FLAG_WHOLE_MSG;
        handler.cb = on_message;
        handler.arg = this;
        require_ok(ucp_worker_set_am_recv_handler(worker(), &handler), "set the message handler");
        check_header_size();
    }

    void send(Seq seq) override
    {
        std::byte* header = headers_.data() + lane_.source.geometry().slot(seq) * header_size_;
        if (lane_.validate)
            std::copy_n(header_pattern_.bytes(seq, header_size_).data(), header_size_, header);
        start_send(seq, [&] {
            return ucp_am_send_nbx(ep(), id, header, header_size_, source_.data(seq),
                                   source_.count(), &source_.param);
        });
    }

    void await(Seq seq) override
    {
        wait_until([&] { return arrived_ > seq; });
        for (; !offers_.empty() && offers_.front().seq < seq + lane_.window; offers_.pop_front())
            fetch(offers_.front());
        if (!fetching_.empty() && fetching_.front() == seq) {
            fetching_.pop_front();
            Receiver::await(seq);
        }
    }

private:
    static constexpr unsigned id = 1;

    struct Offer {
        Seq seq;
        void* descriptor;
    };

    void check_header_size() const
    {
        ucp_worker_attr_t limits{};
        limits.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
        require_ok(ucp_worker_query(worker(), &limits), "query the worker");
        if (header_size_ > limits.max_am_header)
            fail("an active message header holds at most " + std::to_string(limits.max_am_header) +
                 " bytes; lower -H");
    }

    static ucs_status_t on_message(void* self, const void* header, std::size_t header_size,
                                   void* data, std::size_t size, const ucp_am_recv_param_t* param)
    {
        auto& driver = *static_cast<AmDriver*>(self);
        const Seq seq = driver.arrived_++;
        if (driver.lane_.validate)
            require_equal("the header of message", seq, bytes_at(header, header_size),
                          driver.header_pattern_.bytes(seq, driver.header_size_));
        if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
            driver.consume(seq, bytes_at(data, size));
            return UCS_OK;
        }
        driver.offers_.push_back({seq, data});
        return UCS_INPROGRESS;
    }

    void consume(Seq seq, Bytes data)
    {
        if (lane_.validate)
            lane_.check(seq, data);
        if (lane_.params.am_copy)
            lane_.target.write(seq, data);
    }

    void fetch(const Offer& offer)
    {
        receives_[offer.seq] = ucp_am_recv_data_nbx(
            worker(), offer.descriptor, target_.data(offer.seq), target_.count(), &target_.param);
        fetching_.push_back(offer.seq);
    }

    std::size_t header_size_ = lane_.params.am_header;
    std::vector<std::byte> headers_{lane_.params.slots() * header_size_};
    Pattern header_pattern_{2 * max_threads + lane_.index};
    Seq arrived_ = 0;
    std::deque<Offer> offers_;
    std::deque<Seq> fetching_;
};

template <auto access>
class RmaDriver final : public UcpConnection {
public:
    using UcpConnection::UcpConnection;

    void send(Seq seq) override
    {
        start_send(seq, [&] {
            return access(ep(), source_.data(seq), source_.count(), remote(seq), rkey(),
                          &source_.param);
        });
    }
};

class AtomicDriver final : public UcpConnection {
public:
    AtomicDriver(ucp_context_h context, Lane& lane) : UcpConnection(context, lane)
    {
        const Test& test = *lane.params.test;
        param_.op_attr_mask =
            UCP_OP_ATTR_FIELD_DATATYPE | (test.fetches() ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
        param_.datatype = ucp_dt_make_contig(lane.size);
        if (test.operation == Operation::swap)
            opcode_ = UCP_ATOMIC_OP_SWAP;
        if (test.operation == Operation::cswap)
            opcode_ = UCP_ATOMIC_OP_CSWAP;
    }

    void send(Seq seq) override
    {
        AtomicWords& words = lane_.words(seq);
        param_.reply_buffer = &words.result;
        start_send(seq, [&] {
            return ucp_atomic_op_nbx(ep(), opcode_, &words.operand, 1, remote(seq), rkey(),
                                     &param_);
        });
    }

private:
    ucp_atomic_op_t opcode_ = UCP_ATOMIC_OP_ADD;
    ucp_request_param_t param_{};
};

/// What a kind of operation needs of the context, and who performs it.
struct Recipe {
    std::uint64_t feature;
    std::unique_ptr<Driver> (*connect)(ucp_context_h, Lane&);
};

template <class Kind>
Recipe recipe(std::uint64_t feature)
{
    return {feature, [](ucp_context_h context, Lane& lane) -> std::unique_ptr<Driver> {
                return std::make_unique<Kind>(context, lane);
            }};
}

Recipe recipe_for(const Params& params)
{
    switch (params.test->operation) {
    case Operation::tag:
    case Operation::tag_sync:
        return recipe<TagDriver>(UCP_FEATURE_TAG);
    case Operation::stream:
        return recipe<StreamDriver>(UCP_FEATURE_STREAM);
    case Operation::am:
        return recipe<AmDriver>(UCP_FEATURE_AM);
    case Operation::put:
        return recipe<RmaDriver<ucp_put_nbx>>(UCP_FEATURE_RMA);
    case Operation::get:
        return recipe<RmaDriver<ucp_get_nbx>>(UCP_FEATURE_RMA);
    default:
        return recipe<AtomicDriver>(params.size() == 4 ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64);
    }
}

class UcpLibrary : public Library {
public:
    explicit UcpLibrary(const Params& params) : recipe_(recipe_for(params))
    {
        ucp_params_t request{};
        request.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
        request.features =
            recipe_.feature | (params.wakeup || params.sleep ? UCP_FEATURE_WAKEUP : 0);
        request.mt_workers_shared = params.threads > 1;
        ucp_context_h context = nullptr;
        require_ok(ucp_init(&request, nullptr, &context), "initialise UCP");
        context_.reset(context);
    }

    std::unique_ptr<Driver> connect(Lane& lane) override
    {
        return recipe_.connect(context_.get(), lane);
    }

private:
    Recipe recipe_;
    std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
};

} // namespace

std::unique_ptr<Library> open_ucp(const Params& params)
{
    return std::make_unique<UcpLibrary>(params);
}

} // namespace weft::perf
