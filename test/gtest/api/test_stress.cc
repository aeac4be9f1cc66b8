// Several processes exchange random traffic, driven from callbacks, over endpoints that they keep
// creating and closing. --gtest_random_seed picks other traffic.
#include "support/am.h"
#include "support/payload.h"
#include "support/process.h"

#include <list>
#include <random>
#include <set>

namespace weft::test {
namespace {

constexpr unsigned ranks = 3;
constexpr unsigned rounds = 9;
constexpr unsigned steps_per_script = 40;
constexpr unsigned lanes = 4; ///< How many steps of a script are under way at once.
constexpr size_t max_size = 512 * kib;

using Then = std::function<void(ucs_status_t)>;

/// One operation, which both sides derive from the seed.
struct Step {
    enum Kind { tag, sync_tag, stream, am, rma, kinds };

    Kind kind;
    size_t size;
    uint64_t seed; ///< Also the tag.
    Layout from;
    Layout to;
};

std::deque<Step> script_for(unsigned round, unsigned sender, unsigned receiver)
{
    std::seed_seq seeds{static_cast<unsigned>(GTEST_FLAG_GET(random_seed)), round, sender,
                        receiver};
    std::mt19937_64 random(seeds);
    std::deque<Step> script;
    while (script.size() < steps_per_script) {
        const size_t limit = max_size >> (random() % 3 == 0 ? random() % 20 : random() % 8);
        script.push_back({static_cast<Step::Kind>(random() % Step::kinds), random() % (limit + 1),
                          random(), layouts.at(random() % layouts.size()),
                          layouts.at(random() % layouts.size())});
    }
    return script;
}

/// Counts operations, and calls the continuation of each from its callback.
class Operations {
public:
    using Call = std::function<ucs_status_ptr_t(ucp_request_param_t&)>;
    using DataCall = std::function<ucs_status_ptr_t(void*, size_t, ucp_request_param_t&)>;

    bool are_over() const { return unfinished_ == 0; }

    void* send(const Step& step, const DataCall& call, const Then& then)
    {
        const auto payload = std::make_shared<Payload>(step.from, step.size, step.seed);
        return start(payload->data(), call, [payload, then](ucs_status_t status) { then(status); });
    }

    void* receive(const Step& step, const DataCall& call, const Then& then)
    {
        const auto payload = std::make_shared<Payload>(step.to, step.size);
        return start(payload->data(), call, [payload, step, then](ucs_status_t status) {
            if (status == UCS_OK) {
                EXPECT_TRUE(holds(payload->packed(), step.seed)) << "in kind " << step.kind;
            }
            then(status);
        });
    }

    /// Returns the request, unless the operation has ended already.
    void* start(const Call& call, Then then)
    {
        ++unfinished_;
        auto* pending = new Pending{*this, std::move(then)};
        Params params;
        params.attr(UCP_OP_ATTR_FIELD_CALLBACK).user_data(pending).flags(0);
        params.raw.cb.send = on_done<>;
        ucs_status_ptr_t result = call(params.raw);
        if (UCS_PTR_IS_PTR(result))
            return result;
        on_done<>(nullptr, UCS_PTR_STATUS(result), pending);
        return nullptr;
    }

    template <typename... Result>
    static void on_done(void* request, ucs_status_t status, Result... /*result*/, void* user_data)
    {
        const std::unique_ptr<Pending> pending(static_cast<Pending*>(user_data));
        if (request != nullptr)
            ucp_request_free(request);
        pending->then(status);
        --pending->owner.unfinished_;
    }

private:
    struct Pending {
        Operations& owner;
        Then then;
    };

    void* start(const Data& data, const DataCall& call, Then then)
    {
        const auto with_data = [&](ucp_request_param_t& params) {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
            params.datatype = data.datatype.value_or(ucp_dt_make_contig(1));
            return call(data.buffer, data.count, params);
        };
        return start(with_data, std::move(then));
    }

    size_t unfinished_ = 0;
};

/// What a process tells the others.
struct Card {
    std::string address;
    std::vector<std::pair<std::string, uint64_t>> regions = {}; ///< Packed keys and addresses.
};

/// The traffic with one peer, on one endpoint.
class Talk {
public:
    Talk(const Node& node, Operations& operations, unsigned rank, const Card& peer)
        : node_(node), operations_(operations), rank_(rank),
          ep_(node.connect(peer.address, &failures_))
    {
        for (const auto& [key, address] : peer.regions)
            windows_.emplace_back(unpack_key(ep_, key.data()), address);
    }

    enum class End {
        stay_open,
        close,     ///< When this side is done, which the peer may not be.
        break_off, ///< By force, after `steps_to_live` steps, unless the peer does so first.
    };

