// Where a link's threads land payloads ahead of their turn, as uct::Sink::place describes.
#pragma once

#include "ucp/session/session.h"

#include <deque>

namespace weft::ucp {

/// For one lane. Host memory is written where it lies, and a device's through pinned fragments.
/// It must outlive the link's threads.
class Placements : NonMovable {
public:
    ~Placements();

    /// A place for up to `most` of the next bytes of a buffer that is not generic.
    uct::Placement reserve(Buffer& buffer, std::size_t most);
    /// The oldest place has been filled. Its bytes are the next of `buffer`, unless that is null.
    void commit(Buffer* buffer);

    /// The whole of those two, for `data`. The second is false if the piece was malformed.
    uct::Placement place_data(Session& session, const uct::Bulk& bulk);
    bool on_data_placed(Session& session, const uct::Bulk& bulk, std::size_t length);

private:
    struct Staged {
        std::uint64_t number;
        uct::gpu::Slice slice;
    };

    std::uint64_t reserved_ = 0;
    std::uint64_t committed_ = 0;
    std::deque<Staged> staged_;
};

} // namespace weft::ucp
