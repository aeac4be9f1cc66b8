#include "ucp/core/buffer.h"

#include <algorithm>
#include <utility>

namespace weft::ucp {
namespace {

struct alignas(UCP_DATATYPE_CLASS_MASK + 1) GenericType {
    ucp_generic_dt_ops_t ops;
    void* context;
};

GenericType* generic_of(ucp_datatype_t type)
{
    const bool is_generic = (type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC;
    return reinterpret_cast<GenericType*>(is_generic ? pointer_to(type - UCP_DATATYPE_GENERIC)
                                                     : nullptr);
}

std::size_t length_of(const ucp_dt_iov_t* entries, std::size_t count)
{
    require(entries != nullptr || count == 0, "an IOV datatype needs its list of entries");
    std::size_t length = 0;
    for (std::size_t i = 0; i < count; ++i) {
        require(!__builtin_add_overflow(length, entries[i].length, &length),
                "the IOV entries' lengths overflow");
    }
    return length;
}

} // namespace

void Buffer::open(Devices& devices, const void* data, std::size_t count,
                  const ucp_request_param_t& params, Use use)
{
    open_layout(data, count, params, use);
    if (kind_ == Kind::iov) {
        locate_entries(devices, count, params);
    } else if (is_contiguous()) {
        put_on(devices, devices.locate(data, length_, params));
    }
}

void Buffer::put_on(Devices& devices, const uct::gpu::Location& location)
{
    if (location.vendor != nullptr && length_ != 0) {
        const uct::Allocation& in = location.allocation;
        device_ = {&devices.stager.context_for(location),
                   nullptr,
                   0,
                   0,
                   in.base,
                   in.length,
                   in.id,
                   in.unshareable};
        memory_ = static_cast<std::uint8_t>(location.allocation.type);
    }
}

void Buffer::open_part_of(Buffer& whole, std::size_t length)
{
    open(whole.run().first(length));
    memory_ = whole.memory_;
    if (is_on_device()) {
        device_ = whole.device_;
        device_.lane = nullptr;
        device_.mark = 0;
    }
}

void Buffer::locate_entries(Devices& devices, std::size_t count, const ucp_request_param_t& params)
{
    std::optional<uct::gpu::Location> last;
    for (const auto& [start, length] : std::span(static_cast<const ucp_dt_iov_t*>(data_), count)) {
        if (length == 0 || (last && holds(*last, start, length))) {
            continue;
        }
        const uct::gpu::Location next = devices.locate(start, length, params);
        require(!last || (last->allocation.type == next.allocation.type &&
                          last->allocation.context == next.allocation.context),
                "the entries of an IOV must all be in one type of memory, on one device");
        last = next;
    }
    put_on(devices, last.value_or(uct::gpu::Location{}));
}

void Buffer::open_layout(const void* data, std::size_t count, const ucp_request_param_t& params,
                         Use use)
{
    data_ = const_cast<void*>(data);
    const ucp_datatype_t type = datatype_of(params);
    if (ucp::is_contiguous(type)) {
        return require(!__builtin_mul_overflow(count, element_size(type), &length_),
                       "the count times the element size overflows");
    }
    if (const GenericType* generic = generic_of(type)) {
        generic_ = &generic->ops;
        data_ = use == Use::read ? generic_->start_pack(generic->context, data_, count)
                                 : generic_->start_unpack(generic->context, data_, count);
        kind_ = Kind::generic;
        length_ = generic_->packed_size(data_);
        return;
    }
    if ((type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_STRIDED) {
        refuse(UCS_ERR_UNSUPPORTED,
               "Weft does not offer strided datatypes; use an IOV or a generic one");
    }
    require((type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_IOV,
            "this operation takes only contiguous, IOV and generic datatypes");
    length_ = length_of(static_cast<const ucp_dt_iov_t*>(data_), count);
    kind_ = Kind::iov;
    entry_start_ = 0;
}

void Buffer::finish_generic()
{
    kind_ = Kind::contiguous;
    generic_->finish(data_);
}

MutableBytes Buffer::scattered_run()
{
    if (is_generic() || left() == 0) {
        return {};
    }
    auto* entry = static_cast<ucp_dt_iov_t*>(data_);
    for (; position_ - entry_start_ == entry->length; ++entry) {
        entry_start_ = position_;
    }
    data_ = entry;
    return MutableBytes(static_cast<std::byte*>(entry->buffer), entry->length)
        .subspan(position_ - entry_start_);
}

std::size_t Buffer::pack_some(MutableBytes to)
{
    if (is_generic()) {
        const std::size_t length = generic_->pack(data_, position_, to.data(), to.size());
        skip(std::min(length, to.size()));
        return std::min(length, to.size());
    }
    std::byte* room = to.data();
    for_runs(to.size(), [&](Bytes next) { room = copy_bytes(room, next); });
    return to.size();
}

bool Buffer::pack(MutableBytes to)
{
    for (std::size_t length = 1; length != 0 && !to.empty(); to = to.subspan(length)) {
        length = pack_some(to);
    }
    return to.empty();
}

Status Buffer::unpack_other(Bytes from)
{
    if (is_generic() && !from.empty()) {
        const std::size_t offset = std::exchange(position_, position_ + from.size());
        return generic_->unpack(data_, offset, from.data(), from.size());
    }
    return guarded([&] {
        while (!from.empty()) {
            const MutableBytes room = landing(from.size());
            copy_bytes(room.data(), from.first(room.size()));
            landed(room.size());
            from = from.subspan(room.size());
        }
    });
}

MutableBytes Buffer::landing(std::size_t most)
{
    const MutableBytes next = run().first(std::min(run().size(), most));
    return is_on_device() ? station().reserve_upload(address_of(next.data()), next.size()) : next;
}

void Buffer::landed(std::size_t length)
{
    if (is_on_device()) {
        const std::uint64_t address = address_of(run().data());
        use(station().h2d);
        await(station().commit_upload(address, length,
                                      position_ != (is_contiguous() ? 0 : entry_start_)));
    }
    skip(length);
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t* ops, void* context,
                                   ucp_datatype_t* datatype_p)
{
    return guarded([&] {
        require(ops != nullptr, "a generic datatype needs its operations");
        *datatype_p = address_of(new GenericType{*ops, context}) + UCP_DATATYPE_GENERIC;
    });
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    delete generic_of(datatype);
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t* attr)
{
    return guarded([&] {
        if (!has(*attr, UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE)) {
            return;
        }
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = datatype;
        Buffer buffer;
        buffer.open_layout(value_or(*attr, UCP_DATATYPE_ATTR_FIELD_BUFFER, attr->buffer),
                           value_or(*attr, UCP_DATATYPE_ATTR_FIELD_COUNT, attr->count, 1), params,
                           Buffer::Use::read);
        attr->packed_size = buffer.length();
        buffer.finish();
    });
}
