// The stand-in libmlx5.so.1.
#include "fabric.h"

#include <infiniband/mlx5dv.h>

using namespace weft::verbs_double;

bool mlx5dv_is_supported(ibv_device* device)
{
    return call([&] { require(static_cast<Device*>(device)->mlx5); }) == 0;
}

int mlx5dv_query_device(ibv_context* ctx_in, mlx5dv_context* attrs_out)
{
    return call([&] {
        require(known<Context>(ctx_in).adapter->mlx5, EOPNOTSUPP);
        attrs_out->version = 0;
        attrs_out->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1;
        attrs_out->comp_mask = 0;
    });
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr)
{
    constexpr unsigned allow = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    constexpr unsigned disable = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    return produce([&] {
        require(known<Context>(context).adapter->mlx5, EOPNOTSUPP);
        const ibv_qp_init_attr_ex& in = *qp_attr;
        insist(in.comp_mask == IBV_QP_INIT_ATTR_PD && known<Domain>(in.pd).context == context,
               "mlx5dv_create_qp needs a domain of its context, and the stand-in knows no more");
        const mlx5dv_qp_init_attr own =
            mlx5_qp_attr != nullptr ? *mlx5_qp_attr : mlx5dv_qp_init_attr{};
        const unsigned flags = own.create_flags;
        insist(own.comp_mask == MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ||
                   (own.comp_mask == 0 && flags == 0),
               "the mask of mlx5dv_create_qp does not match its attributes");
        insist(flags == 0 || flags == allow || flags == disable,
               "wrong flags for an RC queue pair");
        Pair& pair = create_pair(in.pd, {in.qp_context, in.send_cq, in.recv_cq, in.srq, in.cap,
                                         in.qp_type, in.sq_sig_all});
        pair.scatters_to_cqe = flags == allow || (flags == 0 && pair.scatters_to_cqe);
        ++pair.adapter->counters.mlx5_qps;
        pair.adapter->counters.mlx5_create_flags |= flags;
        return &pair;
    });
}
