#include "tools/perf/launcher.h"

#include "tools/perf/failure.h"
#include "ucs/base/text.h"
#include "ucs/os/network.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <memory>

namespace weft::perf {
namespace {

constexpr const char* address_key = "weft-perftest-address";

std::optional<int> leading_number(std::string_view text)
{
    int number = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
    return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<int> number_from(const char* variable)
{
    const char* value = std::getenv(variable);
    return value ? leading_number(value) : std::nullopt;
}

/// The launcher's store, in which rank 0 leaves a value for rank 1.
class Store {
public:
    virtual ~Store() = default;

    virtual bool first() const = 0;
    virtual void put(const std::string& value) = 0;
    virtual void barrier() = 0;
    virtual std::string get() = 0;
    virtual void finalize() = 0;
};

/// PMI-1 is lines of "name=value" words on a socket that the launcher leaves open.
class Pmi : public Store {
public:
    explicit Pmi(int socket) : socket_(socket)
    {
        ask("cmd=init pmi_version=1 pmi_subversion=1");
        place_ = " kvsname=" + field(ask("cmd=get_my_kvsname"), "kvsname") + " key=" + address_key;
    }

    bool first() const override { return number_from("PMI_RANK") == 0; }
    void put(const std::string& value) override { ask("cmd=put" + place_ + " value=" + value); }
    void barrier() override { ask("cmd=barrier_in"); }
    std::string get() override { return field(ask("cmd=get" + place_), "value"); }
    void finalize() override { ask("cmd=finalize"); }

private:
    static constexpr std::size_t longest_answer = 65536;

    static std::string field(const std::string& line, const std::string& name)
    {
        const std::size_t found = line.find(" " + name + "=");
        if (found == std::string::npos)
            return "";
        const std::size_t start = found + name.size() + 2;
        return line.substr(start, line.find(' ', start) - start);
    }

    std::string ask(const std::string& request) const
    {
        const std::string line = request + "\n";
        if (send(socket_, line.data(), line.size(), MSG_NOSIGNAL) < 0)
            throw_errno("reach the MPI launcher through PMI_FD");
        std::string answer;
        for (char c = 0; read(socket_, &c, 1) == 1 && c != '\n';) {
            answer += c;
            if (answer.size() > longest_answer)
                refuse("what is at PMI_FD is no MPI launcher: its answer is too long");
        }
        if (answer.empty() || leading_number(field(answer, "rc")).value_or(0) != 0)
            refuse("the MPI launcher answered '" + request + "' with '" + answer + "'");
        return answer;
    }

    int socket_;
    std::string place_;
};

/// PMIx, through the library that came with the launcher. The types and constants are those that
/// the PMIx standard fixes.
class Pmix : public Store {
public:
    Pmix() { call("PMIx_Init", &self_, no_info, std::size_t{0}); }

    bool first() const override { return self_.rank == 0; }

    void put(const std::string& text) override
    {
        Value value{string_type, text.c_str(), {}};
        call("PMIx_Put", global_scope, address_key, &value);
        call("PMIx_Commit");
    }

    void barrier() override
    {
        call("PMIx_Fence", no_info, std::size_t{0}, no_info, std::size_t{0});
    }

    std::string get() override
    {
        Process owner = self_;
        owner.rank = 0;
        Value* value = nullptr;
        call("PMIx_Get", &owner, address_key, no_info, std::size_t{0}, &value);
        const Allocation value_owner(value, std::free);
        if (value->type != string_type)
            return "";
        const Allocation text_owner(const_cast<char*>(value->text), std::free);
        return value->text;
    }

    void finalize() override { call("PMIx_Finalize", no_info, std::size_t{0}); }

private:
    struct Process {
        char job[256];
        std::uint32_t rank;
    };

    struct Value {
        std::uint16_t type;
        const char* text;
        char rest_of_union[32];
    };

    using Allocation = std::unique_ptr<void, void (*)(void*)>;
    static constexpr std::uint16_t string_type = 3;
    static constexpr std::uint8_t global_scope = 3;
    static constexpr void* no_info = nullptr;

    /// It stays loaded, since it leaves exit handlers behind.
    static void* load()
    {
        const std::string name = "libpmix.so.2";
        const char* beside_mpi = std::getenv("OMPI_LIBDIR_LOC");
        for (const std::string& path : {beside_mpi ? beside_mpi + ("/" + name) : name, name})
            if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL))
                return library;
        refuse(std::string("cannot load the MPI launcher's PMIx library: ") + dlerror() +
               "; add its directory to LD_LIBRARY_PATH, or start a server and a client");
    }

    template <class... Args>
    void call(const char* name, Args... args) const
    {
        const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library_, name));
        if (!function)
            refuse(std::string("the PMIx library lacks ") + name);
        if (const int status = function(args...))
            refuse(std::string(name) + " failed with status " + std::to_string(status));
    }

    void* library_ = load();
    Process self_{};
};

std::unique_ptr<Store> open_store()
{
    if (const auto socket = number_from("PMI_FD"))
        return std::make_unique<Pmi>(*socket);
    if (number_from("PMIX_RANK"))
        return std::make_unique<Pmix>();
    refuse("this MPI launcher offers neither PMI_FD nor PMIx; start a server and a client instead");
}

/// "PORT,PLACE,NAME,ADDRESS...". The addresses are for a peer that cannot look the name up.
std::string describe_listener(const Listener& listener, bool ipv6)
{
    constexpr std::size_t max_fields = 16; // A launcher limits the length of a value.
    char name[HOST_NAME_MAX + 1] = {};
    gethostname(name, sizeof name - 1);
    std::vector<std::string> fields{std::to_string(listener.port()),
                                    std::to_string(network_place()), name};
    for (const Interface& interface : list_interfaces())
        if (const SocketAddress& address = interface.address;
            !address.is_loopback() && (address.family() == AF_INET6) == ipv6)
            fields.push_back(address.host_text());
    fields.resize(std::min(fields.size(), max_fields));
    return join(fields, ",");
}

Fd connect_to_listener(const std::string& description, bool ipv6)
{
    const auto fields = split(description, ',');
    const std::optional<int> port = leading_number(description);
    if (!port || fields.size() < 3)
        refuse("the MPI launcher passed on '" + description + "', which is not rank 0's address");
    std::vector<std::string> names(fields.begin() + 2, fields.end());
    if (fields[1] == std::to_string(network_place()))
        names = {ipv6 ? "::1" : "127.0.0.1"};
    return connect_to(names, *port, ipv6);
}

/// The last barrier keeps the value in the store until it has been read.
void leave(Store& store)
{
    store.barrier();
    store.finalize();
}

Fd accept_second(Store& store, const Options& options)
{
    const Listener listener(0, options.ipv6);
    store.put(describe_listener(listener, options.ipv6));
    store.barrier();
    leave(store);
    return listener.accept(options.timeout.count());
}

Fd connect_first(Store& store, const Options& options)
{
    store.barrier();
    const std::string address = store.get();
    leave(store);
    return connect_to_listener(address, options.ipv6);
}

} // namespace

bool launched_as_rank()
{
    const int ranks =
        number_from("PMI_SIZE").value_or(number_from("OMPI_COMM_WORLD_SIZE").value_or(1));
    if (ranks > 2)
        refuse("a test has two ends, but " + std::to_string(ranks) +
               " ranks were started; use -n 2");
    return ranks == 2;
}

Rank connect_ranks(const Options& options)
{
    const auto store = open_store();
    const bool first = store->first();
    return {first, first ? accept_second(*store, options) : connect_first(*store, options)};
}

} // namespace weft::perf
