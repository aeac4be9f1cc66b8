#include "uct/ib/rc/control.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/cm/handshake.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

namespace weft::uct::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto polling_period = 200us;

/// A candidate that fails takes the adapter's whole time-out, so not many are tried: fewer still
/// once there is a rail to use.
constexpr std::size_t max_failures = 8;
constexpr std::size_t max_failures_for_spare_rails = 2;
constexpr std::size_t max_failures_of_adapter = 3;

/// A queue pair for one empty write.
struct ProbeQueue {
    ProbeQueue(const Adapter& adapter, const Path& path)
        : completions(adapter.create_cq(2, nullptr)), queue(adapter, path, {completions.get(), 1})
    {}

    Owned<ibv_cq> completions;
    QueuePair queue;
};

class ProbeEnd : public PathProbe {
protected:
    ProbeEnd(IbContext& context, const Socket& socket, Done done)
        : context_(context), socket_(socket), done_(std::move(done)),
          watch_(context.service, socket.get(), EPOLLIN, [this] { run([this] { on_readable(); }); })
    {
        set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    }

    virtual void on_readable() = 0;

    /// Runs a step, and reports the result if there is one, which may destroy this object.
    void run(const std::function<void()>& step)
    {
        Result result;
        try {
            step();
            if (!is_over_) {
                return;
            }
            result.paths = std::make_shared<const Paths>(chosen_);
        } catch (const Error& error) {
            result.error = error;
        } catch (const std::bad_alloc&) {
            result.error.emplace(UCS_ERR_NO_MEMORY, "out of memory");
        }
        std::exchange(done_, {})(std::move(result));
    }

    void send(const Control& record) { send_record(socket_, bytes_of(record)); }

    ProbeQueue& open_probe(const Path& path)
    {
        const Adapter& adapter = *context_.adapters[path.local.adapter];
        return context_.registry.with_room(
            [&]() -> ProbeQueue& { return probe_.emplace(adapter, path); });
    }

    [[noreturn]] static void reject_record()
    {
        throw Error(UCS_ERR_IO_ERROR, "the other side broke the rules of the RDMA handshake");
    }

    IbContext& context_;
    const Socket& socket_;
    RecordReader reader_;
    Paths chosen_;
    std::optional<ProbeQueue> probe_;
    bool is_over_ = false;

private:
    Done done_;
    Service::Watch watch_;
};

class Answerer final : public ProbeEnd {
public:
    Answerer(IbContext& context, const Socket& socket, Done done)
        : ProbeEnd(context, socket, std::move(done))
    {
        send_record(socket, bytes_of(context.ports));
    }

private:
    void on_readable() override
    {
        const std::optional<Control> record = reader_.take<Control>(socket_);
        if (!record) {
            return;
        }
        if (record->kind == Control::propose) {
            answer(path_of(*record), record->queue);
        } else if (record->kind == Control::choose && chosen_.size() < max_rails) {
            chosen_.push_back(path_of(*record));
        } else if (record->kind == Control::done && !chosen_.empty()) {
            is_over_ = true;
        } else {
            reject_record();
        }
    }

    Path path_of(const Control& record) const
    {
        const Path path{record.path.remote, record.path.local};
        const PortTable& own = context_.ports;
        if (!path.local.is_sane() || !path.remote.is_sane() ||
            std::ranges::find(own, path.local) == own.end()) {
            reject_record();
        }
        return path;
    }

    void answer(const Path& path, QpAddress peer)
    {
        Control reply{Control::refuse};
        try {
            open_probe(path).queue.connect(peer);
            reply = {Control::accept, 0, probe_->queue.address()};
        } catch (const Error& error) {
            log::diag("%s", error.what());
        }
        send(reply);
    }
};

class Caller final : public ProbeEnd {
public:
    Caller(IbContext& context, const Socket& socket, Done done)
        : ProbeEnd(context, socket, std::move(done)),
          timer_(context.service, [this] { run([this] { poll_write(); }); })
    {}

private:
    void on_readable() override
    {
        if (!peer_) {
            peer_ = reader_.take<PortTable>(socket_);
            return peer_ ? begin() : void();
        }
        if (const std::optional<Control> record = reader_.take<Control>(socket_)) {
            on_answer(*record);
        }
    }

