// <weft/agent.hpp> for Python, as it is. The package around it adds the comforts.
#include "interpreter.h"

#include <weft/agent.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nb_combined.cpp> // NOLINT(bugprone-suspicious-include): nanobind's own run time

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <set>

namespace nb = nanobind;
using namespace weft::agent;
using namespace weft::python;
using namespace std::chrono_literals;

namespace {

using Unlocked = nb::call_guard<WithoutGil>;
using Clock = std::chrono::steady_clock;
using Timeout = std::optional<double>;
using Words = std::vector<std::size_t>;

[[noreturn]] void refuse(const std::string& text)
{
    throw Error(Errc::invalid_argument, text);
}

/// Names and messages come from peers too, so they need not be UTF-8.
nb::object text_of(std::string_view bytes)
{
    return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::object exception_of(const Error& error)
{
    return nb::module_::import_("weft._errors")
        .attr("BY_CODE")[static_cast<int>(error.code())](text_of(error.what()));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/)
{
    try {
        std::rethrow_exception(thrown);
    } catch (const Error& error) {
        const nb::object exception = exception_of(error);
        PyErr_SetObject(exception.type().ptr(), exception.ptr());
    }
}

std::string string_of(const nb::bytes& bytes)
{
    return {bytes.c_str(), bytes.size()};
}

std::optional<std::string> string_of(const std::optional<nb::bytes>& bytes)
{
    return bytes ? std::optional(string_of(*bytes)) : std::nullopt;
}

Duration duration_of(Timeout seconds)
{
    if (seconds && !(*seconds >= 0)) {
        refuse("a time in seconds cannot be negative");
    }
    return !seconds || *seconds > 1e9
               ? forever
               : std::chrono::duration_cast<Duration>(std::chrono::duration<double>(*seconds));
}

template <class Work>
auto unlocked(Work work)
{
    const WithoutGil released;
    return work();
}

void check_signals()
{
    if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
    }
}

/// Calls `attempt` with parts of the timeout until it succeeds, so that Ctrl-C is heard.
template <class Attempt>
bool in_slices(Timeout timeout, Attempt attempt)
{
    const Clock::time_point start = Clock::now();
    const Duration whole = duration_of(timeout);
    for (Duration left = whole;; check_signals()) {
        if (unlocked([&] { return attempt(std::min<Duration>(left, 100ms)); })) {
            return true;
        }
        if ((left = whole - (Clock::now() - start)) <= 0s) {
            return false;
        }
    }
}

// Integers.

template <class Integer>
Words copy_integers(const nb::ndarray<nb::ro>& array, std::size_t columns)
{
    const auto* row = static_cast<const Integer*>(array.data());
    const std::int64_t across = array.ndim() == 2 ? array.stride(1) : 0;
    const std::int64_t down = array.stride(0);
    Words words(array.size());
    if (sizeof(Integer) == sizeof(std::size_t) && columns == 1 && down == 1 && !words.empty()) {
        std::memcpy(words.data(), row, words.size() * sizeof(std::size_t));
        return words;
    }
    for (std::size_t next = 0; next < words.size(); row += down) {
        for (std::size_t column = 0; column < columns; ++column) {
            words[next++] = row[across * static_cast<std::int64_t>(column)];
        }
    }
    return words;
}

Words integers_in(const nb::ndarray<nb::ro>& array, std::size_t columns, const std::string& what)
{
    if (array.device_type() != nb::device::cpu::value) {
        refuse(what + " must be in host memory");
    }
    if (columns == 1 ? array.ndim() != 1 : array.ndim() != 2 || array.shape(1) != columns) {
        refuse(what + " must have the shape " + (columns == 1 ? "(n,)" : "(n, 3)"));
    }
    std::optional<Words> words;
    const auto attempt = [&]<class... Integer>(Integer... /*examples*/) {
        ((array.dtype() == nb::dtype<Integer>() &&
          (words = copy_integers<Integer>(array, columns))) ||
         ...);
    };
    attempt(std::int64_t{}, std::uint64_t{}, std::int32_t{}, std::uint32_t{}, std::int16_t{},
            std::uint16_t{}, std::int8_t{}, std::uint8_t{});
    if (!words && array.size() != 0) {
        refuse(what + " must be integers");
    }
    return std::move(words).value_or(Words());
}

std::size_t integer_of(nb::handle item, const std::string& what)
{
    std::size_t value = 0;
    if (PyBool_Check(item.ptr()) || !PyIndex_Check(item.ptr()) || !nb::try_cast(item, value)) {
        refuse(what + " must be integers that are not negative, unlike " + nb::repr(item).c_str());
    }
    return value;
}

/// An array or an iterable of integers, or of rows of them, flattened.
Words integers_of(nb::handle source, std::size_t columns, const std::string& what)
{
    if (nb::ndarray<nb::ro> array;
        nb::ndarray_check(source) && nb::try_cast(source, array, false)) {
        return integers_in(array, columns, what);
    }
    Words words;
    for (nb::handle item : items_of(source)) {
        if (columns == 1) {
            words.push_back(integer_of(item, what));
            continue;
        }
        if (nb::len(item) != columns) {
            refuse("each of the " + what + " is (address, length, device)");
        }
        for (nb::handle field : item) {
            words.push_back(integer_of(field, what));
        }
    }
    return words;
}

std::vector<Descriptor> descriptors_of(nb::handle source)
{
    const Words words = integers_of(source, 3, "descriptors");
    std::vector<Descriptor> descriptors(words.size() / 3);
    for (std::size_t i = 0; i < descriptors.size(); ++i) {
        descriptors[i] = {words[3 * i], words[3 * i + 1], words[3 * i + 2]};
    }
    return descriptors;
}

/// A List, or some of its entries. It has its own copy of the indices, so it never changes.
struct Picked {
    List list;
    std::optional<Words> indices = {};

