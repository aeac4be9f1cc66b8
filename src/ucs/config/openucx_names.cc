#include "ucs/config/openucx_names.h"

#include "ucs/base/text.h"

#include <algorithm>

namespace weft::openucx {
namespace {

// Every list in this file is of words with one space between them.

constexpr std::string_view general_names =
    "ACC_DEVICES ADAPTIVE_PROGRESS ADDRESS_DEBUG_INFO ADDRESS_VERSION ALLOC ALLOC_PRIO "
    "ASYNC_MAX_EVENTS ASYNC_SIGNO ATOMIC_MODE BCOPY_BW BCOPY_THRESH BUILTIN_MEMCPY_MAX "
    "BUILTIN_MEMCPY_MIN CM_USE_ALL_DEVICES CONNECT_ALL_TO_ALL DEBUG_SIGNO DISTANCE_BW "
    "DISTANCE_LAT DYNAMIC_TL_PROGRESS_FACTOR DYNAMIC_TL_SWITCH_INTERVAL ERROR_MAIL_FOOTER "
    "ERROR_MAIL_TO ERROR_SIGNALS EXTRA_OP_ATTR_FLAGS FAILURE FENCE_MODE FLUSH_WORKER_EPS "
    "FRAG_MEM_TYPE GDB_COMMAND GVA_ENABLE GVA_MLOCK GVA_PREFETCH HANDLE_ERRORS "
    "KEEPALIVE_INTERVAL KEEPALIVE_NUM_EPS LISTENER_BACKLOG LOG_BUFFER LOG_DATA_SIZE LOG_FILE "
    "LOG_FILE_FILTER LOG_FILE_ROTATE LOG_FILE_SIZE LOG_LEVEL LOG_LEVEL_TRIGGER LOG_PRINT_ENABLE "
    "MAX_BCOPY MAX_COMPONENT_MDS MAX_EAGER_LANES MAX_EAGER_RAILS MAX_HCA_PER_GPU MAX_NUM_EPS "
    "MAX_PRIORITY_EPS MAX_RMA_LANES MAX_RMA_RAILS MAX_RNDV_LANES MAX_RNDV_RAILS MAX_SHORT "
    "MAX_WORKER_ADDRESS_NAME MAX_WORKER_NAME MEMTRACK_DEST MEMTRACK_LIMIT MEMTYPE_CACHE "
    "MEMTYPE_COPY_ENABLE MEMTYPE_REG_WHOLE_ALLOC_TYPES MEM_ALLOC_ALIGN "
    "MEM_BISTRO_FORCE_FAR_JUMP MEM_BISTRO_GRACE_DURATION MEM_CUDA_HOOK_MODE MEM_CUDA_RELOC "
    "MEM_DLOPEN_PROCESS_RPATH MEM_DYNAMIC_MMAP_THRESH MEM_EVENTS MEM_LOG_LEVEL MEM_MALLOC_HOOKS "
    "MEM_MALLOC_RELOC MEM_MMAP_HOOK_MODE MEM_MODULE_UNLOAD_PREVENT_MODE MIN_RMA_CHUNK_SIZE "
    "MIN_RNDV_CHUNK_SIZE MODULES MODULE_DIR MODULE_LOG_LEVEL MULTI_LANE_MAX_RATIO "
    "MULTI_PATH_RATIO NET_DEVICES NODE_LOCAL_ID NT_BUFFER_TRANSFER_MIN NUM_EPS NUM_PPN "
    "PLUGIN_PATH PREFER_OFFLOAD PRINT_TRANSPORT_TABLES PROFILE_FILE PROFILE_LOG_SIZE "
    "PROFILE_MODE PROTOS PROTO_EMULATION_ENABLE PROTO_ENABLE PROTO_INDIRECT_ID PROTO_INFO "
    "PROTO_INFO_DIR PROTO_OVERHEAD PROTO_REQUEST_RESET RCACHE_CHECK_PFN RCACHE_ENABLE "
    "RCACHE_MAX_REGIONS RCACHE_MAX_SIZE RCACHE_MAX_UNRELEASED RCACHE_MEM_PRIO RCACHE_OVERHEAD "
    "RCACHE_PURGE_ON_FORK RCACHE_STAT_MAX RCACHE_STAT_MIN RECOVERY_RETRIES "
    "REG_NONBLOCK_FALLBACK REG_NONBLOCK_MEM_TYPES RESOLVE_REMOTE_EP_ID RKEY_MPOOL_MAX_MD "
    "RKEY_PTR_SEG_SIZE RMA_PPLN_ENABLE RMA_ZCOPY_MAX_SEG_SIZE RNDV_ALIGN_THRESH "
    "RNDV_FRAG_ALLOC_COUNT RNDV_FRAG_MEM_TYPE RNDV_FRAG_MEM_TYPES RNDV_FRAG_SIZE "
    "RNDV_MEMTYPE_DIRECT_SIZE RNDV_PERF_DIFF RNDV_PIPELINE_ERROR_HANDLING "
    "RNDV_PIPELINE_SEND_THRESH RNDV_PIPELINE_SHM_ENABLE RNDV_PUT_FORCE_FLUSH RNDV_SCHEME "
    "RNDV_SEND_NBR_THRESH RNDV_THRESH RNDV_THRESH_FALLBACK RX_MPOOL_SIZES SA_DATA_VERSION "
    "SEG_SIZE SELECT_DISTANCE_MD SELF_DEVICES SHM_DEVICES SINGLE_NET_DEVICE SOCKADDR_AUX_TLS "
    "SOCKADDR_TLS_PRIORITY STATS_DEST STATS_FILTER STATS_FORMAT STATS_TRIGGER TLS "
    "TM_FORCE_THRESH TM_MAX_BB_SIZE TM_SW_RNDV TM_THRESH TOPO_PRIO UNIFIED_MODE USE_MT_MUTEX "
    "VFS_ENABLE VFS_SOCK_PATH VFS_THREAD_AFFINITY WARN_INVALID_CONFIG WARN_UNUSED_ENV_VARS "
    "WIREUP_VIA_AM_LANE ZCOPY_THRESH";

/// Related transports inherit each other's settings, so any of the names may follow any prefix.
struct Family {
    std::string_view prefixes;
    std::string_view names;
};

constexpr Family families[] = {
    {"SELF", "ALLOC FAILURE MAX_BCOPY MAX_NUM_EPS MAX_SHORT NUM_DEVICES SEG_SIZE"},
    {"TCP",
     "AF_PRIO ALLOC BRIDGE_ENABLE CONN_NB EP_BIND_SRC_ADDR FAILURE KEEPCNT KEEPIDLE KEEPINTVL "
     "MAX_BCOPY MAX_BW MAX_CONN_RETRIES MAX_IOV MAX_NUM_EPS MAX_POLL MAX_SHORT NODELAY "
     "PORT_RANGE PREFER_DEFAULT PUT_ENABLE RCVBUF RX_BUFS_GROW RX_GROW_FACTOR RX_MAX_BUFS "
     "RX_MAX_CHUNK_SIZE RX_SEG_SIZE SENDV_THRESH SNDBUF SYN_CNT TX_BUFS_GROW TX_GROW_FACTOR "
     "TX_MAX_BUFS TX_MAX_CHUNK_SIZE TX_SEG_SIZE USER_TIMEOUT"},
    {"CM TCP_CM RDMA_CM",
     "FAILURE PRIV_DATA_LEN RCVBUF RESERVED_QPN REUSEADDR SNDBUF SOURCE_ADDRESS SYN_CNT TIMEOUT "
     "USER_TIMEOUT"},
    {"SM MM POSIX SYSV XPMEM SCOPY CMA KNEM",
     "ALLOC BW DIR ERROR_HANDLING FAILURE FIFO_ELEM_SIZE FIFO_HUGETLB FIFO_MAX_POLL "
     "FIFO_RELEASE_FACTOR FIFO_SIZE HUGETLB_MODE MAX_BCOPY MAX_IOV MAX_NUM_EPS MAX_SHORT "
     "MEMORY_INVALIDATE RECV_OVERHEAD RX_BUFS_GROW RX_GROW_FACTOR RX_MAX_BUFS RX_MAX_CHUNK_SIZE "
     "SEG_SIZE SEND_OVERHEAD SHM_MIN_SIZE TX_BUFS_GROW TX_GROW_FACTOR TX_MAX_BUFS "
     "TX_MAX_CHUNK_SIZE TX_QUOTA USE_PROC_LINK"},
    {"IB RC RC_VERBS RC_MLX5 RC_GDA UD UD_VERBS UD_MLX5 DC DC_MLX5 SRD GGA GGA_MLX5",
     "ADDR_TYPE ALLOC AR_ENABLE ASYNC_EVENTS ASYNC_TIMER_TICK COMPACT_AV COUNTER_SET_ID "
     "DCIS_INITIAL_CAPACITY DCI_FULL_HANDSHAKE DCT_FULL_HANDSHAKE DCT_PORT_AFFINITY DDP_ENABLE "
     "DEVICE_SPECS DEVX DEVX_OBJECTS DIRECT_NIC DM_COUNT DM_SIZE DV ECE ETH_DGID_CHECK "
     "ETH_PAUSE_ON EXP_BACKOFF FAILURE FC_ENABLE FC_HARD_REQ_TIMEOUT FC_HARD_THRESH "
     "FC_SOFT_THRESH FC_WND_SIZE FENCE FLID_ROUTE FLUSH_MODE FORK_INIT GDA_DMABUF_ENABLE "
     "GDA_MAX_HCA_PER_GPU GDA_RETAIN_INACTIVE_CTX GID_INDEX GPU_DIRECT_RDMA HOP_LIMIT "
     "INDIRECT_ATOMIC IS_GLOBAL LAG_PORT_AFFINITY LID_PATH_BITS LINGER_TIMEOUT LOG_ACK_REQ_FREQ "
     "MAX_AM_HDR MAX_BCOPY MAX_GET_ZCOPY MAX_IDLE_RKEY_COUNT MAX_NUM_EPS MAX_RD_ATOMIC MAX_SHORT "
     "MAX_WINDOW MEM_REG_GROWTH MEM_REG_OVERHEAD MIN_POKE_TIME MLX5_DEVX MLX5_DEVX_OBJECTS "
     "MLX5_DV MMIO_MODE NUM_CHANNELS NUM_DCI NUM_DCI_CHANNELS NUM_PATHS ODP_MEM_TYPES "
     "ODP_PREFETCH PATH_MTU PCI_BW PCI_RELAXED_ORDERING PKEY PREFER_NEAREST_DEVICE QUOTA "
     "RAND_DCI_SEED REG_MT_BIND REG_MT_CHUNK REG_MT_THRESH REG_RETRY_CNT RETRY_COUNT REVERSE_SL "
     "RNR_RETRY_COUNT RNR_TIMEOUT ROCE_LOCAL_SUBNET ROCE_PATH_FACTOR ROCE_REACHABILITY_MODE "
     "ROCE_SUBNETS ROCE_SUBNET_PREFIX_LEN RX_ASYNC_MAX_POLL RX_BUFS_GROW RX_CQE_ZIP_ENABLE "
     "RX_GROW_FACTOR RX_INLINE RX_MAX_BATCH RX_MAX_BUFS RX_MAX_CHUNK_SIZE RX_MAX_POLL "
     "RX_QUEUE_LEN RX_QUEUE_LEN_INIT SEG_SIZE SEND_OVERHEAD SL SMKEY_BLOCK_SIZE SRQ_TOPO "
     "SUBNET_PREFIX TIMEOUT TIMER_BACKOFF TIMER_TICK TM_ENABLE TM_LIST_SIZE TM_MAX_BCOPY "
     "TM_MP_NUM_STRIDES TM_MP_SRQ_ENABLE TM_SEG_SIZE TRAFFIC_CLASS TX_BUFS_GROW "
     "TX_CQE_ZIP_ENABLE TX_CQ_LEN TX_CQ_MODERATION TX_GROW_FACTOR TX_INLINE_RESP TX_MAX_BATCH "
     "TX_MAX_BB TX_MAX_BUFS TX_MAX_CHUNK_SIZE TX_MAX_POLL TX_MAX_WR TX_MIN_INLINE TX_MIN_SGE "
     "TX_NUM_GET_BYTES TX_NUM_GET_OPS TX_POLICY TX_POLL_ALWAYS TX_QUEUE_LEN XGVMI_UMR_ENABLE"},
};

/// These vendors' settings depend on how OpenUCX was built, so any name that follows is taken.
constexpr std::string_view vendor_prefixes = "CUDA GDR_COPY ROCM ZE GAUDI UGNI";

/// Variables that OpenUCX's loader, environment modules and build scripts set.
constexpr std::string_view bystanders =
    "CONFIG_DIR DIR HOME ROOT PATH PREFIX INSTALL_DIR INSTALL_PATH VERSION BIN INC INCLUDE LIB "
    "LIBS CFLAGS LDFLAGS";

constexpr std::string_view client_prefixes = "MPI OSHMEM";

bool has_word(std::string_view words, std::string_view word)
{
    for (size_t at = words.find(word); at != std::string_view::npos;
         at = words.find(word, at + 1)) {
        const size_t end = at + word.size();
        if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) {
            return true;
        }
    }
    return false;
}

/// Whether `name` is one of `prefixes`, an underscore, and something that `accepts` takes.
template <typename Predicate>
bool follows_prefix(std::string_view name, std::string_view prefixes, Predicate accepts)
{
    for (size_t at = name.find('_'); at != std::string_view::npos; at = name.find('_', at + 1)) {
        if (has_word(prefixes, name.substr(0, at)) && accepts(name.substr(at + 1))) {
            return true;
        }
    }
    return false;
}

void add_with_prefixes(const Family& family, std::string_view name, std::vector<std::string>& names)
{
    for (const std::string_view prefix : split(family.prefixes, ' ')) {
        names.emplace_back(prefix).append("_").append(name);
    }
}

} // namespace

bool knows(std::string_view name)
{
    const auto belongs_to = [&](const Family& family) {
        return follows_prefix(name, family.prefixes,
                              [&](std::string_view rest) { return has_word(family.names, rest); });
    };
    return has_word(general_names, name) ||
           std::any_of(std::begin(families), std::end(families), belongs_to) ||
           follows_prefix(name, vendor_prefixes,
                          [](std::string_view rest) { return !rest.empty(); });
}

bool is_bystander(std::string_view name)
{
    return has_word(bystanders, name) || follows_prefix(name, client_prefixes, knows);
}

std::vector<std::string> with_transports(std::string_view name)
{
    std::vector<std::string> names;
    for (const Family& family : families) {
        if (has_word(family.names, name)) {
            add_with_prefixes(family, name, names);
        }
    }
    return names;
}

void add_all_names(std::vector<std::string>& names)
{
    const std::vector<std::string_view> general = split(general_names, ' ');
    names.insert(names.end(), general.begin(), general.end());
    for (const Family& family : families) {
        for (const std::string_view name : split(family.names, ' ')) {
            add_with_prefixes(family, name, names);
        }
    }
}

} // namespace weft::openucx
