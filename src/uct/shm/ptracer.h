// Keeps the cross-process copy under Yama's ptrace_scope=1.
//
// There a process is open only to its ancestors, and to the one "ptracer" that it names, with all
// that one's descendants. So it names the nearest ancestor that it shares with its peers, if that
// belongs to its job (job.h). The name replaces any that the application gave, and none can be read
// back. Hence each side first tries the other, and only one that turns out to be closed names any.
#pragma once

#include "ucs/os/birthplace.h"
#include "ucs/os/service.h"
#include "uct/api/connector.h"

namespace weft::uct::shm {

/// kernel.yama.ptrace_scope, or 0 if there is no Yama.
int ptrace_scope();

/// One context's share in the process's grant, which is withdrawn with the last share.
class Ptracer : NonMovable {
public:
    Ptracer(Service& service, bool allows_copy, bool may_grant);
    ~Ptracer();

    /// Whether a caller should be put through a trial.
    bool needs_trial() const { return allows_copy_ && ptrace_scope() == 1; }
    /// Costs one round trip. It comes after both sides' proofs of the secret, and ends before
    /// either makes its link, whose probe therefore finds the grants in place.
    std::unique_ptr<PathProbe> start_trial(const Fd& socket, bool is_caller,
                                           const PathProbe::Done& done) const;

private:
    class Trial;

    Service& service_;
    bool allows_copy_;
    bool may_grant_;
    Birthplace birthplace_;
};

} // namespace weft::uct::shm