    Selection selection() const { return indices ? Selection(list, *indices) : Selection(list); }
    std::size_t size() const { return indices ? indices->size() : list.size(); }

    Picked pick(nb::handle source) const
    {
        Words picked = integers_of(source, 1, "indices");
        for (std::size_t i = 0; indices && i < picked.size(); ++i) {
            picked[i] = picked[i] < indices->size() ? (*indices)[picked[i]] : outside(picked[i]);
        }
        return {list, std::move(picked)};
    }

    [[noreturn]] std::size_t outside(std::size_t index) const
    {
        refuse("index " + std::to_string(static_cast<std::ptrdiff_t>(index)) +
               " is outside the list, which has " + std::to_string(size()) + " entries");
    }
};

// Memory.

std::shared_ptr<const void> keep(nb::object owner)
{
    return {owner.release().ptr(), WithoutGil::release};
}

std::uintptr_t buffer_address(nb::handle exporter)
{
    Py_buffer view;
    if (PyObject_GetBuffer(exporter.ptr(), &view, PyBUF_STRIDED_RO) != 0) {
        throw nb::python_error();
    }
    const auto address = reinterpret_cast<std::uintptr_t>(view.buf);
    PyBuffer_Release(&view);
    return address;
}

/// What holds the memory, and where that is.
nb::tuple import_dlpack(nb::handle producer)
{
    nb::ndarray<> writable;
    nb::ndarray<nb::ro> array;
    const bool is_writable = nb::try_cast(producer, writable, false);
    if (is_writable) {
        array = nb::ndarray<nb::ro>(writable);
    } else if (!nb::try_cast(producer, array, false)) {
        producer.attr("__dlpack__")(); // For its reason.
        refuse("the object's DLPack export is not understood");
    }
    nb::list shape;
    nb::list strides;
    for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
        shape.append(array.shape(axis));
        strides.append(array.stride(axis));
    }
    const nb::capsule owner(new nb::ndarray<nb::ro>(array), [](void* one) noexcept {
        delete static_cast<nb::ndarray<nb::ro>*>(one);
    });
    return nb::make_tuple(owner, reinterpret_cast<std::uintptr_t>(array.data()), shape, strides,
                          array.itemsize() * array.dtype().lanes, array.device_type(),
                          array.device_id(), !is_writable);
}

