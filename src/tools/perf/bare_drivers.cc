// The tests of a bare transport, with no UCP above it.
#include "tools/perf/driver.h"
#include "tools/perf/failure.h"
#include "ucp/base/settings.h"
#include "ucs/base/text.h"
#include "uct/bare.h"
#include "uct/gpu/extent.h"

namespace weft::perf {
namespace {

void require_accepted(Status status, const char* action)
{
    if (status != UCS_INPROGRESS)
        require_ok(status, action);
}

/// A bare transport, and the GPUs that its adapters may reach.
struct Stack {
    explicit Stack(const Params& params) : bare(params.transport, params.device) {}

    uct::Bare bare;
    const Config config = ucp::read_config(nullptr, nullptr); ///< Its UCX_TLS is the user's.
    uct::gpu::BackEnds gpus{{config, bare.service(), bare.memory()}};
};

/// The memory of one buffer, registered with the transport.
class Store {
public:
    Store(Stack& stack, Buffer& buffer) : buffer_(buffer)
    {
        constexpr std::uint32_t rights = uct::may_read | uct::may_write;
        const std::size_t length = buffer.geometry().total();
        const ucs_memory_type_t type = buffer.geometry().kind.memory;
        uct::MemoryDomain& memory = stack.bare.memory();
        if (type == UCS_MEMORY_TYPE_HOST) {
            region_ = memory.allocate(length, rights);
            stack.bare.publish(*region_);
        } else {
            on_device_ = stack.gpus.allocate(type, length);
            std::byte* base = pointer_to(on_device_->location().allocation.base);
            region_ = memory.expose(base, length, rights, type);
            lease = stack.bare.publish(
                *region_, uct::gpu::extent_of(stack.gpus, on_device_->location(), {base, length}));
            if (!lease)
                fail(
                    "this transport moves host memory only; other types need -x rc, or a UCP test");
        }
        buffer.attach(pointer_to(key().address));
    }

    ~Store() { buffer_.detach(); }

    const uct::Key& key() const { return region_->key(); }

private:
    Buffer& buffer_;
    std::unique_ptr<uct::gpu::OwnedAllocation> on_device_;
    std::unique_ptr<uct::Region> region_;

public:
    uct::MemRegRef lease; ///< Only for device memory, which a mover cannot find by its address.
};

/// Does each kind of operation with the messages of a link. Where a transport has no one-sided
/// access, that is how UCP does a put or a get too.
///
/// A link keeps order, so payloads need no header: the receiver just counts their bytes.
class LinkDriver : public Driver, uct::Sink {
public:
    LinkDriver(Stack& stack, Lane& lane) : Driver(lane), transport_(stack.bare.transport())
    {
        if (lane.sends())
            source_.emplace(stack, lane.source);
        if (lane.receives())
            target_.emplace(stack, lane.target);
        connect(stack.bare);
    }

    void send(Seq seq) override
    {
        if (operation_ == Operation::get) {
            progress_until(
                [&] { return seq - arrived_ < lane_.window && signal(*out_, ask_data); });
            ++asked_;
            return;
        }
        progress_until([&] { return send_payload(*out_, lane_.source, seq); });
        // The link may still be reading slots that are about to be filled again.
        if (in_bulk_ && lane_.validate && (seq + 1) % lane_.window == 0)
            drain();
    }

    void await(Seq seq) override
    {
        progress_until([&] { return arrived_ > seq; });
    }

    void drain() override
    {
        progress_until([&] { return arrived_ >= asked_; });
        Awaited<uct::Completion> left;
        left.status = out_->flush(left);
        complete(left, "send");
    }

    void flush() override
    {
        drain();
        progress_until([&] { return signal(*out_, ask_receipt); });
        progress_until([&] { return std::exchange(has_receipt_, false); });
    }

    bool progress() final
    {
        const bool busy = transport_.progress() != 0;
        while (data_owed_ != 0 && send_payload(*back_, lane_.target, served_)) {
            --data_owed_;
            ++served_;
        }
        if (owes_receipt_)
            owes_receipt_ = !signal(*back_, receipt);
        return busy;
    }

    void close() final
    {
        closing_ = true;
        meet();
        for (const auto& link : links_)
            link->close();
    }

    std::string paths() const override { return path(in_bulk_ ? "bulk messages" : "messages"); }

