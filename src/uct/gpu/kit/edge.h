// The edge of a vendor's module, at which exceptions become results. The files of this folder are
// compiled into each module, and not into the library.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::kit {

void log(ucs_log_level_t level, const char* text);

/// The exception that is being handled, in a form that may leave the module.
Result current_failure() noexcept;

template <class Action>
Result guarded(const Action& action) noexcept
{
    try {
        action();
        return {};
    } catch (...) {
        return current_failure();
    }
}

/// For clean-up, which has nobody to tell but the log.
template <class Action>
void guarded_clean_up(const Action& action) noexcept
{
    if (const Result result = guarded(action); result.status != UCS_OK) {
        log(UCS_LOG_LEVEL_WARN, result.reason);
    }
}

/// Changes whenever the process has loaded a library.
unsigned long long count_libraries();

/// Throws if they are another release's.
void accept(const DeviceServices& services);

/// The whole of a module's entry point.
template <class VendorsDevice>
Result open_only(const DeviceServices& services, Device*& device) noexcept
{
    return guarded([&] {
        // Never destroyed: exit handlers and other threads may use it to the very end.
        // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): guarded() handles it
        static auto* const only = (accept(services), new VendorsDevice);
        device = only;
    });
}

/// A vendor's shared library, which is bound at run time so that the module loads without it.
struct Library {
    /// Throws "cannot load `what`" if it is not there.
    static Library open(const char* name, const char* what, const char* remedy);

    /// Null if it has no such function.
    void* find(const char* function) const;

    template <class Function>
    void bind(const char* function_name, Function& function) const
    {
        function = reinterpret_cast<Function>(require(function_name));
    }

    template <class Function>
    void bind_if_present(const char* function_name, Function& function) const
    {
        function = reinterpret_cast<Function>(find(function_name));
    }

    void* require(const char* function) const;

    void* handle;
    const char* name;
    const char* remedy; ///< For one that lacks a function.
};

/// For a buffer of which its allocation holds only `available` bytes.
[[noreturn]] void throw_overrun(const char* vendor, std::uint64_t address, std::size_t length,
                                std::size_t available);

/// Throws unless the allocation holds the whole range, and the range is not empty.
void require_within(const char* vendor, const Allocation& allocation, std::uint64_t address,
                    std::size_t length);

/// Throws unless what is at an allocation's address `now` is what was there.
void require_unchanged(const char* vendor, const Allocation& allocation, const Allocation& now);

/// Throws for a length that no GPU could allocate. Any other can be rounded up without overflow.
void require_plausible(const char* vendor, std::size_t length);

} // namespace weft::uct::kit
