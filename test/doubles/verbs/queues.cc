// Completion queues and their channels, shared receive queues, and the lives of queue pairs.
#include "fabric.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

namespace weft::verbs_double {
namespace {

void take_event(const Channel& channel)
{
    eventfd_t one = 0;
    eventfd_read(channel.fd, &one);
}

struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    int required;
    int optional;
};

constexpr int of_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int of_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int of_rts =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int when_ready = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr Transition transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, of_init, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, of_init},
    {IBV_QPS_INIT, IBV_QPS_RTR, of_rtr, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, of_rts, when_ready},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, when_ready}};

void check_transition(ibv_qp_state from, ibv_qp_state to, int mask)
{
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        insist(mask == 0, "a move to RESET or ERR takes no attribute");
        return;
    }
    require(from != IBV_QPS_ERR); // The caller cannot know: it may have failed just now.
    const auto* rule = std::ranges::find_if(
        transitions, [&](const Transition& each) { return each.from == from && each.to == to; });
    insist(rule != std::end(transitions), "a queue pair cannot move between these states");
    insist((mask & ~rule->optional) == rule->required, "wrong attributes for a change of state");
}

void check_path(const Device& device, const ibv_qp_attr& next)
{
    const ibv_ah_attr& path = next.ah_attr;
    insist(path.port_num == next.port_num, "a path leaves by another port than its queue pair's");
    insist(path.is_global != 0 || !device.roce, "a RoCE path needs a global route");
    insist(path.is_global == 0 || path.grh.sgid_index < device.ports[next.port_num - 1].gids.size(),
           "a path names an empty GID entry");
    insist(next.path_mtu >= IBV_MTU_256 && next.path_mtu <= device.mtu,
           "a path's MTU is not one that the port has");
}

ibv_qp_attr changed(ibv_qp_attr next, const ibv_qp_attr& given, int mask)
{
    const auto take = [&](int bit, auto field) {
        if ((mask & bit) != 0) {
            next.*field = given.*field;
        }
    };
    take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
    take(IBV_QP_PORT, &ibv_qp_attr::port_num);
    take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
    take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
    take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
    take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
    take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
    return next;
}

void check_ranges(const Device& device, const ibv_qp_attr& next)
{
    insist(next.port_num >= 1 && next.port_num <= device.ports.size() && next.pkey_index == 0,
           "there is no such port or partition");
    insist((next.dest_qp_num | next.rq_psn | next.sq_psn) < 1U << 24,
           "a queue pair's or packet's number has more than 24 bits");
    insist(std::max(next.max_rd_atomic, next.max_dest_rd_atomic) <= max_rd_atomic &&
               (next.timeout | next.min_rnr_timer) < 32 && (next.retry_cnt | next.rnr_retry) < 8,
           "a timer or count is out of range");
}

void modify(Pair& pair, const ibv_qp_attr& given, int mask)
{
    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? given.qp_state : pair.state;
    check_transition(pair.state, to, mask & ~IBV_QP_STATE);
    const ibv_qp_attr next = changed(pair.attributes, given, mask);
    if (to == IBV_QPS_RESET) {
        pair.forget();
    } else {
        check_ranges(*pair.adapter, next);
        if (to == IBV_QPS_RTR) {
            check_path(*pair.adapter, next);
        }
        pair.attributes = next;
    }
    pair.state = to;
}

void purge(Queue& queue, std::uint32_t qp_num)
{
    std::erase_if(queue.entries, [&](const Completion& entry) {
        const bool goes = entry.wc.qp_num == qp_num;
        *entry.slots -= goes ? entry.frees : 0;
        return goes;
    });
}

} // namespace

Channel::~Channel()
{
    close(fd);
}

Queue::~Queue()
{
    if (auto* line = static_cast<Channel*>(channel)) {
        for (auto left = std::erase(line->events, this); left != 0; --left) {
            take_event(*line);
        }
    }
}

