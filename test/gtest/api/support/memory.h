// Memory handles and remote keys.
#pragma once

#include "request.h"

namespace weft::test {

constexpr unsigned local_rights = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
constexpr unsigned all_rights =
    local_rights | UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;

ucp_mem_map_params_t map_params(void* address, size_t length, unsigned flags = 0);

class Mapping {
public:
    Mapping(const Node& node, const ucp_mem_map_params_t& params);
    Mapping(const Node& node, Bytes bytes);
    Mapping(const Mapping&) = delete;
    ~Mapping();

    ucp_mem_h handle() const { return handle_; }
    ucp_mem_attr_t query() const;
    Bytes bytes() const;
    std::string packed_key() const;

private:
    ucp_context_h context_;
    ucp_mem_h handle_ = nullptr;
};

using RemoteKey = std::unique_ptr<ucp_rkey, decltype(&ucp_rkey_destroy)>;
RemoteKey unpack_key(ucp_ep_h ep, const void* packed);

enum class Memory { heap, allocated };

/// Blank memory that a node has mapped.
class Region {
public:
    Region(const Node& node, Memory memory, size_t size, unsigned rights = all_rights);

    Bytes bytes() const { return bytes_; }
    uint64_t address(size_t offset = 0) const { return address_of(bytes_.data()) + offset; }
    const Mapping& mapping() const { return *mapping_; }
    /// Heap memory stays readable afterwards.
    void unmap() { mapping_.reset(); }

    template <typename Word = uint64_t>
    Word& word(size_t offset = 0) const
    {
        return *reinterpret_cast<Word*>(&bytes_[offset]);
    }

private:
    Buffer heap_;
    std::unique_ptr<Mapping> mapping_;
    Bytes bytes_;
};

/// A region with its key unpacked on an endpoint.
class Window : public Region {
public:
    Window(const Node& target, ucp_ep_h ep, Memory memory, size_t size,
           unsigned rights = all_rights);

    ucp_rkey_h key() const { return key_.get(); }

    Remote at(size_t offset = 0) const { return {address(offset), key()}; }

private:
    RemoteKey key_;
};

/// The first error of an operation and the flush that follows it.
ucs_status_t flushed(ucp_ep_h ep, const Request& request, Caller caller = Caller());
uint64_t fetch_add(ucp_ep_h ep, Remote remote, uint64_t value, Caller caller = Caller());

/// A way for one-sided operations to go, and the protocols that Weft then counts.
struct RmaPath {
    Transport transport;
    Memory memory;
    const char* copies;
    const char* atomics;

    friend std::ostream& operator<<(std::ostream& out, const RmaPath& path)
    {
        return out << path.transport << (path.memory == Memory::heap ? "_heap" : "_allocated");
    }
};

inline const auto rma_paths = usual_or_rdma<RmaPath>(
    {RmaPath{self, Memory::heap, "mapped", "mapped"},
     RmaPath{self, Memory::allocated, "mapped", "mapped"},
     RmaPath{shm, Memory::heap, "zcopy", "am"}, RmaPath{shm, Memory::allocated, "mapped", "mapped"},
     RmaPath{shm_without_cma, Memory::heap, "am", "am"},
     RmaPath{shm_without_cma, Memory::allocated, "mapped", "mapped"},
     RmaPath{tcp, Memory::heap, "am", "am"}, RmaPath{tcp, Memory::allocated, "am", "am"}},
    {RmaPath{rc, Memory::heap, "zcopy", "am"}, RmaPath{rc, Memory::allocated, "zcopy", "am"}});

/// A pair whose first node reaches into the memory of the second.
class RmaTest : public ApiTestWith<RmaPath> {
protected:
    Window open_window(size_t size, unsigned rights = all_rights) const
    {
        return {p.b, p.ab, GetParam().memory, size, rights};
    }

    Pair p{GetParam().transport};
};

} // namespace weft::test