    void begin(std::deque<Step> to_send, std::deque<Step> to_receive, End end)
    {
        to_send_ = std::move(to_send);
        to_receive_ = std::move(to_receive);
        end_ = end;
        steps_to_live_ = to_send_.front().seed % steps_per_script;
        busy_lanes_ = 2 * lanes;
        for (unsigned lane = 0; lane < lanes; ++lane) {
            send_next(lane);
            receive_next(lane);
        }
    }

private:
    Then and_then(const std::function<void()>& next)
    {
        return [this, next](ucs_status_t status) {
            if (end_ != End::break_off) {
                EXPECT_OK(status);
            } else if (ep_ != nullptr && (status != UCS_OK || steps_to_live_-- == 0)) {
                close(UCP_EP_CLOSE_FLAG_FORCE);
            }
            next();
        };
    }

    std::optional<Step> take_step(std::deque<Step>& script)
    {
        if (ep_ != nullptr && !script.empty()) {
            const Step step = script.front();
            script.pop_front();
            return step;
        }
        if (--busy_lanes_ == 0 && end_ == End::close)
            close(0);
        return {};
    }

    void close(uint32_t flags)
    {
        const auto call = [ep = std::exchange(ep_, nullptr), flags](ucp_request_param_t& params) {
            params.flags = flags;
            return ucp_ep_close_nbx(ep, &params);
        };
        operations_.start(call, [](ucs_status_t status) { EXPECT_OK(status); });
        while (!tag_receives_.empty())
            ucp_request_cancel(node_.worker(),
                               tag_receives_.extract(tag_receives_.begin()).mapped());
    }

    void send_next(unsigned lane)
    {
        const std::optional<Step> step = take_step(to_send_);
        if (!step)
            return;
        const Then next = and_then([this, lane] { send_next(lane); });
        if (step->kind == Step::rma)
            return put_and_get(*step, lane, next);
        const auto call = [&](void* data, size_t count, ucp_request_param_t& params) {
            if (step->kind == Step::stream)
                return ucp_stream_send_nbx(ep_, data, count, &params);
            if (step->kind != Step::am)
                return (step->kind == Step::tag ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(
                    ep_, data, count, step->seed, &params);
            params.flags = UCP_AM_SEND_FLAG_COPY_HEADER;
            return ucp_am_send_nbx(ep_, am_id, &*step, sizeof(Step), data, count, &params);
        };
        operations_.send(*step, call, next);
    }

    void put_and_get(const Step& step, unsigned lane, const Then& next)
    {
        const auto& [key, base] = windows_.at(step.seed % windows_.size());
        const Remote slot{base + (rank_ * lanes + lane) * max_size, key.get()};
        const auto put = [&](void* data, size_t count, ucp_request_param_t& params) {
            return ucp_put_nbx(ep_, data, count, slot.address, slot.key, &params);
        };
        const auto get = [this, slot](void* data, size_t count, ucp_request_param_t& params) {
            return ucp_get_nbx(ep_, data, count, slot.address, slot.key, &params);
        };
        operations_.send(step, put, [this, step, get, next](ucs_status_t status) {
            if (status != UCS_OK || ep_ == nullptr)
                return next(status);
            EXPECT_OK(ucp_worker_fence(node_.worker()));
            operations_.receive(step, get, next);
        });
    }

    void receive_next(unsigned lane)
    {
        std::erase_if(to_receive_, [](const Step& step) { return step.kind >= Step::am; });
        const std::optional<Step> step = take_step(to_receive_);
        if (!step)
            return;
        const auto call = [&](void* data, size_t count, ucp_request_param_t& params) {
            if (step->kind != Step::stream) {
                params.cb.recv = Operations::on_done<const ucp_tag_recv_info_t*>;
                return ucp_tag_recv_nbx(node_.worker(), data, count, step->seed, exact, &params);
            }
            size_t length = 0;
            params.flags = UCP_STREAM_RECV_FLAG_WAITALL;
            params.cb.recv_stream = Operations::on_done<size_t>;
            return ucp_stream_recv_nbx(ep_, data, count, &length, &params);
        };
        const Then next = and_then([this, lane] { receive_next(lane); });
        void* request = operations_.receive(*step, call, [this, lane, next](ucs_status_t status) {
            tag_receives_.erase(lane);
            next(status);
        });
        if (request != nullptr && step->kind != Step::stream)
            tag_receives_[lane] = request;
    }

    const Node& node_;
    Operations& operations_;
    unsigned rank_;
    Failures failures_;
    ucp_ep_h ep_;
    std::vector<std::pair<RemoteKey, uint64_t>> windows_;
    std::deque<Step> to_send_;
    std::deque<Step> to_receive_;
    std::map<unsigned, void*> tag_receives_; ///< By lane.
    End end_ = End::stay_open;
    size_t steps_to_live_ = 0;
    unsigned busy_lanes_ = 0;
};

/// One of the processes. The test's own only passes their words on.
class Rank {
public:
    Rank(const Transport& transport, const Options& options, unsigned rank, const Channel& channel)
        : node_(transport, options), rank_(rank), sleeps_(options.features == wakeup_features),
          channel_(channel)
    {
        for (std::string& address : gather(node_.address()))
            cards_.push_back({std::move(address)});
        for (const Region& region : regions_) {
            const auto keys = gather(region.mapping().packed_key());
            const auto places = gather(std::to_string(region.address()));
            for (unsigned other = 0; other < ranks; ++other)
                cards_[other].regions.emplace_back(keys[other], std::stoull(places[other]));
        }
    }