void Queue::add(const Completion& completion, bool solicited)
{
    if (!overflowed && entries.size() == static_cast<std::size_t>(cqe)) {
        offend("a completion queue overflowed");
        overflowed = true;
    }
    entries.push_back(completion);
    solicited = solicited || completion.wc.status != IBV_WC_SUCCESS;
    if (channel != nullptr && (armed == Armed::any || (armed == Armed::solicited && solicited))) {
        armed = Armed::no;
        static_cast<Channel*>(channel)->events.push_back(this);
        eventfd_write(channel->fd, 1);
    }
}

Pair::~Pair()
{
    forget();
    fabric().pairs.erase(qp_num);
    --adapter->counters.live_qps;
}

/// mlx5 removes the pair's completions, and with them the receives that they had used. Others
/// leave them to be polled.
void Pair::forget()
{
    if (adapter->mlx5) {
        purge(*static_cast<Queue*>(send_cq), qp_num);
        purge(*static_cast<Queue*>(recv_cq), qp_num);
    }
    fabric().busy.erase(qp_num);
    work.clear();
    attributes = {};
    taken = std::make_shared<unsigned>();
    unreported = 0;
}

Pair& create_pair(ibv_pd* pd, const ibv_qp_init_attr& wanted)
{
    auto& domain = known<Domain>(pd);
    auto& sends = known<Queue>(wanted.send_cq);
    auto& arrivals = known<Queue>(wanted.recv_cq);
    Receives* receives = wanted.srq != nullptr ? &known<Receives>(wanted.srq) : nullptr;
    insist(sends.context == pd->context && arrivals.context == pd->context &&
               (receives == nullptr || receives->context == pd->context),
           "a queue pair mixes contexts");
    require(wanted.qp_type == IBV_QPT_RC, EOPNOTSUPP);
    require(wanted.cap.max_send_wr <= max_depth && wanted.cap.max_send_sge <= max_sge &&
            wanted.cap.max_inline_data <= domain.adapter->max_inline);
    require_room(1);

    auto& pair = create<Pair, ibv_qp>(*domain.adapter, {&domain, &sends, &arrivals, receives});
    pair.context = pd->context;
    pair.qp_context = wanted.qp_context;
    pair.pd = pd;
    pair.send_cq = &sends;
    pair.recv_cq = &arrivals;
    pair.srq = receives;
    pair.qp_num = ++fabric().last_pair;
    pair.qp_type = IBV_QPT_RC;
    pair.limits = wanted.cap;
    pair.signals_all = wanted.sq_sig_all != 0;
    pair.scatters_to_cqe = pair.adapter->mlx5 && pair.signals_all;
    fabric().pairs[pair.qp_num] = &pair;
    ++pair.adapter->counters.live_qps;
    return pair;
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused)
{
    const auto post = [&] {
        auto& receives = known<Receives>(srq);
        for (; request != nullptr; request = request->next) {
            if (*receives.taken == receives.limits.max_wr) {
                throw Refusal{ENOMEM}; // No offence: it is the only way to learn that it is full.
            }
            insist(static_cast<unsigned>(request->num_sge) <= receives.limits.max_sge,
                   "a receive has too many pieces");
            receives.buffers.push_back(
                {request->wr_id, {request->sg_list, request->sg_list + request->num_sge}});
            ++*receives.taken;
        }
    };
    const int error = call(post, "ibv_post_srq_recv");
    if (error != 0) {
        *refused = request;
    }
    return error;
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions)
{
    int count = 0;
    const auto poll = [&] {
        auto& queue = known<Queue>(cq);
        take_turn();
        require(!queue.overflowed, EOVERFLOW);
        for (; count < most && !queue.entries.empty(); queue.entries.pop_front()) {
            const Completion& entry = queue.entries.front();
            completions[count++] = entry.wc;
            *entry.slots -= entry.frees;
        }
    };
    const int error = call(poll, "ibv_poll_cq");
    return error == 0 ? count : -error;
}

int req_notify_cq(ibv_cq* cq, int solicited_only)
{
    const auto arm = [&] {
        auto& armed = known<Queue>(cq).armed;
        armed = std::max(armed, solicited_only != 0 ? Queue::Armed::solicited : Queue::Armed::any);
    };
    return call(arm, "ibv_req_notify_cq");
}

} // namespace weft::verbs_double

