// The protocols alone, on scripted lanes. Seeded runs interleave a few operations in every way that
// a lane allows, and then fail, close or cancel them in whatever state they have reached.
#include "../ucs/log_capture.h"
#include "scripted.h"
#include "ucp/core/worker.h"
#include "ucp/proto/atomic_op.h"
#include "ucp/proto/eager_send.h"
#include "ucp/proto/flush.h"
#include "ucp/proto/rma_op.h"
#include "ucp/proto/rndv_recv.h"
#include "ucp/proto/rndv_send.h"

#include <gtest/gtest.h>

#include <list>
#include <set>

namespace weft::ucp {
namespace {

using test::Reach;
using test::ScriptedEnd;

enum class Mishap { none, broken_link, forced_close, close, cancel, failing_copies };

/// Each kind of operation, with its last state.
const std::map<std::string, int>& last_states()
{
    static const std::map<std::string, int> all{
        {"EagerSend", static_cast<int>(EagerSend::State::departing)},
        {"RndvSend", static_cast<int>(RndvSend::State::departing)},
        {"RndvRecv", static_cast<int>(RndvRecv::State::departing)},
        {"RmaOp", static_cast<int>(RmaOp::State::awaiting_reply)},
        {"AtomicOp", static_cast<int>(AtomicOp::State::awaiting_reply)},
        {"Flush", static_cast<int>(Flush::State::departing)}};
    return all;
}

using States = std::set<std::pair<std::string, int>>;

template <class Op>
void note_if(const char* name, const SessionOp& op, States& seen)
{
    if (const auto* typed = dynamic_cast<const Op*>(&op)) {
        seen.emplace(name, static_cast<int>(typed->state()));
    }
}

void note_states(Session& session, States& seen)
{
    for (const SessionOp& op : session.active) {
        note_if<EagerSend>("EagerSend", op, seen);
        note_if<RndvSend>("RndvSend", op, seen);
        note_if<RndvRecv>("RndvRecv", op, seen);
        note_if<RmaOp>("RmaOp", op, seen);
        note_if<AtomicOp>("AtomicOp", op, seen);
        note_if<Flush>("Flush", op, seen);
    }
}

/// One call of the API, and how often its end has been reported.
struct Call {
    ucp_request_param_t params()
    {
        ucp_request_param_t made{};
        made.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        made.cb.send = [](void* /*request*/, Status status, void* self) {
            static_cast<Call*>(self)->end(status);
        };
        made.user_data = this;
        return made;
    }

    ucp_request_param_t receive_params()
    {
        ucp_request_param_t made = params();
        made.cb.recv = [](void* /*request*/, Status status, const auto* /*info*/, void* self) {
            static_cast<Call*>(self)->end(status);
        };
        return made;
    }

    void returned(ucs_status_ptr_t result)
    {
        is_made = true;
        request = UCS_PTR_IS_PTR(result) ? result : nullptr;
        request == nullptr ? end(UCS_PTR_STATUS(result)) : void();
    }

    void end(Status result)
    {
        ++ends;
        status = result;
    }

    bool is_made = false;
    void* request = nullptr;
    int ends = 0;
    Status status = UCS_INPROGRESS;
};

/// An operation of side 0's, with the receive that side 1 posts for it if it is a send.
struct Work {
    enum Kind {
        send,
        sync_send,
        put,
        get,
        put_list,
        get_list,
        add,
        fetch_add,
        flush,
        fence,
        kinds
    };

    bool is_send() const { return kind <= sync_send; }

    Kind kind;
    ucp_tag_t tag;
    ByteVector source;
    ByteVector sink;
    MutableBytes remote; ///< Its own part of side 1's region.
    std::array<ucp_dt_iov_t, 3> iov{};
    Call call{};
    Call receive{};
};

constexpr std::size_t max_works = 4;
constexpr std::size_t max_length = 6000;

/// Two workers, which every run must leave as it found them.
struct Stage {
    Stage()
    {
        ucp_config config{read_config(nullptr, nullptr)};
        config.modify("TLS", "self");
        config.modify("SEG_SIZE", "1K");
        config.modify("RNDV_THRESH", "4K");
        const ucp_params_t params{};
        const ucp_worker_params_t worker_params{};
        ucp_mem_map_params_t mapping{};
        mapping.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        mapping.address = memory.data();
        mapping.length = memory.size();
        std::size_t size = 0;
        EXPECT_EQ(ucp_init(&params, &config, &context), UCS_OK);
        for (ucp_worker_h& worker : workers) {
            EXPECT_EQ(ucp_worker_create(context, &worker_params, &worker), UCS_OK);
        }
        EXPECT_EQ(ucp_mem_map(context, &mapping, &region), UCS_OK);
        EXPECT_EQ(ucp_rkey_pack(context, region, &packed_key, &size), UCS_OK);
    }

