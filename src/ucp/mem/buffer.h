// The application's data as a stream of bytes, whatever its datatype.
#pragma once

#include "ucp/base/segments.h"
#include "ucp/mem/devices.h"
#include "ucs/os/string_move.h"

namespace weft::ucp {

constexpr ucp_datatype_t byte_type = ucp_dt_make_contig(1);

inline ucp_datatype_t datatype_of(const ucp_request_param_t& params)
{
    return value_or(params, UCP_OP_ATTR_FIELD_DATATYPE, params.datatype, byte_type);
}

inline bool is_contiguous(ucp_datatype_t type)
{
    return (type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
}

inline std::size_t element_size(ucp_datatype_t contiguous)
{
    return contiguous >> UCP_DATATYPE_SHIFT;
}

/// Whether the parameters describe contiguous host memory, and if so its length in bytes.
template <bool at_a_glance = false>
[[gnu::always_inline]] inline bool is_plain(Devices& devices, const void* data, std::size_t count,
                                            const ucp_request_param_t& params, std::size_t& length)
{
    length = count;
    if (has(params, UCP_OP_ATTR_FIELD_DATATYPE) &&
        (!is_contiguous(params.datatype) ||
         __builtin_mul_overflow(count, element_size(params.datatype), &length))) {
        return false;
    }
    return devices.is_known_host<at_a_glance>(data, length, params);
}

/// Segments with their type of memory, and the device copies that are under way for them. It has no
/// destructor, since it lies in requests that may be the caller's memory: finish() ends it.
class Buffer : public Segments {
public:
    enum class Use { read, write };

    Buffer() {} // NOLINT(modernize-use-equals-default): the union is left as it is

    /// Throws if the datatype or the memory cannot be used.
    void open(Devices& devices, const void* data, std::size_t count,
              const ucp_request_param_t& params, Use use);
    /// Only for its length, whatever memory it is in.
    void open_layout(const void* data, std::size_t count, const ucp_request_param_t& params,
                     Use use);

    /// Host memory, unless set_location() follows.
    using Segments::open;
    void set_location(Devices& devices, const Location& location);
    /// The next `length` bytes of a contiguous buffer.
    void open_part_of(Buffer& whole, std::size_t length);

    void finish()
    {
        if (is_generic()) [[unlikely]] {
            finish_generic();
        }
    }

    bool is_on_device() const { return memory_ != UCS_MEMORY_TYPE_HOST; }
    ucs_memory_type_t memory_type() const { return static_cast<ucs_memory_type_t>(memory_); }

    /// Host memory in which up to `most` of the next bytes can be written, and then landed().
    MutableBytes landing(std::size_t most);
    void landed(std::size_t length);

    /// For a buffer on a device: the next bytes are in a slice from reserve_landing.
    void landed_in(const uct::gpu::Slice& slice);

    /// Reads host memory into `to`, which must not be longer than left(). A generic type may give
    /// less.
    std::size_t pack_some(MutableBytes to);
    /// Fills `to`. False if a generic type stopped short.
    [[nodiscard]] bool pack(MutableBytes to);

    /// Writes `from`, which must not be longer than left(). On a device the bytes arrive later.
    [[nodiscard, gnu::always_inline]] Status unpack(Bytes from)
    {
        if (!is_contiguous() || is_on_device()) [[unlikely]] {
            return unpack_other(from);
        }
        copy_many_bytes(static_cast<std::byte*>(data_) + position_, from);
        position_ += from.size();
        return UCS_OK;
    }

    // Only for a buffer on a device. Its copies all go by one stream at a time.

    /// False if some of its copies are unfinished. With `must_wait` it waits for them.
    bool end_device_copies(bool must_wait);
    /// Of the copies that have finished.
    Status device_status() const;
    /// `function` runs in the progress call that finds them all finished.
    void notify_after_device_copies(void (*function)(void*), void* argument);
    /// Whether a copy of the other buffer could go in the same submission as one of this.
    bool is_on_same_device(const Buffer& other) const
    {
        return memory_ == other.memory_ && device_.staging == other.device_.staging;
    }

    /// For bytes that nobody waits for, which might otherwise be held for a millisecond.
    void submit_uploads_soon() const { staging().h2d.submit_soon(); }

    uct::gpu::StagingContext& staging() const { return *device_.staging; }
    Location location() const;
    bool has_fabric_handle() const { return is_on_device() && device_.has_fabric_handle; }
    std::uint64_t mark() const { return device_.mark; }
    /// Runs `add`, which adds copies to `stream` and returns their mark, or 0 if it added none.
    template <class Add>
    bool add_copies(uct::gpu::CopyStream& stream, Add add)
    {
        if (std::exchange(device_.stream, &stream) != &stream) {
            device_.failures = stream.failures();
            device_.mark = 0;
        }
        const std::uint64_t mark = add();
        device_.mark = mark != 0 ? mark : device_.mark;
        return mark != 0;
    }

private:
    struct Waiter : uct::Completion {
        Waiter() {} // NOLINT: filled as it is used, since zeroing it slows each put
        void (*function)(void*);
        void* argument;
    };
    struct OnDevice {
        uct::gpu::StagingContext* staging;
        std::uint64_t base, length, id; ///< Of its allocation.
        const char* unshareable;
        bool has_fabric_handle;
        std::uint32_t failures = 0; ///< The stream's, before this buffer used it.
        uct::gpu::CopyStream* stream = nullptr;
        std::uint64_t mark = 0;
        Waiter waiter{};
    };

    void locate_entries(Devices& devices, std::size_t count, const ucp_request_param_t& params);
    void finish_generic();
    Status unpack_other(Bytes from);

    std::uint8_t memory_ = UCS_MEMORY_TYPE_HOST;
    union { // By layout and memory type. Host memory pays for neither.
        const ucp_generic_dt_ops_t* generic_;
        OnDevice device_;
    };
};

} // namespace weft::ucp
