// What a test can ask of the stand-in verbs library. Devices are numbered from 0, and ports from 1.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// Replaces the devices, and undoes every other control. README.md explains the text, and null
/// means that of VERBS_DOUBLE_DEVICES, or else "ib;ib". Call it while no device is open.
void verbs_double_reset(const char* devices = nullptr);

/// Loses, or again delivers, all packets between two devices, or between two of their ports.
/// A device can be cut from itself.
void verbs_double_cut(unsigned device_a, unsigned device_b, bool cut = true, unsigned port_a = 0,
                      unsigned port_b = 0);
void verbs_double_set_port(unsigned device, unsigned port, bool active);
/// While held, work is accepted and none is carried out.
void verbs_double_hold(bool held);
/// Beyond this many bytes of registered pages, ibv_reg_mr fails with ENOMEM. With no room
/// left, so does making a queue pair or a completion queue.
void verbs_double_limit_locked(std::size_t bytes);
/// Has a call, such as "ibv_post_send", fail with `error` once `after` more have succeeded. An
/// error of 0 undoes that.
void verbs_double_fail(const char* name, int error, unsigned after = 0);

/// How often a call has been made since the reset.
std::uint64_t verbs_double_calls(const char* name);
/// The offences since the last call, a line each. The text lasts until the next.
const char* verbs_double_take_offences();

struct VerbsDoubleCounters {
    std::uint64_t bytes_sent; ///< Payload that left the device, which for a read is the target's.
    std::uint64_t bytes_received;
    std::uint64_t dmabuf_bytes; ///< Read or written through a DMA-BUF.
    std::uint64_t post_calls;   ///< Of ibv_post_send.
    std::uint64_t requests;
    std::uint64_t signalled;
    std::uint64_t inlined;
    std::uint64_t sends; ///< These four count what was carried out, at the initiator.
    std::uint64_t writes;
    std::uint64_t reads;
    std::uint64_t atomics;
    std::uint64_t stalls;        ///< Requests that found the receive queue empty.
    std::uint64_t registrations; ///< Of both kinds.
    std::uint64_t dmabuf_registrations;
    std::uint64_t mlx5_qps;          ///< Made by mlx5dv_create_qp.
    std::uint64_t mlx5_create_flags; ///< The union of their flags.
    std::uint64_t live_objects;      ///< Of every kind, from contexts on.
    std::uint64_t live_qps;
    std::uint64_t live_mrs;
    std::uint64_t locked_bytes;
};

/// Of one device, or of all.
VerbsDoubleCounters verbs_double_counters(int device = -1);
}