    ~Stage()
    {
        ucp_rkey_buffer_release(packed_key);
        std::for_each(workers.begin(), workers.end(), ucp_worker_destroy);
        ucp_mem_unmap(context, region);
        ucp_cleanup(context);
    }

    const test::LogCapture silence{UCS_LOG_LEVEL_FATAL};
    ByteVector memory = ByteVector(max_works * max_length);
    ucp_context_h context = nullptr;
    std::array<ucp_worker_h, 2> workers{};
    ucp_mem_h region = nullptr;
    void* packed_key = nullptr;
};

class Play {
public:
    Play(Stage& stage, std::uint64_t seed, std::uint64_t features = own_features)
        : stage_(stage), random_(seed), features_(features),
          reach_(static_cast<Reach>(random_() % 4)), ends_{{{reach_, random_}, {reach_, random_}}}
    {
        ScriptedEnd::join(ends_[0], ends_[1]);
        std::fill(stage.memory.begin(), stage.memory.end(), std::byte{});
        for (std::size_t side = 0; side < 2; ++side) {
            endpoints_[side] = new Endpoint(Worker::from(stage.workers[side]), 1);
            endpoints_[side]->set_handle(Endpoint::Handle::owned);
            if (reach_ == Reach::get_and_put || reach_ == Reach::put_only) {
                endpoints_[side]->engines[Engine::rma] = &ends_[side];
            }
        }
        EXPECT_EQ(ucp_ep_rkey_unpack(endpoints_[0], stage.packed_key, &rkey_), UCS_OK);
    }

    Work& add_work(Work::Kind kind, std::size_t length)
    {
        length = kind == Work::add || kind == Work::fetch_add ? 8 : length;
        const MutableBytes remote(&stage_.memory[works_.size() * max_length], length);
        Work& work = works_.emplace_back(
            Work{kind, works_.size(), ByteVector(length), ByteVector(length), remote});
        std::generate(work.source.begin(), work.source.end(),
                      [next = random_()]() mutable { return std::byte(next++ % 251 + 1); });
        if (kind == Work::get || kind == Work::get_list || kind == Work::fetch_add) {
            copy_bytes(remote.data(), work.source);
        }
        return work;
    }

    void add_random_works()
    {
        constexpr std::array<std::size_t, 3> lengths{200, 3000, max_length};
        for (std::size_t count = 1 + random_() % max_works; count != 0; --count) {
            const auto kind = random_() % 2 == 0 ? random_() % 2 : random_() % Work::kinds;
            add_work(static_cast<Work::Kind>(kind), lengths[random_() % lengths.size()]);
        }
    }

