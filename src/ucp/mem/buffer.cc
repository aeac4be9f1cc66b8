#include "ucp/mem/buffer.h"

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

} // namespace

void Buffer::open(Devices& devices, const void* data, std::size_t count,
                  const ucp_request_param_t& params, Use use)
{
    open_layout(data, count, params, use);
    if (layout_ == Layout::iov) {
        locate_entries(devices, count, params);
    } else if (is_contiguous()) {
        set_location(devices, devices.locate(data, length_, params));
    }
}

void Buffer::set_location(Devices& devices, const Location& location)
{
    if (location.vendor != nullptr && length_ != 0) {
        const uct::Allocation& in = location.allocation;
        new (&device_) OnDevice{&devices.staging_for(location),
                                in.base,
                                in.length,
                                in.id,
                                in.unshareable,
                                in.has_fabric_handle};
        memory_ = static_cast<std::uint8_t>(in.type);
    }
}

Location Buffer::location() const
{
    if (!is_on_device()) {
        return {};
    }
    return {&uct::gpu::vendor_of(memory_type()),
            {memory_type(), staging().gpu_context(), device_.base, device_.length, device_.id,
             device_.unshareable}};
}

void Buffer::open_part_of(Buffer& whole, std::size_t length)
{
    open(whole.run().first(length));
    memory_ = whole.memory_;
    if (is_on_device()) {
        const OnDevice& in = whole.device_;
        new (&device_)
            OnDevice{in.staging, in.base, in.length, in.id, in.unshareable, in.has_fabric_handle};
    }
}

void Buffer::locate_entries(Devices& devices, std::size_t count, const ucp_request_param_t& params)
{
    std::optional<Location> last;
    for (const auto& [start, length] : std::span(static_cast<const ucp_dt_iov_t*>(data_), count)) {
        if (length == 0 || (last && holds(*last, start, length))) {
            continue;
        }
        const Location next = devices.locate(start, length, params);
        require(!last || (last->allocation.type == next.allocation.type &&
                          last->allocation.context == next.allocation.context),
                "the entries of an IOV must all be in one type of memory, on one device");
        last = next;
    }
    set_location(devices, last.value_or(Location{}));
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
        layout_ = Layout::generic;
        length_ = generic_->packed_size(data_);
        return;
    }
    if ((type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_STRIDED) {
        refuse(UCS_ERR_UNSUPPORTED,
               "Weft does not offer strided datatypes; use an IOV or a generic one");
    }
    require((type & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_IOV,
            "this operation takes only contiguous, IOV and generic datatypes");
    open_iov(static_cast<const ucp_dt_iov_t*>(data), count);
}

void Buffer::finish_generic()
{
    layout_ = Layout::contiguous;
    generic_->finish(data_);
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
    return is_on_device() ? staging().reserve_upload(address_of(next.data()), next.size()) : next;
}

void Buffer::landed(std::size_t length)
{
    if (is_on_device()) {
        const std::uint64_t address = address_of(run().data());
        add_copies(staging().h2d,
                   [&] { return staging().commit_upload(address, length, is_within_run()); });
    }
    skip(length);
}

void Buffer::landed_in(const uct::gpu::Slice& slice)
{
    const std::uint64_t address = address_of(run().data());
    add_copies(staging().h2d, [&] { return staging().commit_landing(slice, address); });
    skip(slice.bytes.size());
}

bool Buffer::end_device_copies(bool must_wait)
{
    uct::gpu::CopyStream* stream = device_.stream;
    if (stream != nullptr && must_wait) {
        stream->wait_for(device_.mark);
    }
    device_.waiter.unlink();
    return stream == nullptr || stream->has_finished(device_.mark);
}

Status Buffer::device_status() const
{
    const uct::gpu::CopyStream* stream = device_.stream;
    return stream == nullptr || stream->failures() == device_.failures ? UCS_OK
                                                                       : stream->last_failure();
}

void Buffer::notify_after_device_copies(void (*function)(void*), void* argument)
{
    Waiter& waiter = device_.waiter;
    waiter.function = function;
    waiter.argument = argument;
    waiter.done = [](uct::Completion& self, Status /*status*/) {
        static_cast<Waiter&>(self).function(static_cast<Waiter&>(self).argument);
    };
    device_.stream->notify(waiter, device_.mark);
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
