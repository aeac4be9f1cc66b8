// The application's data as a stream of bytes, whatever its datatype.
#pragma once

#include "ucp/mem/devices.h"
#include "ucs/base/bytes.h"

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

/// It is read or written once, from start to end. It has no destructor, since it lies in requests
/// that may be the caller's memory: finish() ends it.
class Buffer {
public:
    enum class Use { read, write };

    /// Throws if the datatype or the memory cannot be used.
    void open(Devices& devices, const void* data, std::size_t count,
              const ucp_request_param_t& params, Use use);
    /// Only for its length, whatever memory it is in.
    void open_layout(const void* data, std::size_t count, const ucp_request_param_t& params,
                     Use use);

    /// Host memory, unless put_on() follows.
    void open(MutableBytes bytes)
    {
        data_ = bytes.data();
        length_ = bytes.size();
    }

    void put_on(Devices& devices, const uct::gpu::Location& location);
    /// The next `length` bytes of a contiguous buffer.
    void open_part_of(Buffer& whole, std::size_t length);

    void finish()
    {
        if (kind_ == Kind::generic) [[unlikely]] {
            finish_generic();
        }
    }

    bool is_contiguous() const { return kind_ == Kind::contiguous; }
    bool is_generic() const { return kind_ == Kind::generic; }
    bool is_on_device() const { return memory_ != UCS_MEMORY_TYPE_HOST; }
    ucs_memory_type_t memory_type() const { return static_cast<ucs_memory_type_t>(memory_); }
    std::size_t length() const { return length_; }
    std::size_t position() const { return position_; }
    std::size_t left() const { return length_ - position_; }

    /// The next bytes that lie together in memory. Empty for a generic type.
    MutableBytes run()
    {
        return is_contiguous() ? MutableBytes(static_cast<std::byte*>(data_) + position_, left())
                               : scattered_run();
    }

    /// Moves past part of run().
    void skip(std::size_t length) { position_ += length; }

    /// Moves past `length` bytes of a type that is not generic, showing `visit` each run of them.
    template <class Visitor>
    void for_runs(std::size_t length, Visitor visit)
    {
        while (length != 0) {
            const MutableBytes part = run().first(std::min(run().size(), length));
            visit(part);
            skip(part.size());
            length -= part.size();
        }
    }

    /// Host memory in which up to `most` of the next bytes can be written, and then landed().
    MutableBytes landing(std::size_t most);
    void landed(std::size_t length);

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
        copy_bytes(static_cast<std::byte*>(data_) + position_, from);
        position_ += from.size();
        return UCS_OK;
    }

    // Only for a buffer on a device. Its copies all go by one lane at a time.
    uct::gpu::StagingContext& station() const { return *device_.station; }
    uct::Allocation allocation() const
    {
        return {memory_type(), station().gpu_context(), device_.base, device_.length,
                device_.id,    device_.unshareable};
    }
    uct::gpu::CopyStream* lane() const { return device_.lane; }
    std::uint64_t mark() const { return device_.mark; }
    void use(uct::gpu::CopyStream& lane)
    {
        if (std::exchange(device_.lane, &lane) != &lane) {
            device_.failures = lane.failures();
        }
    }
    void await(std::uint64_t mark) { device_.mark = mark; }
    /// Of the copies that have finished.
    Status device_status() const
    {
        return lane()->failures() == device_.failures ? UCS_OK : lane()->last_failure();
    }

private:
    enum class Kind : std::uint8_t { contiguous, iov, generic };

    void locate_entries(Devices& devices, std::size_t count, const ucp_request_param_t& params);
    void finish_generic();
    MutableBytes scattered_run();
    Status unpack_other(Bytes from);

    void* data_ = nullptr; ///< The bytes, the current IOV entry, or a generic type's state.
    std::size_t length_ = 0;
    std::size_t position_ = 0;
    Kind kind_ = Kind::contiguous;
    std::uint8_t memory_ = UCS_MEMORY_TYPE_HOST;
    union {
        std::size_t entry_start_; ///< The position at which the current IOV entry begins.
        const ucp_generic_dt_ops_t* generic_;
    };
    struct {
        uct::gpu::StagingContext* station;
        uct::gpu::CopyStream* lane;
        std::uint64_t mark;
        std::uint32_t failures;         ///< The lane's, before this buffer used it.
        std::uint64_t base, length, id; ///< Of its allocation.
        const char* unshareable;
    } device_;
};

} // namespace weft::ucp