    /// Takes up to `most` steps, each chosen at random from all that can be taken.
    void advance(std::size_t most = 10'000, bool posts_receives = true)
    {
        for (; most != 0; --most) {
            std::vector<ScriptedEnd::Step> steps = next_steps(posts_receives);
            if (!steps.empty()) {
                steps[random_() % steps.size()]();
            }
            const bool may_progress = steps.empty() || random_() % 2 == 0;
            if (may_progress && progress() == 0 && steps.empty()) {
                return;
            }
        }
    }

    /// Strikes one side, at a random time. Adds the states that it finds there to `seen`.
    void suffer(Mishap mishap, States& seen)
    {
        advance(random_() % 24);
        const std::size_t side = random_() % 3 == 0 ? 1 : 0;
        note_states(endpoints_[side]->session, seen);
        if (mishap == Mishap::broken_link) {
            ends_[side].break_link();
        } else if (mishap == Mishap::close || mishap == Mishap::forced_close) {
            close(side, mishap == Mishap::forced_close);
        } else if (mishap == Mishap::cancel) {
            cancel_all(side);
        }
        ends_[side].copies_fail = mishap == Mishap::failing_copies;
    }

    /// Checks the outcome of all that was begun. Without `may_fail`, only a cancel excuses one.
    void finish(bool may_fail)
    {
        advance();
        for (Work& work : works_) {
            const bool is_excused = may_fail || work.call.status == UCS_ERR_CANCELED ||
                                    work.receive.status == UCS_ERR_CANCELED;
            if (work.call.is_made && !is_excused) {
                ASSERT_EQ(work.call.status, UCS_OK) << work.kind;
                ASSERT_TRUE(!work.is_send() || work.receive.status == UCS_OK);
                ASSERT_TRUE(!is_write(work) || std::ranges::equal(work.remote, work.source));
            }
            ASSERT_TRUE(may_fail || work.call.status != UCS_ERR_CANCELED ||
                        work.receive.status != UCS_OK);
            const Call& reader = work.is_send() ? work.receive : work.call;
            const bool has_read =
                reader.status == UCS_OK && !is_write(work) && work.kind < Work::flush;
            ASSERT_TRUE(!has_read || work.sink == work.source) << work.kind;
        }
        clean_up();
    }

    std::size_t reordered() const { return ends_[0].reordered + ends_[1].reordered; }

private:
    static bool is_write(const Work& work)
    {
        return work.kind == Work::put || work.kind == Work::put_list || work.kind == Work::add;
    }

    unsigned progress()
    {
        return ucp_worker_progress(stage_.workers[0]) + ucp_worker_progress(stage_.workers[1]);
    }

    std::vector<ScriptedEnd::Step> next_steps(bool posts_receives)
    {
        std::vector<ScriptedEnd::Step> steps;
        for (std::size_t side = 0; side < 2; ++side) {
            ends_[side].list_steps(steps);
            if (!is_connected_[side]) {
                steps.emplace_back([this, side] { connect(side); });
            }
        }
        for (Work& work : works_) {
            if (!work.call.is_made && !closes_[0].is_made) {
                steps.emplace_back([&] { work.call.returned(begin(work)); });
            }
            if (work.is_send() && !work.receive.is_made && posts_receives) {
                steps.emplace_back([&] { post_receive(work); });
            }
        }
        return steps;
    }

    /// An endpoint that was closed while it was connecting may be gone.
    void connect(std::size_t side)
    {
        is_connected_[side] = true;
        std::unique_ptr<uct::Link> link = ends_[side].make_link();
        if (!Worker::from(stage_.workers[side]).endpoints.empty() &&
            endpoints_[side]->session.is_connecting()) {
            endpoints_[side]->connect({std::move(link), {}, {}, 1, 0, features_});
        }
    }

    /// The buffer as it is, or now and then as an IOV with an empty entry.
    std::pair<void*, std::size_t> describe(Work& work, ByteVector& bytes,
                                           ucp_request_param_t& params)
    {
        if (random_() % 4 != 0 || work.iov[0].buffer != nullptr) {
            return {bytes.data(), bytes.size()};
        }
        work.iov = {{{bytes.data(), 77}, {nullptr, 0}, {&bytes[77], bytes.size() - 77}}};
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_iov();
        return {work.iov.data(), work.iov.size()};
    }

    void post_receive(Work& work)
    {
        ucp_request_param_t params = work.receive.receive_params();
        const auto [data, count] = describe(work, work.sink, params);
        work.receive.returned(
            ucp_tag_recv_nbx(stage_.workers[1], data, count, work.tag, ~ucp_tag_t{0}, &params));
    }

    ucs_status_ptr_t begin_list(Work& work, const ucp_request_param_t& params)
    {
        std::byte* local = work.kind == Work::put_list ? work.source.data() : work.sink.data();
        const std::uint64_t remote = address_of(work.remote.data());
        const std::array<weft_segment_t, 4> list{
            {{local + 150, remote + 150, work.sink.size() - 150},
             {nullptr, 0, 0},
             {local, remote, 100},
             {local + 100, remote + 100, 50}}};
        return (work.kind == Work::put_list ? weft_put_list : weft_get_list)(
            endpoints_[0], list.data(), list.size(), rkey_, &params);
    }

    ucs_status_ptr_t begin_atomic(Work& work, ucp_request_param_t params)
    {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE |
                               (work.kind == Work::fetch_add ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
        params.datatype = ucp_dt_make_contig(8);
        params.reply_buffer = work.sink.data();
        return ucp_atomic_op_nbx(endpoints_[0], UCP_ATOMIC_OP_ADD, work.source.data(), 1,
                                 address_of(work.remote.data()), rkey_, &params);
    }

    ucs_status_ptr_t begin(Work& work)
    {
        ucp_ep_h ep = endpoints_[0];
        ucp_request_param_t params = work.call.params();
        if (work.kind <= Work::get) {
            const std::uint64_t remote = address_of(work.remote.data());
            const auto [data, count] =
                describe(work, work.kind == Work::get ? work.sink : work.source, params);
            return work.kind == Work::send ? ucp_tag_send_nbx(ep, data, count, work.tag, &params)
                   : work.kind == Work::sync_send
                       ? ucp_tag_send_sync_nbx(ep, data, count, work.tag, &params)
                   : work.kind == Work::put ? ucp_put_nbx(ep, data, count, remote, rkey_, &params)
                                            : ucp_get_nbx(ep, data, count, remote, rkey_, &params);
        }
        return work.kind <= Work::get_list    ? begin_list(work, params)
               : work.kind <= Work::fetch_add ? begin_atomic(work, params)
               : work.kind == Work::flush     ? ucp_ep_flush_nbx(ep, &params)
                                              : as_pointer(ucp_worker_fence(stage_.workers[0]));
    }

    void close(std::size_t side, bool by_force)
    {
        ucp_request_param_t params = closes_[side].params();
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = by_force ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        closes_[side].returned(ucp_ep_close_nbx(endpoints_[side], &params));
    }

    void cancel_all(std::size_t side)
    {
        for (Work& work : works_) {
            if (const Call& call = side == 0 ? work.call : work.receive;
                call.request != nullptr && call.ends == 0) {
                weft_send_cancel(stage_.workers[side], call.request);
                ucp_request_cancel(stage_.workers[side], call.request);
            }
        }
    }

    void clean_up()
    {
        ucp_rkey_destroy(rkey_);
        for (std::size_t side = 0; side < 2; ++side) {
            closes_[side].is_made ? void() : close(side, true);
        }
        advance();
        cancel_all(1);
        std::vector<Call*> calls{closes_.data(), &closes_[1]};
        for (Work& work : works_) {
            calls.insert(calls.end(), {&work.call, &work.receive});
        }
        for (const Call* call : calls) {
            ASSERT_EQ(call->ends, call->is_made ? 1 : 0);
            call->request != nullptr ? ucp_request_free(call->request) : void();
        }
        for (std::size_t side = 0; side < 2; ++side) {
            Worker& worker = Worker::from(stage_.workers[side]);
            worker.unexpected.clear();
            ASSERT_TRUE(worker.endpoints.empty());
            ASSERT_EQ(worker.requests.in_use(), 0U);
            ASSERT_TRUE(ends_[side].is_clean());
        }
    }

    Stage& stage_;
    std::mt19937_64 random_;
    std::uint64_t features_;
    Reach reach_;
    std::array<ScriptedEnd, 2> ends_;
    std::array<Endpoint*, 2> endpoints_{};
    std::array<bool, 2> is_connected_{};
    std::array<Call, 2> closes_;
    std::list<Work> works_;
    ucp_rkey_h rkey_ = nullptr;
};

class Protocols : public testing::TestWithParam<Mishap> {};

TEST_P(Protocols, EndEachRequestOnceAndLeakNothingFromEveryState)
{
    const Mishap mishap = GetParam();
    Stage stage;
    States seen;
    std::size_t reordered = 0;
    for (std::uint64_t seed = 0; seed < 4000; ++seed) {
        Play play(stage, seed);
        play.add_random_works();
        play.suffer(mishap, seen);
        ASSERT_NO_FATAL_FAILURE(play.finish(mishap == Mishap::broken_link ||
                                            mishap == Mishap::forced_close ||
                                            mishap == Mishap::failing_copies))
            << "seed " << seed;
        reordered += play.reordered();
    }
    for (const auto& [name, last] : last_states()) {
        for (int state = 0; state <= last; ++state) {
            EXPECT_TRUE(seen.contains({name, state})) << name << " never met it in state " << state;
        }
    }
    EXPECT_GT(reordered, 100U);
}

std::string name_of_mishap(const testing::TestParamInfo<Mishap>& info)
{
    constexpr std::array names{"nothing", "broken_link", "forced_close",
                               "close",   "cancel",      "failing_copies"};
    return names[static_cast<std::size_t>(info.param)];
}

INSTANTIATE_TEST_SUITE_P(After, Protocols,
                         testing::Values(Mishap::none, Mishap::broken_link, Mishap::forced_close,
                                         Mishap::close, Mishap::cancel, Mishap::failing_copies),
                         name_of_mishap);

TEST(Features, AnRtsIsWithdrawnOnlyFromAPeerThatKnowsHow)
{
    Stage stage;
    for (const std::uint64_t features : {own_features, std::uint64_t{0}}) {
        Play play(stage, 1, features);
        const Work& work = play.add_work(Work::send, max_length);
        play.advance(1000, false);
        ASSERT_NE(work.call.request, nullptr);
        EXPECT_EQ(weft_send_cancel(stage.workers[0], work.call.request),
                  features != 0 ? UCS_INPROGRESS : UCS_ERR_BUSY);
        play.advance(1000, false);
        play.finish(false);
        EXPECT_EQ(work.call.status, features != 0 ? UCS_ERR_CANCELED : UCS_OK);
    }
}

} // namespace
} // namespace weft::ucp
