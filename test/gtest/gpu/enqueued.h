// What the tests of stream order share.
#pragma once

#include "cuda_streams.h"
#include "fixture.h"

#include <weft/ext.h>

namespace weft::test {

using CudaStreamOrder = GpuTest;

inline Options for_streams(const Transport& link)
{
    Options options = with_gpus(link);
    options.thread_mode = UCS_THREAD_MODE_MULTI;
    return options;
}

inline weft_enqueued_op_t message_op(weft_operation_t operation, ucp_ep_h ep, Data data,
                                     ucp_tag_t tag)
{
    weft_enqueued_op_t op{};
    op.operation = operation;
    op.ep = ep;
    op.buffer = data.buffer;
    op.length = data.count;
    op.tag = tag;
    return op;
}

inline weft_enqueued_op_t access_op(weft_operation_t operation, ucp_ep_h ep, Data data,
                                    Remote remote)
{
    weft_enqueued_op_t op = message_op(operation, ep, data, 0);
    op.rkey = remote.key;
    op.remote = remote.address;
    return op;
}

inline Request enqueue(ucp_worker_h worker, CUstream stream, std::vector<weft_enqueued_op_t> ops)
{
    const ucp_request_param_t none{};
    return Request(weft_enqueue(worker, ops.data(), ops.size(), stream, &none));
}

inline void copy_on(CUstream stream, const Area& to, const Area& from, size_t size)
{
    const Using scope;
    must(DRIVER(cuMemcpyAsync)(to.address(size), from.address(size), size, stream));
}

inline void await_idle(CUstream stream, Caller caller = Caller())
{
    wait_until([&] { return is_idle(stream); }, caller);
}

} // namespace weft::test
