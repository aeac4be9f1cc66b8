// The interface to one GPU vendor's driver. Caching, batching and staging are above it, in uct/gpu.
//
// A vendor is a module with its own C++ run time, so only plain data crosses this interface, and no
// exception. Any thread may call anything, even one that has never used the driver. Each call
// selects the context that it needs, and then restores exactly what the thread had, including none.
// If the context cannot be read or set, the call fails before it does anything.
//
// The application may be capturing a graph on any thread, so each call first lets its own thread
// make the calls that a capture forbids, and afterwards restores that too.
//
// One of the application's kernels may be waiting for a message. So no call waits for the device's
// other work, or makes the driver do so, unless its comment says "May wait for kernels".
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/error.h"
#include "ucs/config/setting.h"

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>

#include <array>
#include <bit>
#include <chrono>

namespace weft::uct {

/// A status, and after a failure a text that names the thing, the cause and any remedy.
/// The text is valid until the thread's next call to the module.
struct [[nodiscard]] Result {
    Status status = UCS_OK;
    /// With a remedy, `reason` is "cause; remedy". Otherwise this is 0.
    std::uint16_t cause_length = 0;
    const char* reason = "";

    std::string_view cause() const
    {
        return cause_length != 0 ? std::string_view(reason, cause_length) : reason;
    }
    std::string_view remedy() const { return cause_length != 0 ? reason + cause_length + 2 : ""; }
};

/// The driver's context in which some memory is used.
struct GpuContext {
    void* handle;
    std::uint64_t id; ///< Never reused, unlike the handle.

    bool operator==(const GpuContext&) const = default;
};

/// What a range of device memory lies in: one allocation, or adjacent ones that it spans.
struct Allocation {
    ucs_memory_type_t type;
    GpuContext context;
    std::uint64_t base;
    std::uint64_t length;
    std::uint64_t id;        ///< Changes when any of this memory is freed and its address reused.
    const char* unshareable; ///< A static text: why no other process can import it. Or null.
    /// The application's "synchronous" copies and fills of it, such as cudaMemcpy and cudaMemset,
    /// may have returned before they finished. Device::synchronize_memops must precede its use.
    bool has_async_memops = false;
    /// has_async_memops stays true after registration, since the driver has no way to change it.
    bool keeps_async_memops = false;
    /// Its export needs no descriptor, and other hosts of its NVLink domain can import it.
    bool has_fabric_handle = false;
};

/// The ID of an allocation that goes on into one more mapping. It is one-to-one in each ID, so a
/// change in any mapping changes the ID of the whole. Peers compute it too.
constexpr std::uint64_t join_ids(std::uint64_t so_far, std::uint64_t next)
{
    return std::rotl(so_far * 0x9e3779b97f4a7c15, 31) ^ next;
}

/// An exported allocation, or one mapping of it if it has several.
struct SharedPart {
    std::uint64_t length;
    std::array<std::byte, 184> handle; ///< Opaque. It goes to a peer, so no byte is left unset.
};

/// A peer's part as this process sees it.
struct Imported {
    std::uint64_t base;
    void* state; ///< The vendor's own.
};

struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::uint64_t length;
};

/// A recallable submission with this much patience is given back without a launch, which would have
/// begun this process's turn on the GPU anew.
constexpr std::chrono::microseconds no_patience{1};

/// A private stream that waits for no other. One thread at a time calls it.
class DeviceQueue {
public:
    /// Starts copies between memory of this queue's context, imports into it, and pinned host
    /// memory, as one submission. They run in no order, even with those of earlier submissions.
    /// The list may be reused at once. After a failure some may have started all the same, so the
    /// submission is counted, and finishes when they have. It may wait if many are unfinished.
    virtual Result submit(std::span<const Copy> copies) = 0;

    /// Raises `finished` to the number of leading submissions whose bytes are visible to every
    /// stream and to the host.
    /// After a failure nothing is under way any more, and all count as finished.
    /// A query or a wait that the driver only refuses, as during a capture, finishes nothing.
    virtual Result poll(std::uint64_t& finished) = 0;

    /// Has the eventfd written once all that was submitted has finished, and perhaps sooner.
    virtual Result signal_when_idle(int eventfd) = 0;

