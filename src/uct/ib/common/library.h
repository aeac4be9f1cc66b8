// rdma-core and libnuma, loaded only on a machine that has RDMA devices.
#pragma once

#include "ucs/os/fd.h"

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#ifdef WEFT_HAVE_LIBNUMA
#include <numa.h>
#endif

#include <memory>

namespace weft::uct::ib {

/// It stays loaded. Whatever is missing throws UCS_ERR_NO_DEVICE.
class Library {
public:
    explicit Library(const char* name);

    /// A preloaded replacement comes first, as it would in a program linked with the library.
    void* require(const char* symbol) const;

private:
    const char* name_;
    void* handle_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define WEFT_IMPORT(prefix, name)                                                                  \
    decltype(&prefix##name) name =                                                                 \
        reinterpret_cast<decltype(&prefix##name)>(from.require(#prefix #name))
// NOLINTEND(bugprone-macro-parentheses)

/// Posting and polling are inline in the header, and go straight to the device's provider.
struct Verbs {
    static constexpr const char* file = "libibverbs.so.1";

    Library from{file};
    WEFT_IMPORT(ibv_, get_device_list);
    WEFT_IMPORT(ibv_, free_device_list);
    WEFT_IMPORT(ibv_, get_device_name);
    WEFT_IMPORT(ibv_, open_device);
    WEFT_IMPORT(ibv_, close_device);
    WEFT_IMPORT(ibv_, query_device);
    WEFT_IMPORT(ibv_, query_port);
    WEFT_IMPORT(_ibv_, query_gid_table);
    WEFT_IMPORT(ibv_, alloc_pd);
    WEFT_IMPORT(ibv_, dealloc_pd);
    WEFT_IMPORT(ibv_, reg_mr_iova2);
    WEFT_IMPORT(ibv_, reg_dmabuf_mr);
    WEFT_IMPORT(ibv_, dereg_mr);
    WEFT_IMPORT(ibv_, create_comp_channel);
    WEFT_IMPORT(ibv_, destroy_comp_channel);
    WEFT_IMPORT(ibv_, create_cq);
    WEFT_IMPORT(ibv_, destroy_cq);
    WEFT_IMPORT(ibv_, get_cq_event);
    WEFT_IMPORT(ibv_, ack_cq_events);
    WEFT_IMPORT(ibv_, create_srq);
    WEFT_IMPORT(ibv_, destroy_srq);
    WEFT_IMPORT(ibv_, create_qp);
    WEFT_IMPORT(ibv_, modify_qp);
    WEFT_IMPORT(ibv_, destroy_qp);
    WEFT_IMPORT(ibv_, wc_status_str);
};

struct Mlx5 {
    Library from{"libmlx5.so.1"};
    WEFT_IMPORT(mlx5dv_, is_supported);
    WEFT_IMPORT(mlx5dv_, query_device);
    WEFT_IMPORT(mlx5dv_, create_qp);
};

struct RdmaCm {
    Library from{"librdmacm.so.1"};
    WEFT_IMPORT(rdma_, create_event_channel);
    WEFT_IMPORT(rdma_, destroy_event_channel);
    WEFT_IMPORT(rdma_, get_cm_event);
    WEFT_IMPORT(rdma_, ack_cm_event);
    WEFT_IMPORT(rdma_, event_str);
    WEFT_IMPORT(rdma_, create_id);
    WEFT_IMPORT(rdma_, destroy_id);
    WEFT_IMPORT(rdma_, bind_addr);
    WEFT_IMPORT(rdma_, listen);
    WEFT_IMPORT(rdma_, resolve_addr);
    WEFT_IMPORT(rdma_, resolve_route);
    WEFT_IMPORT(rdma_, create_qp);
    WEFT_IMPORT(rdma_, destroy_qp);
    WEFT_IMPORT(rdma_, connect);
    WEFT_IMPORT(rdma_, accept);
};

#ifdef WEFT_HAVE_LIBNUMA
struct Numa {
    Library from{"libnuma.so.1"};
    WEFT_IMPORT(numa_, available);
    WEFT_IMPORT(numa_, node_of_cpu);
    WEFT_IMPORT(numa_, distance);
};
#endif

#undef WEFT_IMPORT

/// Loads one of the tables above, once.
template <class Table>
const Table& loaded()
{
    static const Table table;
    return table;
}

/// Only after loaded<Verbs>() has succeeded, as it has wherever there is an adapter.
inline const Verbs& verbs() noexcept // NOLINT(bugprone-exception-escape)
{
    return loaded<Verbs>();
}

template <class T, class Result = int>
struct Destroy {
    Result (*function)(T*) = nullptr;
    void operator()(T* object) const { function(object); }
};

template <class T, class Result = int>
using Owned = std::unique_ptr<T, Destroy<T, Result>>;

/// As errno_error, but it names the locked-memory limit where that is the likely cause, and then
/// has the status UCS_ERR_EXCEEDS_LIMIT.
Error verbs_error(std::string_view action, std::string_view device);

/// Takes what a call made, or throws its error.
template <class T, class Result>
Owned<T, Result> own(T* object, Result (*destroy)(T*), std::string_view action,
                     std::string_view device)
{
    if (object == nullptr) {
        throw verbs_error(action, device);
    }
    return {object, {destroy}};
}

/// SIZE_MAX if there is none.
std::size_t locked_memory_limit();

void make_non_blocking(int fd);

/// Forgets the events of a non-blocking channel, and asks for one at the queue's next completion.
void rearm(ibv_comp_channel* channel, ibv_cq* completions);

} // namespace weft::uct::ib
