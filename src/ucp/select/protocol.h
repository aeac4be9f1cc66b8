// The ways in which an operation can move its bytes. <weft/ext.h> explains each name.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::ucp {

enum class Protocol : std::uint8_t {
    eager,
    eager_multi,
    rndv_mapped,
    rndv_get,
    rndv_put,
    rndv_link,
    rndv_staged,
    put_mapped,
    put_zcopy,
    put_link,
    put_staged,
    get_mapped,
    get_zcopy,
    get_link,
    get_staged,
    atomic_mapped,
    atomic_link,
    atomic_adapter,
    rndv_frag,
    put_peer,
    put_frag,
    get_peer,
    get_frag,
    rendezvous, ///< A sender's choice, which its receiver narrows to one of the rndv kinds.
    none
};

/// What moves a protocol's bytes.
enum class Engine : std::uint8_t {
    mapped,    ///< Loads and stores on a mapping of the peer's memory.
    rma,       ///< The Mover, which includes an adapter's atomics.
    gpu_ipc,   ///< A copy between two devices.
    streamed,  ///< Messages on the link, with or without staging.
    delegated, ///< A copy between two devices, which the peer's worker does.
    fabric     ///< A read over NVLink, by the GPU of the host that the bytes go to.
};

/// Those that really run, and so are counted.
constexpr std::size_t protocol_count = static_cast<std::size_t>(Protocol::rendezvous);

constexpr bool is_staged(Protocol protocol)
{
    return protocol == Protocol::rndv_staged || protocol == Protocol::put_staged ||
           protocol == Protocol::get_staged;
}

/// Whether the peer's worker takes part in the copy, and so may still turn it down.
constexpr bool may_be_refused(Engine engine)
{
    return engine == Engine::delegated || engine == Engine::fabric;
}

constexpr bool is_on_devices(Engine engine)
{
    return engine == Engine::gpu_ipc || may_be_refused(engine);
}

constexpr const char* name_of(Protocol protocol)
{
    constexpr std::array names{
        "eager",         "eager/multi",    "rndv/rkey_ptr",  "rndv/get/zcopy", "rndv/put/zcopy",
        "rndv/am",       "rndv/send/ppln", "put/mapped",     "put/zcopy",      "put/am",
        "put/ppln",      "get/mapped",     "get/zcopy",      "get/am",         "get/ppln",
        "atomic/mapped", "atomic/am",      "atomic/offload", "rndv/frag",      "put/peer",
        "put/frag",      "get/peer",       "get/frag",       "rndv",           "none"};
    return names[static_cast<std::size_t>(protocol)];
}

} // namespace weft::ucp