/// A second mapping of allocated memory. A view cannot be taken back, and this one stays harmless
/// when the region is deregistered.
nb::ndarray<nb::memview, std::uint8_t> map_again(const RegionInfo& region)
{
    void* address =
        mremap(reinterpret_cast<void*>(region.address), 0, region.length, MREMAP_MAYMOVE);
    if (address == MAP_FAILED) {
        throw Error(Errc::no_space, std::string("cannot map the region: ") + std::strerror(errno));
    }
    const nb::capsule owner(new iovec{address, region.length}, [](void* one) noexcept {
        const std::unique_ptr<iovec> mapping(static_cast<iovec*>(one));
        munmap(mapping->iov_base, mapping->iov_len);
    });
    return {address, {region.length}, owner};
}

// Exit.

/// The agents that Python holds, which the GIL guards.
std::set<Agent*>& live_agents()
{
    static std::set<Agent*> agents;
    return agents;
}

struct LiveAgent : Agent {
    explicit LiveAgent(Agent made) : Agent(std::move(made)) { live_agents().insert(this); }
    LiveAgent(const LiveAgent&) = delete;
    LiveAgent& operator=(const LiveAgent&) = delete;
    ~LiveAgent() { live_agents().erase(this); }
};

/// Python never frees what a daemon thread holds. Such an agent would drop its notifications, leave
/// its uploads unaborted, and keep its threads running while OpenSSL is torn down.
void close_live_agents()
{
    has_exited = true;
    for (Agent* agent : live_agents()) {
        agent->close();
    }
}

void bind_values(nb::module_& module)
{
    nb::enum_<Kind>(module, "Kind", "What a region is made of.")
        .value("DRAM", Kind::dram)
        .value("VRAM", Kind::vram)
        .value("FILE", Kind::file)
        .value("BLK", Kind::blk)
        .value("OBJ", Kind::obj);
    nb::enum_<Op>(module, "Op", "READ fills the local side, and WRITE the remote one.")
        .value("READ", Op::read)
        .value("WRITE", Op::write);
    nb::enum_<State>(module, "State", "Where a transfer stands.")
        .value("IDLE", State::idle)
        .value("IN_PROGRESS", State::in_progress)
        .value("DONE", State::done)
        .value("FAILED", State::failed)
        .value("CANCELED", State::canceled);
    nb::class_<RegionInfo>(module, "RegionInfo")
        .def_ro("kind", &RegionInfo::kind)
        .def_ro("address", &RegionInfo::address)
        .def_ro("length", &RegionInfo::length)
        .def_ro("device", &RegionInfo::device)
        .def_ro("read_only", &RegionInfo::read_only)
        .def_ro("id", &RegionInfo::id)
        .def_prop_ro("label", [](const RegionInfo& self) { return text_of(self.label); })
        .def_prop_ro("owner", [](const RegionInfo& self) { return text_of(self.owner); });
}

void bind_handles(nb::module_& module)
{
    nb::class_<Region>(module, "Region")
        .def("info", &Region::info, nb::rv_policy::copy)
        .def("is_registered", &Region::is_registered)
        .def("deregister", &Region::deregister, Unlocked());
    nb::class_<Picked>(module, "List",
                       "Prepared descriptors. `a_list[indices]` is the list of those entries.")
        .def("__len__", &Picked::size)
        .def("__getitem__", &Picked::pick)
        .def_prop_ro("kind", [](const Picked& self) { return self.list.kind(); })
        .def_prop_ro("owner", [](const Picked& self) { return text_of(self.list.owner()); });
    nb::class_<Transfer>(module, "Transfer")
        .def(
            "post",
            [](Transfer& self, const std::optional<nb::bytes>& notification) {
                unlocked([&, message = string_of(notification)] {
                    message ? self.post(*message) : self.post();
                });
            },
            nb::arg().none())
        .def(
            "post_on",
            [](Transfer& self, std::uintptr_t handle,
               const std::optional<nb::bytes>& notification) {
                void* stream = reinterpret_cast<void*>(handle);
                unlocked([&, message = string_of(notification)] {
                    message ? self.post_on(stream, *message) : self.post_on(stream);
                });
            },
            nb::arg(), nb::arg().none())
        .def("poll", &Transfer::poll, Unlocked())
        .def(
            "wait",
            [](Transfer& self, Timeout timeout) {
                return in_slices(timeout, [&](Duration part) { return self.wait(part); });
            },
            nb::arg().none())
        .def("cancel", &Transfer::cancel, Unlocked())
        .def("error",
             [](const Transfer& self) {
                 const std::optional<Error> error = self.error();
                 return error ? exception_of(*error) : nb::none();
             })
        .def("bytes", &Transfer::bytes);
}

