// The application's data as a stream of bytes, whatever its datatype.
#pragma once

#include "ucp/core/boundary.h"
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
inline bool is_plain(const ucp_request_param_t& params, std::size_t count, std::size_t& length)
{
    length = count;
    if (!has(params, UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE)) [[likely]] {
        return true;
    }
    const auto memory = value_or(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE, params.memory_type);
    const ucp_datatype_t type = datatype_of(params);
    return is_contiguous(type) && !__builtin_mul_overflow(count, element_size(type), &length) &&
           (memory == UCS_MEMORY_TYPE_HOST || memory == UCS_MEMORY_TYPE_UNKNOWN);
}

/// Throws unless this build can reach memory of that type. Unknown memory is the host's.
void require_host_memory(ucs_memory_type_t type);

/// It is read or written once, from start to end. It has no destructor, since it lies in requests
/// that may be the caller's memory: finish() ends it.
class Buffer {
public:
    enum class Use { read, write };

    /// Throws if the datatype or the memory type cannot be used.
    void open(const void* data, std::size_t count, const ucp_request_param_t& params, Use use)
    {
        data_ = const_cast<void*>(data);
        if (!is_plain(params, count, length_)) [[unlikely]] {
            open_other(count, params, use);
        }
    }

    void open(MutableBytes bytes)
    {
        data_ = bytes.data();
        length_ = bytes.size();
    }

    void finish()
    {
        if (kind_ == Kind::generic) [[unlikely]] {
            finish_generic();
        }
    }

    bool is_contiguous() const { return kind_ == Kind::contiguous; }
    bool is_generic() const { return kind_ == Kind::generic; }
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

    /// Reads into `to`, which must not be longer than left(). A generic type may give less.
    std::size_t pack_some(MutableBytes to);
    /// Fills `to`. False if a generic type stopped short.
    [[nodiscard]] bool pack(MutableBytes to);

    /// Writes `from`, which must not be longer than left().
    [[nodiscard]] Status unpack(Bytes from)
    {
        if (!is_contiguous()) [[unlikely]] {
            return unpack_other(from);
        }
        copy_bytes(static_cast<std::byte*>(data_) + position_, from);
        position_ += from.size();
        return UCS_OK;
    }

private:
    enum class Kind : std::uint8_t { contiguous, iov, generic };

    void open_other(std::size_t count, const ucp_request_param_t& params, Use use);
    void finish_generic();
    MutableBytes scattered_run();
    Status unpack_other(Bytes from);

    void* data_ = nullptr; ///< The bytes, the current IOV entry, or a generic type's state.
    std::size_t length_ = 0;
    std::size_t position_ = 0;
    Kind kind_ = Kind::contiguous;
    union {
        std::size_t entry_start_; ///< The position at which the current IOV entry begins.
        const ucp_generic_dt_ops_t* generic_;
    };
};

} // namespace weft::ucp
