#include "tools/perf/memory.h"

#include "tools/perf/failure.h"
#include "tools/perf/params.h"

namespace weft::perf {

Memory::Memory(void* base, ucs_memory_type_t type) : base_(static_cast<std::byte*>(base))
{
    if (type != UCS_MEMORY_TYPE_HOST)
        refuse(std::string("cannot fill or check ") + memory_name(type) + " memory; use -m host");
}

void Memory::write(std::size_t offset, Bytes from) const
{
    copy_bytes(address(offset), from);
}

void Memory::read(std::size_t offset, MutableBytes to) const
{
    copy_bytes(to.data(), {address(offset), to.size()});
}

} // namespace weft::perf
