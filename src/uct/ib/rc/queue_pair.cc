#include "uct/ib/rc/queue_pair.h"

#include "ucs/os/hash.h"

#include <algorithm>

namespace weft::uct::ib {
namespace {

constexpr std::uint32_t psn_mask = 0xffffff;
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t pause_of_320_us = 10;
constexpr std::uint8_t hop_limit = 64;

ibv_ah_attr route_of(const Path& path, const Options& options)
{
    const auto& [local, remote] = path;
    const bool shares_subnet =
        std::equal(local.gid.begin(), local.gid.begin() + 8, remote.gid.begin());
    ibv_ah_attr route{};
    route.dlid = remote.lid;
    route.sl = options.service_level;
    route.port_num = local.port;
    route.is_global = local.needs_grh != 0 || remote.needs_grh != 0 || !shares_subnet ? 1 : 0;
    std::copy(remote.gid.begin(), remote.gid.end(), route.grh.dgid.raw);
    route.grh.sgid_index = local.gid_index;
    route.grh.hop_limit = hop_limit;
    route.grh.traffic_class = options.traffic_class;
    return route;
}

} // namespace

QueuePair::QueuePair(const Adapter& adapter, const Path& path, const Shape& shape)
    : adapter_(&adapter), path_(path), psn_(random_word() & psn_mask)
{
    // No query tells how much a device can send inline.
    for (std::uint32_t size = shape.depth > 1 ? max_inline : 0; !qp_;
         size = size > 32 ? size / 2 : 0) {
        ibv_qp_init_attr wanted{};
        wanted.send_cq = shape.sends;
        wanted.recv_cq = shape.receives != nullptr ? shape.receives : shape.sends;
        wanted.srq = shape.buffers;
        wanted.cap = {shape.depth, shape.buffers != nullptr ? 0U : 1U, 1, 1, size};
        wanted.qp_type = IBV_QPT_RC;
        if (ibv_qp* made = adapter.create_qp(wanted); made != nullptr || size == 0) {
            qp_ = own(made, verbs().destroy_qp, "create a queue pair", adapter.name());
            inline_limit_ = std::min(wanted.cap.max_inline_data, max_inline);
        }
    }
    ibv_qp_attr attributes{};
    attributes.port_num = path.local.port;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (shape.buffers == nullptr) {
        attributes.qp_access_flags |=
            IBV_ACCESS_REMOTE_READ | (adapter.has_global_atomics() ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    }
    move_to(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

void QueuePair::connect(QpAddress peer)
{
    const Options& options = adapter_->options();
    ibv_qp_attr attributes{};
    attributes.ah_attr = route_of(path_, options);
    attributes.path_mtu = static_cast<ibv_mtu>(std::min(path_.local.mtu, path_.remote.mtu));
    attributes.dest_qp_num = peer.number;
    attributes.rq_psn = peer.psn & psn_mask;
    attributes.max_dest_rd_atomic = path_.local.max_reads;
    attributes.min_rnr_timer = pause_of_320_us;
    move_to(IBV_QPS_RTR, attributes,
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

    attributes = {};
    attributes.sq_psn = psn_;
    attributes.timeout = options.timeout;
    attributes.retry_cnt = options.retries;
    attributes.rnr_retry = retry_for_ever; // A peer that has no buffer left is alive.
    attributes.max_rd_atomic = static_cast<std::uint8_t>(
        std::min<int>(path_.remote.max_reads, adapter_->limits().max_qp_init_rd_atom));
    move_to(IBV_QPS_RTS, attributes,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                IBV_QP_MAX_QP_RD_ATOMIC);
}

bool QueuePair::post_empty_write()
{
    ibv_send_wr request{};
    ibv_send_wr* refused = nullptr;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    return ibv_post_send(get(), &request, &refused) == 0;
}

void QueuePair::move_to_error()
{
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    verbs().modify_qp(get(), &attributes, IBV_QP_STATE);
}

void QueuePair::move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask)
{
    attributes.qp_state = state;
    if (const int cause = verbs().modify_qp(get(), &attributes, mask | IBV_QP_STATE)) {
        const std::string action = "connect to " + path_.remote.text();
        errno = cause;
        throw verbs_error(action, adapter_->name());
    }
}

} // namespace weft::uct::ib