    /// Fails if messages cannot do what the options ask.
    void check_messages_suffice() const
    {
        if (lane_.params.send.memory != UCS_MEMORY_TYPE_HOST ||
            lane_.params.recv.memory != UCS_MEMORY_TYPE_HOST)
            fail(paths() + " carry host memory only");
        if (lane_.params.passive_target && lane_.params.test->one_sided())
            fail(paths() + " need the target to progress; leave out -o");
        if (in_bulk_ && layout_ != Layout::contig && layout_ != Layout::zcopy)
            fail(format("-D %s sends at most %zu bytes; use -D zcopy", layout_name(layout_),
                        uct::max_message));
    }

protected:
    /// A completion that can be polled.
    template <class Base>
    struct Awaited : Base {
        Awaited() : Base{}
        {
            this->done = [](uct::Completion& self, Status result) {
                static_cast<Awaited&>(self).status = result;
            };
        }

        Status status = UCS_OK;
    };

    template <class Base>
    void complete(const Awaited<Base>& operation, const char* action)
    {
        progress_until([&] { return operation.status != UCS_INPROGRESS; });
        require_ok(operation.status, action);
    }

    std::string path(const std::string& means) const
    {
        return means + " over " + out_->describe().transport;
    }

    const Operation operation_ = lane_.params.test->operation;
    const Layout layout_ = lane_.params.send.layout;
    const uct::Hint hint_ = lane_.window > 1 ? uct::Hint::more : uct::Hint::now;
    std::optional<Store> source_;
    std::optional<Store> target_;
    uct::Link* out_ = nullptr;  ///< For what this end starts.
    uct::Link* back_ = nullptr; ///< For its answers. The two differ only in a loopback.

private:
    enum Id : uct::MessageId { data, ask_data, ask_receipt, receipt };

    void connect(uct::Bare& bare)
    {
        const std::string address = exchange(text_of(bare.address()));
        if (lane_.role.client)
            links_.push_back(bare.connect(bytes_at(address.data(), address.size())));
        if (lane_.role.server)
            links_.push_back(bare.accept());
        for (const auto& link : links_)
            link->start(*this);
        out_ = links_.front().get();
        back_ = links_.back().get();
        max_bulk_ = out_->describe().max_bulk;
    }

    // Each of these three returns false if the link has no room, and is then called again.

    static bool send_copy(uct::Link& link, Id id, Bytes bytes, uct::Hint hint)
    {
        std::byte* room = link.reserve(bytes.size());
        if (!room)
            return false;
        copy_bytes(room, bytes);
        require_accepted(link.commit(id, bytes.size(), hint), "send");
        return true;
    }

    bool signal(uct::Link& link, Id id) const
    {
        return send_copy(link, id, {}, id == ask_data ? hint_ : uct::Hint::now);
    }

    bool send_payload(uct::Link& link, const Buffer& from, Seq seq)
    {
        const Bytes payload(from.address(seq), lane_.size);
        if (!in_bulk_)
            return send_copy(link, data, payload, hint_);
        while (sent_bytes_ < payload.size()) {
            const Bytes piece =
                payload.subspan(sent_bytes_, std::min(max_bulk_, payload.size() - sent_bytes_));
            const Status status = link.send_bulk(data, {}, piece, hint_);
            if (status == UCS_ERR_NO_RESOURCE)
                return false;
            require_accepted(status, "send");
            sent_bytes_ += piece.size();
        }
        sent_bytes_ = 0;
        return true;
    }

    void on_message(uct::MessageId id, Bytes bytes) noexcept final
    {
        if (id == data)
            on_data(bytes);
        else if (id == ask_data)
            ++data_owed_;
        else
            (id == ask_receipt ? owes_receipt_ : has_receipt_) = true;
    }

    void on_data(Bytes bytes)
    {
        if (operation_ != Operation::am || in_bulk_) {
            landing_.write(arrived_, bytes.first(limit(bytes.size())), landed_bytes_);
            return count_landed(bytes.size());
        }
        if (lane_.validate) // A handler sees a message where the transport holds it.
            lane_.check(arrived_, bytes);
        ++arrived_;
    }

    MutableBytes on_bulk(const uct::Bulk& bulk) noexcept final
    {
        return {landing_.address(arrived_) + landed_bytes_, limit(bulk.length - bulk.offset)};
    }

    void on_landed(const uct::Bulk& /*bulk*/, std::size_t length) noexcept final
    {
        count_landed(length);
    }

    std::size_t limit(std::size_t length) const
    {
        if (length > lane_.size - landed_bytes_)
            fail("the transport delivered a message that is longer than the one sent");
        return length;
    }

    void count_landed(std::size_t length)
    {
        if ((landed_bytes_ += length) != lane_.size)
            return;
        if (operation_ == Operation::am)
            lane_.check(arrived_);
        landed_bytes_ = 0;
        ++arrived_;
    }