    /// Nothing keeps the processes in step, unless a forced close would ruin a peer's round.
    void run()
    {
        for (unsigned round = 0; round < rounds; ++round) {
            std::map<unsigned, Talk> talks;
            for (unsigned other = 0; other < ranks; ++other)
                if (other != rank_)
                    talks.try_emplace(other, node_, operations_, rank_, cards_[other]);
            const bool ends_by_force = round % 3 == 1;
            play(talks, round, ends_by_force ? Talk::End::stay_open : Talk::End::close);
            if (ends_by_force) {
                gather("done");
                play(talks, rounds + round, Talk::End::break_off);
                gather("done");
            }
        }
        gather("done");
    }

private:
    std::vector<std::string> gather(const std::string& mine) const
    {
        channel_.send(mine);
        std::vector<std::string> all(ranks);
        for (std::string& one : all)
            one = channel_.receive();
        return all;
    }

    void play(std::map<unsigned, Talk>& talks, unsigned round, Talk::End end)
    {
        for (auto& [other, talk] : talks) {
            const std::deque<Step> incoming = script_for(round, other, rank_);
            for (const Step& step : incoming)
                if (step.kind == Step::am && end != Talk::End::break_off)
                    awaited_.insert(step.seed);
            talk.begin(script_for(round, rank_, other), incoming, end);
        }
        const auto is_over = [&] {
            return operations_.are_over() && std::includes(arrived_.begin(), arrived_.end(),
                                                           awaited_.begin(), awaited_.end());
        };
        sleeps_ ? sleep_until(node_, is_over) : wait_until(is_over);
    }

    ucs_status_t on_active_message(const AmCall& call)
    {
        Step step{};
        memcpy(&step, call.header.data(), sizeof(step));
        EXPECT_EQ(call.length, step.size);
        const auto note = [this, step](ucs_status_t status) {
            EXPECT_TRUE(status != UCS_OK || arrived_.insert(step.seed).second) << "it came twice";
        };
        const auto fetch = [&](void* data, size_t count, ucp_request_param_t& params) {
            params.cb.recv_am = Operations::on_done<size_t>;
            return ucp_am_recv_data_nbx(node_.worker(), call.data, data, count, &params);
        };
        if (call.is_rendezvous()) {
            operations_.receive(step, fetch, note);
        } else {
            EXPECT_TRUE(holds(bytes_at(call.data, call.length), step.seed));
            note(UCS_OK);
        }
        return UCS_OK;
    }

    static constexpr size_t region_size = max_size * lanes * ranks;

    Node node_;
    unsigned rank_;
    bool sleeps_;
    const Channel& channel_;
    std::array<Region, 2> regions_{Region(node_, Memory::heap, region_size),
                                   Region(node_, Memory::allocated, region_size)};
    std::vector<Card> cards_;
    Operations operations_;
    std::set<uint64_t> awaited_; ///< Active messages, by seed.
    std::set<uint64_t> arrived_;
    AmHandler handler_{node_, am_id,
                       [this](const AmCall& call) { return on_active_message(call); }};
};

void run_ranks(const Transport& transport, Options options)
{
    options.handle_errors = true;
    std::list<Child> children;
    for (unsigned rank = 0; rank < ranks; ++rank)
        children.emplace_back([&](const Channel& channel) {
            Rank(transport, options, rank, channel).run();
            channel.send("end");
        });
    for (std::vector<std::string> words; words.empty() || words[0] != "end";) {
        words.clear();
        for (const Child& child : children) {
            is_readable(child.descriptor(), deadline); // Sleeps, where receive() would spin.
            words.push_back(child.receive());
        }
        for (const Child& child : children)
            for (const std::string& word : words)
                if (word != "end")
                    child.send(word);
    }
    for (Child& child : children)
        EXPECT_TRUE(child.succeeds());
}

class Stress : public TransportTest {
protected:
    void SetUp() override
    {
        TransportTest::SetUp();
        SKIP_ON_OPENUCX("takes only contiguous data in a put or a get");
    }
};
const auto stressed_transports = usual_or_rdma<Transport>({shm, shm_without_cma, tcp}, {rc});
INSTANTIATE_OVER(Stress, stressed_transports);

TEST_P(Stress, EveryByteArrives)
{
    run_ranks(GetParam(), {});
}

TEST_P(Stress, EveryByteArrivesWithLittleRoomForUnexpectedMessages)
{
    run_ranks(GetParam(), {.settings = {{"UNEXPECTED_BUDGET", "100k"}, {"RNDV_THRESH", "200k"}}});
}

TEST_P(Stress, SleepingProcessesMissNoEvent)
{
    run_ranks(GetParam(), {.features = wakeup_features, .thread_mode = UCS_THREAD_MODE_MULTI});
}

} // namespace
} // namespace weft::test