using namespace weft::verbs_double;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context)
{
    return produce([&] {
        auto& parent = known<Context>(context);
        const int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
        require(fd >= 0, errno);
        auto& channel = create<Channel, ibv_comp_channel>(*parent.adapter, {&parent});
        channel.context = context;
        channel.fd = fd;
        return &channel;
    });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel)
{
    return call([&] { destroy(channel); });
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector)
{
    return produce([&] {
        auto& parent = known<Context>(context);
        Channel* line = channel != nullptr ? &known<Channel>(channel) : nullptr;
        insist(line == nullptr || line->context == context, "a channel is of another context");
        require(cqe >= 1 && static_cast<unsigned>(cqe) <= 32 * max_depth && comp_vector == 0);
        require_room(1);
        auto& queue = create<Queue, ibv_cq>(*parent.adapter, {&parent, line});
        queue.context = context;
        queue.channel = channel;
        queue.cq_context = cq_context;
        queue.cqe = cqe;
        return &queue;
    });
}

int ibv_destroy_cq(ibv_cq* cq)
{
    return call([&] {
        insist(
            known<Queue>(cq).unacknowledged == 0,
            "destroying a completion queue would wait for ever for its events to be acknowledged",
            EBUSY);
        destroy(cq);
    });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context)
{
    const auto take = [&] {
        auto& line = known<Channel>(channel);
        require(!line.events.empty(), EAGAIN);
        Queue& queue = *line.events.front();
        line.events.pop_front();
        take_event(line);
        ++queue.unacknowledged;
        *cq = &queue;
        *cq_context = queue.cq_context;
    };
    while (call(take) != 0) {
        pollfd wait{errno == EAGAIN ? channel->fd : -1, POLLIN, 0};
        if (wait.fd < 0 || (fcntl(wait.fd, F_GETFL) & O_NONBLOCK) != 0 || poll(&wait, 1, -1) < 0) {
            return -1;
        }
    }
    return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents)
{
    call([&] {
        auto& queue = known<Queue>(cq);
        insist(nevents <= queue.unacknowledged, "more events are acknowledged than were taken");
        queue.unacknowledged -= nevents;
    });
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr)
{
    return produce([&] {
        auto& domain = known<Domain>(pd);
        const ibv_srq_attr& limits = srq_init_attr->attr;
        require(limits.max_wr >= 1 && limits.max_wr <= max_depth && limits.max_sge <= max_sge);
        auto& receives = create<Receives, ibv_srq>(*domain.adapter, {&domain});
        receives.context = pd->context;
        receives.srq_context = srq_init_attr->srq_context;
        receives.pd = pd;
        receives.limits = limits;
        return &receives;
    });
}

int ibv_destroy_srq(ibv_srq* srq)
{
    return call([&] { destroy(srq); });
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr)
{
    return produce([&] { return &create_pair(pd, *qp_init_attr); });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask)
{
    return call([&] { modify(known<Pair>(qp), *attr, attr_mask); });
}

int ibv_destroy_qp(ibv_qp* qp)
{
    return call([&] { destroy(qp); });
}

const char* ibv_wc_status_str(ibv_wc_status status)
{
    constexpr std::pair<ibv_wc_status, const char*> texts[] = {
        {IBV_WC_SUCCESS, "success"},
        {IBV_WC_LOC_LEN_ERR, "local length error"},
        {IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
        {IBV_WC_LOC_PROT_ERR, "local protection error"},
        {IBV_WC_WR_FLUSH_ERR, "Work Request Flushed Error"},
        {IBV_WC_REM_INV_REQ_ERR, "remote invalid request error"},
        {IBV_WC_REM_ACCESS_ERR, "remote access error"},
        {IBV_WC_REM_OP_ERR, "remote operation error"},
        {IBV_WC_RETRY_EXC_ERR, "transport retry counter exceeded"},
        {IBV_WC_RNR_RETRY_EXC_ERR, "RNR retry counter exceeded"}};
    for (const auto& [each, text] : texts) {
        if (each == status) {
            return text;
        }
    }
    return "unknown";
}
