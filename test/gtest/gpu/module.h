// The module under test through uct::Device, with each resource held by an object.
#pragma once

#include "fixture.h"
#include "uct/api/device.h"

#include <unistd.h>

namespace weft::test {

using uct::Allocation;
using uct::Copy;
using uct::Result;
using Queue = std::unique_ptr<uct::DeviceQueue, void (*)(uct::DeviceQueue*)>;

uct::Device& device();

/// Ends the test unless the call succeeded.
void succeed(const Result& result, Caller caller = Caller());
testing::AssertionResult fails(const Result& result, const std::string& reason = "");

Allocation classify(uint64_t address, size_t length, Caller caller = Caller());
Allocation classify(const Area& area, Caller caller = Caller());

Queue open_queue(const uct::GpuContext& context);
void await(const Queue& queue, uint64_t submitted);
void copy_in(const uct::GpuContext& context, const std::vector<Copy>& copies);

struct Allocated : Allocation {
    explicit Allocated(size_t length, Ternary exportable = Ternary::attempt,
                       ucs_memory_type_t type = plain.type())
        : Allocation{}
    {
        succeed(device().allocate(type, length, {exportable}, *this));
    }
    Allocated(const Allocated&) = delete;
    ~Allocated() { device().release(*this); }
};

struct Pinned : Area {
    Pinned(const uct::GpuContext& context, size_t capacity) : Area(host, capacity), context(context)
    {
        succeed(device().pin_host(context, pages()));
    }
    ~Pinned() { device().unpin_host(context, pages()); }

    MutableBytes pages() const { return {reinterpret_cast<std::byte*>(base()), size()}; }

    uct::GpuContext context;
};

struct Export {
    Export() = default;
    explicit Export(const Allocation& allocation)
    {
        succeed(device().export_memory(allocation, part, descriptor));
    }
    Export(const Export&) = delete;
    ~Export()
    {
        if (descriptor >= 0)
            close(descriptor);
    }

    Result import_to(const uct::GpuContext& context, uct::Imported& imported) const
    {
        return device().import_memory(context, part, descriptor, imported);
    }

    uct::SharedPart part{};
    int descriptor = -1;
};

/// The module's DMA-BUF for the payload of an area.
struct DmaBuf {
    DmaBuf(const Area& area, size_t payload, bool is_vouched_for = false);
    DmaBuf(const DmaBuf&) = delete;
    ~DmaBuf();

    /// What an adapter would read. Only a stand-in's descriptor can be read like this.
    Buffer contents() const;

    size_t length;
    int descriptor = -1;
    uint64_t offset = 0;
    Result result;
};

/// Blocks of many lengths, at every pair of alignments, with gaps that must stay blank.
void expect_list_is_copied(const uct::GpuContext& context, const Area& from, const Area& to);

/// Calls every function that one process can, on memory that is placed so.
void exercise(const Placement& placement);

/// Exports an allocation to a peer, which calls borrow() to read its middle and to overwrite it.
void lend(const Channel& peer, const Allocation& allocation);
void borrow(const Channel& owner);

} // namespace weft::test
