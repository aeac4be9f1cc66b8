// The edge of a vendor's module, at which exceptions become results. The files of this folder are
// compiled into each module, and not into the library.
#pragma once

#include "uct/api/device.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace weft::uct::kit {

/// The library's, from the moment that the module is opened.
inline DeviceServices services;

inline void log(ucs_log_level_t level, const char* text)
{
    services.log(level, text);
}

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

/// For clean-up, which has no caller to report a failure to.
void warn_on_failure(const Result& result) noexcept;

template <class Action>
void guarded_clean_up(const Action& action) noexcept
{
    warn_on_failure(guarded(action));
}

/// The module's one object of a type. It is never destroyed, since exit handlers and other threads
/// may use it to the very end.
template <class Object, class... Arguments>
Object& singleton(const Arguments&... arguments)
{
    static auto* const only = new Object(arguments...);
    return *only;
}

/// What a module knows of each context or allocation. It is used as a singleton().
template <class Value>
struct LockedMap {
    std::mutex mutex;
    std::map<std::uint64_t, Value> entries;
};

// For each of a driver's calls: a member of `calls`, and its binding from `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WEFT_DECLARE_CALL(name) decltype(&::name) name;
#define WEFT_BIND_CALL(name) library.bind(#name, calls.name);

/// A vendor's shared library, which is bound at run time so that the module loads without it.
struct Library {
    /// Throws "cannot load `what`" if it is not there.
    static Library open(const char* name, const char* what, const char* remedy);

    /// A function that is not required is null if it is missing.
    template <class Function>
    void bind(const char* function_name, Function& function, bool is_required = true) const
    {
        function = reinterpret_cast<Function>(find(function_name, is_required));
    }

    void* find(const char* function, bool is_required) const;

    void* handle;
    const char* name;
    const char* remedy; ///< For one that lacks a function.
};

/// What one of a driver's codes tells the user.
struct Meaning {
    int code;
    Status status;
    const char* remedy = "";
    const char* cause = "the driver failed"; ///< For a driver that has no texts of its own.
};

inline Meaning meaning_of(int code, std::span<const Meaning> known)
{
    const auto found = std::ranges::find(known, code, &Meaning::code);
    return found != known.end() ? *found : Meaning{code, UCS_ERR_IO_ERROR};
}

/// For a buffer of which its allocation holds only `available` bytes.
[[noreturn]] void throw_overrun(std::uint64_t address, std::size_t length, std::size_t available);
[[noreturn]] void refuse_import(const char* why);
[[noreturn]] void refuse_dmabuf(const std::string& why, const char* remedy = "");

/// Throws unless the allocation holds the whole range, and the range is not empty.
void require_within(const Allocation& allocation, std::uint64_t address, std::size_t length);

/// Throws unless what is at an allocation's address `now` is what was there.
void require_unchanged(const Allocation& allocation, const Allocation& now);

} // namespace weft::uct::kit