    void on_writable() noexcept final {}

    void on_error(Status status) noexcept final
    {
        if (!closing_)
            fail_connection(status);
    }

    uct::Transport& transport_;
    std::vector<std::unique_ptr<uct::Link>> links_;
    const Buffer& landing_ = operation_ == Operation::get ? lane_.source : lane_.target;
    const bool in_bulk_ = lane_.size > uct::max_message ||
                          (layout_ == Layout::zcopy && lane_.size != 0);
    std::size_t max_bulk_ = 0;
    std::size_t sent_bytes_ = 0;   ///< Of the payload that is leaving.
    std::size_t landed_bytes_ = 0; ///< Of the one that is arriving.
    Seq arrived_ = 0;
    Seq asked_ = 0;
    Seq served_ = 0;
    std::size_t data_owed_ = 0;
    bool owes_receipt_ = false;
    bool has_receipt_ = false;
    bool closing_ = false;
};

/// Puts and gets by the best means that the transport has, or by the mover with -D zcopy.
class AccessDriver final : public LinkDriver {
public:
    AccessDriver(Stack& stack, Lane& lane) : LinkDriver(stack, lane), mover_(out_->mover())
    {
        const std::string key = exchange(target_ ? text_of(bytes_of(target_->key())) : "");
        if (!lane.role.client)
            return;
        if (Bytes bytes = bytes_at(key.data(), key.size()); !take(bytes, key_))
            fail("the server sent no key for its memory");
        if (mover_)
            choose_means();
        if (means_ == Means::messages)
            check_messages_suffice();
    }

    void send(Seq seq) override
    {
        if (means_ == Means::mapping)
            copy(seq);
        else if (means_ == Means::mover)
            move(seq);
        else
            LinkDriver::send(seq);
    }

    void drain() override
    {
        for (const Move& move : moves_)
            complete(move.transfer, "access remote memory");
        LinkDriver::drain();
    }

    void flush() override { means_ == Means::messages ? LinkDriver::flush() : drain(); }

    std::string paths() const override
    {
        if (means_ == Means::messages)
            return LinkDriver::paths();
        return path(means_ == Means::mapping ? "mapped memory" : mover_->describe().name);
    }

private:
    enum class Means { messages, mapping, mover };

    struct Move {
        Awaited<uct::Transfer> transfer;
        uct::Segment segment{};
    };

    void choose_means()
    {
        window_ = mover_->import_key(key_);
        const uct::MoverInfo info = mover_->describe();
        if (window_.base && layout_ != Layout::zcopy)
            means_ = Means::mapping;
        else if (window_.is_reachable() && (is_put_ ? info.can_put : info.can_get))
            means_ = Means::mover;
        else if (layout_ == Layout::zcopy)
            fail(format("%s cannot reach the server's memory: %s; leave out -D zcopy", info.name,
                        info.limit ? info.limit.text().c_str() : "its key cannot be imported"));
    }

    void copy(Seq seq) const
    {
        std::byte* local = lane_.source.address(seq);
        std::byte* remote = window_.base + lane_.target.geometry().offset(seq);
        copy_bytes(is_put_ ? remote : local, {is_put_ ? local : remote, lane_.size});
    }

    void move(Seq seq)
    {
        auto& [transfer, segment] = moves_[seq % moves_.size()];
        complete(transfer, "access remote memory");
        segment = {address_of(lane_.source.address(seq)),
                   key_.address + lane_.target.geometry().offset(seq), lane_.size};
        transfer.segments = {&segment, 1};
        transfer.region = key_.name;
        transfer.keys = &key_.adapters;
        transfer.mem_reg = source_->lease;
        transfer.status = is_put_ ? mover_->put(transfer, hint_) : mover_->get(transfer, hint_);
    }

    const bool is_put_ = operation_ == Operation::put;
    uct::Mover* mover_;
    Means means_ = Means::messages;
    uct::Key key_{};
    uct::RemoteMapping window_;
    std::vector<Move> moves_{lane_.window};
};

class BareLibrary : public Library {
public:
    explicit BareLibrary(const Params& params) : stack_(params) {}

    std::unique_ptr<Driver> connect(Lane& lane) override
    {
        if (lane.params.test->one_sided())
            return std::make_unique<AccessDriver>(stack_, lane);
        auto driver = std::make_unique<LinkDriver>(stack_, lane);
        driver->check_messages_suffice();
        return driver;
    }

private:
    Stack stack_;
};

} // namespace

std::unique_ptr<Library> open_transport(const Params& params)
{

    return std::make_unique<BareLibrary>(params);
}

} // namespace weft::perf