void bind_regions(nb::class_<Agent>& agent)
{
    agent
        .def(
            "register_memory",
            [](Agent& self, Kind kind, std::uintptr_t address, std::size_t length,
               std::uint64_t device, bool read_only, const std::string& label, nb::object owner) {
                const MemoryOptions options{device, read_only, label, keep(std::move(owner))};
                return unlocked([&] {
                    return self.register_memory(kind, reinterpret_cast<void*>(address), length,
                                                options);
                });
            },
            nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
        .def("allocate",
             [](Agent& self, std::size_t length, const std::string& label) {
                 Region region =
                     unlocked([&] { return self.allocate(Kind::dram, length, {.label = label}); });
                 const auto view = map_again(region.info());
                 return nb::make_tuple(std::move(region), view);
             })
        .def("register_file",
             [](Agent& self, const nb::bytes& path, int fd, std::uint64_t offset,
                std::uint64_t length, bool create, bool direct, bool read_only) {
                 const FileSpec file{string_of(path), fd,     offset,   length,
                                     create,          direct, read_only};
                 return unlocked([&] { return self.register_file(file); });
             })
        .def(
            "register_object",
            [](Agent& self, const std::string& bucket, const std::string& key, std::uint64_t length,
               bool read_only) {
                return self.register_object({bucket, key, length, read_only});
            },
            Unlocked())
        .def("regions",
             [](const Agent& self, const std::string& owner) { return self.regions(owner); });
}

Admission admission_of(bool open_to_all)
{
    return open_to_all ? Admission::open_to_all : Admission::by_secret;
}

/// An attempt that runs out starts afresh, so they grow until one is long enough.
std::string connect(Agent& self, const std::string& host, std::uint16_t port, Timeout timeout,
                    bool open_to_all)
{
    Duration left = duration_of(timeout);
    for (Duration part = 1s;; left -= std::exchange(part, 2 * part), check_signals()) {
        try {
            return unlocked([&] {
                return self.connect(host, port, std::min(part, left), admission_of(open_to_all));
            });
        } catch (const Error& error) {
            if (error.code() != Errc::timed_out || left <= part) {
                throw;
            }
        }
    }
}

nb::list take_notifications(Agent& self, Timeout timeout)
{
    std::vector<Notification> taken;
    in_slices(timeout, [&](Duration part) { return !(taken = self.notifications(part)).empty(); });
    nb::list all;
    for (const auto& [sender, message] : taken) {
        all.append(nb::make_tuple(text_of(sender), nb::bytes(message.data(), message.size())));
    }
    return all;
}

void bind_peers(nb::class_<Agent>& agent)
{
    agent
        .def("metadata",
             [](const Agent& self) {
                 const std::string bytes = self.metadata();
                 return nb::bytes(bytes.data(), bytes.size());
             })
        .def("add_peer",
             [](Agent& self, const nb::bytes& metadata) {
                 return unlocked([&, copy = string_of(metadata)] { return self.add_peer(copy); });
             })
        .def(
            "remove_peer", [](Agent& self, const std::string& peer) { self.remove_peer(peer); },
            Unlocked())
        .def("peers", &Agent::peers)
        .def(
            "listen",
            [](Agent& self, const std::string& host, std::uint16_t port, bool open_to_all) {
                return self.listen(host, port, admission_of(open_to_all));
            },
            Unlocked())
        .def("connect", ::connect, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
        .def(
            "notify",
            [](Agent& self, const std::string& peer, const nb::bytes& message,
               std::optional<unsigned> worker_id) {
                unlocked([&, copy = string_of(message)] { self.notify(peer, copy, worker_id); });
            },
            nb::arg(), nb::arg(), nb::arg().none())
        .def(
            "explain",
            [](Agent& self, const std::string& peer, Op op, Kind local, Kind remote,
               std::optional<unsigned> worker_id) {
                return unlocked([&] { return self.explain(peer, op, local, remote, worker_id); });
            },
            nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
        .def(
            "make_send",
            [](Agent& self, const std::string& peer, const nb::bytes& message,
               std::optional<unsigned> worker_id) {
                return self.make_send(peer, string_of(message), worker_id);
            },
            nb::arg(), nb::arg(), nb::arg().none())
        .def("make_receive",
             [](Agent& self, const std::string& peer, const nb::bytes& message) {
                 return self.make_receive(peer, string_of(message));
             })
        .def("notifications", take_notifications, nb::arg().none());
}

void bind_transfers(nb::class_<Agent>& agent)
{
    agent
        .def("prepare",
             [](Agent& self, const std::string& owner, Kind kind, nb::handle descriptors) {
                 return unlocked([&, all = descriptors_of(descriptors)] {
                     return Picked{self.prepare(owner, kind, all)};
                 });
             })
        .def("prepare_in",
             [](Agent& self, const RegionInfo& region, nb::handle descriptors) {
                 return unlocked([&, all = descriptors_of(descriptors)] {
                     return Picked{self.prepare(region, all)};
                 });
             })
        .def(
            "prepare_blocks",
            [](Agent& self, const std::vector<RegionInfo>& regions, std::uint64_t size,
               const Words& counts) {
                std::vector<Descriptor> all;
                for (std::size_t i = 0; i < regions.size(); ++i) {
                    const auto blocks = regions[i].blocks(size, counts.at(i));
                    all.insert(all.end(), blocks.begin(), blocks.end());
                }
                const RegionInfo& first = regions.at(0);
                return Picked{regions.size() == 1 ? self.prepare(first, all)
                                                  : self.prepare(first.owner, first.kind, all)};
            },
            Unlocked())
        .def(
            "make_transfer",
            [](Agent& self, Op op, const Picked& local, const Picked& remote,
               const std::optional<nb::bytes>& notification, std::optional<unsigned> worker_id) {
                const TransferOptions options{string_of(notification), worker_id};
                const WithoutGil released;
                return self.make_transfer(op, local.selection(), remote.selection(), options);
            },
            nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
}

} // namespace

NB_MODULE(_native, module) // NOLINT(performance-unnecessary-value-param)
{
    nb::set_leak_warnings(false); // A daemon thread may hold an agent to the end.
    nb::register_exception_translator(translate);
    module.attr("UNBOUNDED") = unbounded;
    module.def("buffer_address", buffer_address);
    module.def("import_dlpack", import_dlpack);
    bind_values(module);
    bind_handles(module);

    Py_AtExit(close_live_agents);
    nb::class_<Agent> agent(module, "_AgentBase");
    nb::class_<LiveAgent, Agent>(module, "Agent")
        .def("__init__",
             [](LiveAgent* self, const std::string& name, unsigned workers, bool progress_thread,
                double linger, const Settings& ucx, const Settings& posix, const Settings& obj) {
                 new (self) LiveAgent(unlocked([&] {
                     return Agent(name,
                                  {workers, progress_thread, duration_of(linger), ucx, posix, obj});
                 }));
             });
    agent.def("name", &Agent::name)
        .def("workers", &Agent::workers)
        .def("close", &Agent::close, Unlocked())
        .def("progress", &Agent::progress, Unlocked())
        .def("arm", &Agent::arm, Unlocked())
        .def("event_fd", &Agent::event_fd);
    bind_regions(agent);
    bind_peers(agent);
    bind_transfers(agent);
}
