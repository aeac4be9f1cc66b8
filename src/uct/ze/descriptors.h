// The DMA-BUF descriptors that the driver gives, as exports and inside IPC handles.
#pragma once

#include "ucs/os/fd.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace weft::uct::ze {

/// Takes what the driver gave when it was asked twice for one allocation's descriptor.
///
/// The specification does not say who closes it. A driver that gives the same one twice keeps it,
/// and would go on giving its number, by then some other file's, if it were closed here.
inline Fd own_descriptor_of(int first, int second)
{
    const std::array given_away{Fd(first != second ? first : -1),
                                Fd(first != second ? second : -1)};
    return Fd::or_throw(fcntl(first, F_DUPFD_CLOEXEC, 0), "keep a DMA-BUF descriptor");
}

/// A DMA-BUF allows just these two seeks.
inline std::uint64_t length_of(const Fd& dmabuf)
{
    const off_t end = lseek(dmabuf.get(), 0, SEEK_END);
    lseek(dmabuf.get(), 0, SEEK_SET);
    return std::max<off_t>(end, 0);
}

} // namespace weft::uct::ze
