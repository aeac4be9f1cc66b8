#include "uct/ib/common/library.h"

#include "ucs/base/text.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

namespace weft::uct::ib {

Library::Library(const char* name) : name_(name), handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL))
{
    if (handle_ == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, format("%s", dlerror()), format("install %s", name));
    }
}

void* Library::require(const char* symbol) const
{
    void* found = dlsym(RTLD_DEFAULT, symbol);
    found = found != nullptr ? found : dlsym(handle_, symbol);
    if (found == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, format("%s has no %s", name_, symbol),
                    "install rdma-core 34 or newer");
    }
    return found;
}

std::size_t locked_memory_limit()
{
    rlimit limit{};
    const bool is_limited =
        getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return is_limited ? limit.rlim_cur : SIZE_MAX;
}

Error verbs_error(std::string_view action, std::string_view device)
{
    const int cause = errno;
    const std::string attempt = std::string(action) + " on " + std::string(device);
    const std::size_t limit = locked_memory_limit();
    if ((cause == ENOMEM || cause == EPERM) && limit != SIZE_MAX) {
        return {UCS_ERR_EXCEEDS_LIMIT,
                format("cannot %s: the locked-memory limit is %s", attempt.c_str(),
                       size_text(limit).c_str()),
                "raise it with 'ulimit -l'"};
    }
    errno = cause;
    const Error error = errno_error(attempt);
    return {cause == ENOMEM ? UCS_ERR_EXCEEDS_LIMIT : error.status(), error.reason().cause,
            error.reason().remedy};
}

void make_non_blocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

void rearm(ibv_comp_channel* channel, ibv_cq* completions)
{
    ibv_cq* source = nullptr;
    void* unused = nullptr;
    while (verbs().get_cq_event(channel, &source, &unused) == 0) {
        verbs().ack_cq_events(source, 1);
    }
    ibv_req_notify_cq(completions, 0);
}

} // namespace weft::uct::ib