    // Copies within a GPU need its SMs, which the application's kernels may keep for a long time.

    /// Whether it is worth making the next submission one that can be recalled.
    virtual bool can_recall() { return false; }
    /// As submit(), but if it has not started after `patience` it may finish with its copies not
    /// done. Nothing tells a wait for the SMs from one for the process's turn on the GPU.
    virtual Result submit_recallable(std::span<const Copy> copies,
                                     std::chrono::microseconds /*patience*/)
    {
        return submit(copies);
    }
    /// As poll(), for a caller that can do nothing about a recall. Unless the worker sleeps, and so
    /// can be woken, a submission is better left to run when it can.
    virtual Result poll_unattended(std::uint64_t& finished) { return poll(finished); }
    /// Whether one of the submissions that the last poll finished was recalled.
    virtual bool was_recalled(std::uint64_t /*submission*/) const { return false; }
    /// Whether the SMs have been taken ever since a submission was recalled.
    virtual bool is_stalled() { return false; }

    /// Waits for what is under way, signals included. Safe after the context has been destroyed.
    virtual void destroy() = 0;

protected:
    ~DeviceQueue() = default;
};

/// A place in one of the application's streams, at which that waits for the host. While it does,
/// the queues of its context make progress whatever else the application gives the driver. One
/// thread at a time calls it, except that enqueue() may overlap poll(), release() and
/// check_health().
class StreamGate {
public:
    enum class Event : std::uint8_t {
        none,
        arrived, ///< The stream has done its earlier work, and waits for release().
        over     ///< It has gone on, or if the gate was captured, the graph has been destroyed.
    };

    /// Whether it goes into a graph, each of whose launches will arrive at it.
    virtual bool is_captured() const = 0;
    /// Puts it in its stream, once. It blocks while the stream's queue is full.
    virtual Result enqueue() = 0;
    /// It makes no call to the driver. After `arrived`, the next call follows the release.
    virtual Event poll() = 0;
    /// Lets the stream go on. False if copies that it has taken are unfinished: call it again.
    virtual bool release() = 0;
    /// Fails if the stream will never arrive or go on.
    virtual Result check_health() = 0;
    /// A stream that has yet to pass it will do so without waiting.
    virtual void destroy() = 0;

protected:
    ~StreamGate() = default;
};

/// What the settings say about an allocation. A vendor ignores what it has no setting for.
struct AllocOptions {
    /// The export that has to be asked for in advance: CUDA's fabric, or Level Zero's DMA-BUF.
    Ternary exportable;
    std::size_t ordinal = 0; ///< The GPU, for a driver in which a thread has no current one.
    /// Asks for the plainest memory that peers can import, in this context and without a wait.
    const GpuContext* context = nullptr;
    /// With `context`: a stream may be waiting for the caller, which must then not wait for it.
    bool has_gates = false;
    /// No peer will use it, so a short one need not take a whole unit of shareable memory.
    bool is_private = false;
};

/// Who will touch some device memory.
enum class Exposure : std::uint8_t {
    transfer,    ///< One operation, whose call the application is making.
    registration ///< Peers and adapters, and operations that skip classify(), at any later time.
};

enum class Accessor : std::uint8_t {
    queues,
    kernels ///< The application's. Only a vendor that has the device-side API is asked.
};

/// "No context" below means none that takes a GPU's memory or time, which Level Zero's do not.
class Device {
public:
    /// Starts the driver but makes no context, and describes each GPU in a line of `text`.
    /// Fails with the reason if there is none.
    virtual Result describe(std::span<char> text) = 0;