    void begin()
    {
        if (const auto known = context_.paths.find(*peer_)) {
            chosen_ = *known;
            failures_.emplace_back("none did a moment ago");
            return finish();
        }
        candidates_ = candidates_between(context_.ports, *peer_);
        try_next();
    }

    /// Rails take equal shares, so one of half the speed would gain nothing.
    bool is_worth_trying(const Path& path) const
    {
        const auto shares_adapter = [&](const Path& rail) {
            return rail.local.adapter == path.local.adapter ||
                   rail.remote.adapter == path.remote.adapter;
        };
        const bool is_slow = !chosen_.empty() && 2 * path.speed() <= chosen_.front().speed() &&
                             chosen_.front().speed() != 0;
        return !is_slow && chosen_.size() < context_.options.rails &&
               failures_.size() < (chosen_.empty() ? max_failures : max_failures_for_spare_rails) &&
               failures_of_[path.local.adapter] < max_failures_of_adapter &&
               std::ranges::none_of(chosen_, shares_adapter);
    }

    void try_next()
    {
        for (probe_.reset(); !probe_ && next_ < candidates_.size();) {
            try {
                if (const Path& path = candidates_[next_++]; is_worth_trying(path)) {
                    open_probe(path);
                }
            } catch (const Error& error) {
                note_failure(error.what());
            }
        }
        if (probe_) {
            return send({Control::propose, 0, probe_->queue.address(), candidates_[next_ - 1]});
        }
        context_.paths.remember(*peer_, chosen_);
        finish();
    }

    void on_answer(const Control& record)
    {
        if (!probe_ || (record.kind != Control::accept && record.kind != Control::refuse)) {
            reject_record();
        }
        if (record.kind == Control::refuse) {
            return give_up_on_path("the other side cannot use it");
        }
        try {
            probe_->queue.connect(record.queue);
        } catch (const Error& error) {
            return give_up_on_path(error.what());
        }
        if (!probe_->queue.post_empty_write()) {
            return give_up_on_path("nothing can be posted");
        }
        poll_write();
    }

    void poll_write()
    {
        ibv_wc completion{};
        const int count = ibv_poll_cq(probe_->completions.get(), 1, &completion);
        if (count == 0) {
            return timer_.start(polling_period);
        }
        if (count < 0 || completion.status != IBV_WC_SUCCESS) {
            return give_up_on_path(count < 0 ? "the device has failed"
                                             : verbs().wc_status_str(completion.status));
        }
        chosen_.push_back(candidates_[next_ - 1]);
        failures_.clear();
        try_next();
    }

    void note_failure(const char* reason)
    {
        const auto& [local, remote] = candidates_[next_ - 1];
        ++failures_of_[local.adapter];
        failures_.push_back(format("%s to %s: %s",
                                   context_.adapters[local.adapter]->port_name(local.port),
                                   remote.text().c_str(), reason));
        log::diag("no RDMA path from %s", failures_.back().c_str());
    }

    void give_up_on_path(const char* reason)
    {
        note_failure(reason);
        timer_.stop();
        try_next();
    }

    void finish()
    {
        if (chosen_.empty()) {
            throw Error(UCS_ERR_UNREACHABLE,
                        "no pair of RDMA ports carries traffic (" +
                            (failures_.empty() ? "the two sides have no kind of address in common"
                                               : join(failures_, ", ")) +
                            ")",
                        "check the fabric, UCX_NET_DEVICES and UCX_IB_GID_INDEX");
        }
        for (const Path& path : chosen_) {
            send({Control::choose, 0, {}, path});
        }
        send({Control::done});
        is_over_ = true;
    }

    std::optional<PortTable> peer_;
    Paths candidates_;
    std::size_t next_ = 0;
    std::vector<std::string> failures_; ///< Since the last success.
    std::array<std::size_t, max_adapters> failures_of_{};
    Service::Timer timer_;
};

} // namespace

std::unique_ptr<PathProbe> start_path_probe(IbContext& context, const Socket& socket,
                                            bool is_caller, PathProbe::Done done)
{
    if (is_caller) {
        return std::make_unique<Caller>(context, socket, std::move(done));
    }
    return std::make_unique<Answerer>(context, socket, std::move(done));
}

} // namespace weft::uct::ib
