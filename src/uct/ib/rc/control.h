// What the two sides of an RDMA connection tell each other over the socket of their handshake.
//
// First a PathProbe finds the paths that work:
//
//     caller                                answerer
//        | <--------- PortTable ------------ |
//        | -- propose, for some candidate -> |   and again, until each rail has a path
//        | <------ accept or refuse -------- |
//        | ........ an empty write ........> |   over RDMA
//        | ------- choose, if it came -----> |
//        | ------------- done -------------> |
//
// Then the socket belongs to an RcConnection, which proposes each of its queue pairs likewise.
#pragma once

#include "uct/ib/common/context.h"
#include "uct/ib/rc/queue_pair.h"

namespace weft::uct::ib {

struct Control {
    enum Kind : std::uint32_t {
        propose,
        accept,
        refuse,
        choose,
        done,
        ready,  ///< The queue pair for messages is connected at the caller's end too.
        closing ///< The sender's memory can no longer be reached, but its messages may still come.
    };

    Kind kind;
    std::uint32_t slot = 0; ///< Which of the queue pairs: a rail, or the one for messages.
    QpAddress queue = {};
    Path path = {}; ///< In a probe, as the caller sees it.
};

/// Finds the paths to a peer by sending over them, since a port that is up proves nothing. Its
/// Result::paths points to Paths, one for each rail.
std::unique_ptr<PathProbe> start_path_probe(IbContext& context, const Socket& socket,
                                            bool is_caller, PathProbe::Done done);

} // namespace weft::uct::ib
