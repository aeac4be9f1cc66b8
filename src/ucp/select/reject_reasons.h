// All that can stand in a protocol's way, each with its remedy.
#pragma once

#include "ucp/select/plan.h"

namespace weft::ucp::reject {

constexpr std::string_view use_shm_or_rc = "reach the peer over shm or rc";

constexpr RejectReason cannot_map{"the transport cannot map the peer's memory",
                                  "reach the peer over shm, which needs both on one host"};
constexpr RejectReason not_allocated{
    "the peer's memory is not from ucp_mem_map with UCP_MEM_MAP_ALLOCATE",
    "let ucp_mem_map allocate it, as MPI_Win_allocate and Agent::allocate do"};
constexpr RejectReason scattered{"the data is not contiguous",
                                 "use one contiguous buffer, or weft_put_list and weft_get_list"};
constexpr RejectReason peer_cannot_write{"the peer cannot write to this process",
                                         "run 'ucx_info --doctor' as the peer is run"};
constexpr RejectReason no_dmabuf{
    "DMA-BUF is off for this type of memory, or the adapter does not take it",
    "use device memory that is not managed, and see what 'ucx_info --doctor' says of DMA-BUF"};
constexpr RejectReason not_registered{
    "a side could not register its buffer with the adapter",
    "set UCX_LOG_LEVEL=diag on both to see why; it is often 'ulimit -l', or DMA-BUF"};
constexpr RejectReason different_types{
    "the two buffers are in different types of memory",
    "keep both in device memory of one type, or both on the host"};
constexpr RejectReason another_host{
    "the peer is on another host",
    "run both on one host, or reach the peer over rc, which takes device memory by DMA-BUF; "
    "NVLink between hosts needs cuda_ipc in UCX_TLS, and UCX_CUDA_IPC_ENABLE_MNNVL"};
constexpr RejectReason no_fabric{
    "the source is not fabric memory, the peer does not allow it, or no import between the two "
    "hosts has worked",
    "allocate the source with ucp_mem_map or with fabric handles, run IMEX on both hosts of one "
    "NVLink domain, and allow cuda_ipc and UCX_CUDA_IPC_ENABLE_MNNVL on both"};
constexpr RejectReason no_ipc{
    "this type of memory has no IPC transport, or UCX_TLS leaves it out",
    "use device or managed memory, and allow its IPC transport, such as cuda_ipc"};
constexpr RejectReason unshareable{
    "the memory cannot be shared: it is managed, stream-ordered or was made without an exportable "
    "handle, or a side's UCX_TLS leaves out IPC",
    "allocate it with ucp_mem_map or the vendor's plain allocator, and allow IPC on both sides"};
constexpr RejectReason no_device_fragments{
    "neither buffer can be shared, and UCX_RNDV_FRAG_MEM_TYPES leaves out the device's memory",
    "add it at the receiver or the initiator, as in cuda,host"};
constexpr RejectReason forced_scheme{"UCX_RNDV_SCHEME names another",
                                     "set it to auto at the receiver"};
constexpr RejectReason endless_threshold{"UCX_RNDV_THRESH is inf", "set it to auto at the sender"};
constexpr RejectReason device_atomic{"atomics work only on host memory",
                                     "keep the word and the operands in host memory"};
constexpr RejectReason unsuited_atomic{
    "it is not a 64-bit add or compare-and-swap, or the target's adapter lacks IBV_ATOMIC_GLOB",
    "use one of those two, on a port that 'ucx_info -d' lists with atomics by the adapter"};

} // namespace weft::ucp::reject