    /// Leaves `type` as UCS_MEMORY_TYPE_HOST for memory that is not this vendor's, pinned host
    /// memory included. It neither starts the driver nor, for host memory, makes a context.
    /// It is on the message path. A range that begins on a device and leaves it is an error.
    virtual Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) = 0;

    /// A number other than 0 that is the same for a GPU in every process of this host. GPUs that
    /// the module cannot tell apart have the same one.
    virtual Result identify_gpu(const GpuContext& context, std::uint64_t& gpu) = 0;

    /// Returns once the application's earlier "synchronous" copies and fills of the allocation have
    /// finished. For a registration, later ones must also finish before they return, unless
    /// keeps_async_memops is set, and it may wait for kernels. For a transfer it is on the message
    /// path, and waits only for work that may be ahead of such a copy. It is called on the
    /// application's thread, if has_async_memops is set.
    virtual Result synchronize_memops(const Allocation& allocation, Exposure exposure) = 0;

    /// Loads the kernels that speed up a context's queues, which work without them until then. Null
    /// means the thread's current context if it has one, and starts neither driver nor context.
    /// Only ucp_init and ucp_mem_map call it. May wait for kernels, once for each context.
    virtual void prepare(const GpuContext* context) = 0;

    /// Waits for a moment at which no kernel runs there, as far as the driver can tell that without
    /// holding up other threads. A thread of the library's calls it before it closes imports or
    /// unpins, since drivers do hold up every thread while those wait. May wait for kernels.
    virtual void await_idle(const GpuContext& context) = 0;

    /// Fails if the context cannot reach this range of the process's own device memory that way.
    virtual Result check_access(const GpuContext& context, Accessor accessor, Bytes range) = 0;

    /// In the thread's current context, or else the first device's primary one. The allocation's
    /// length is what was mapped.
    virtual Result allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options,
                            Allocation& allocation) = 0;
    /// Frees what allocate() gave. May wait for kernels.
    virtual void release(const Allocation& allocation) = 0;

    /// Lets the context's queues copy to and from whole pages of this process's memory.
    virtual Result pin_host(const GpuContext& context, MutableBytes pages) = 0;
    /// May wait for kernels.
    virtual void unpin_host(const GpuContext& context, MutableBytes pages) = 0;

    /// `allocation` is what classify() gives for one byte, so it is one mapping. The descriptor is
    /// the caller's to close, or -1. It keeps nothing that would hold the memory.
    virtual Result export_memory(const Allocation& allocation, SharedPart& part,
                                 int& descriptor) = 0;
    /// Maps another process's part. The descriptor stays the caller's.
    virtual Result import_memory(const GpuContext& context, const SharedPart& part, int descriptor,
                                 Imported& imported) = 0;
    /// Maps whole imports once more, one after the other, for kernels that take them as one buffer.
    /// The result is an import too.
    virtual Result join_imports(const GpuContext& context, std::span<const Bytes> imports,
                                Imported& joined) = 0;
    /// May wait for kernels.
    virtual void close_import(const GpuContext& context, const Imported& imported) = 0;

    /// Fails with UCS_ERR_UNSUPPORTED if there is a GPU that is known not to export DMA-BUF.
    /// It may start the driver.
    virtual Result check_dmabuf_support() = 0;
    /// A DMA-BUF descriptor that the caller closes, in which the range begins at `offset`. It fails
    /// unless the descriptor is sure to hold the range's bytes, or the application vouches for it.
    virtual Result export_dmabuf(const Allocation& allocation, std::uint64_t address,
                                 std::size_t length, bool is_vouched_for, int& descriptor,
                                 std::uint64_t& offset) = 0;

    virtual Result open_queue(const GpuContext& context, DeviceQueue*& queue) = 0;

    /// Makes what gates need in the context of one of the application's streams, and gives that
    /// context. May wait for kernels, once for each context.
    virtual Result prepare_stream(void* stream, GpuContext& context) = 0;
    /// After that. The gate is not in the stream yet.
    virtual Result make_gate(void* stream, StreamGate*& gate) = 0;

protected:
    ~Device() = default;
};

/// The library's functions that a module may call. They outlive the module.
struct DeviceServices {
    static constexpr unsigned current_version = 7;

    unsigned version;
    void (*log)(ucs_log_level_t level, const char* text);
    /// How many the process has ever loaded. Unlike dl_iterate_phdr, it is safe beside a fork.
    unsigned long long (*count_libraries)();
};

/// A module's one export. It loads the vendor's driver if the process has not, and does not start
/// it. The device lives as long as the process.
using DeviceEntry = Result (*)(const DeviceServices& services, Device*& device);
constexpr const char* device_entry_name = "weft_open_device";

} // namespace weft::uct
