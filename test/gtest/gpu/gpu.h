// A vendor's driver as an application uses it. It is loaded on first use, so that one program runs
// on a real GPU and on the stand-in, and so that a test can choose when it appears.
//
// Each run of the program tests one vendor, which WEFT_TEST_GPU names.
#pragma once

#include "doubles/gpu/controls.h"
#include "gtest/api/support/buffer.h"

#include <atomic>
#include <mutex>
#include <optional>

#define NAME_OF(function) #function
/// A function of a driver, in the version that its header picks.
#define CALL_OF(gpu, function)                                                                     \
    reinterpret_cast<decltype(&(function))>((gpu).find(NAME_OF(function)))
/// A control of the stand-in under test.
#define CONTROL(function)                                                                          \
    reinterpret_cast<decltype(&(function))>(::weft::test::gpu().find_control(#function))

#define SKIP_ON_HARDWARE(reason)                                                                   \
    if (!::weft::test::on_double())                                                                \
    GTEST_SKIP() << "only the stand-in driver " reason

namespace weft::test {

class Node;

constexpr size_t granule = 2 * mib; ///< Of CUDA's virtual memory management (VMM).

/// Which of a vendor's types of memory. `pinned` is Level Zero's ze-host.
enum class Role { host, device, managed, pinned };
/// Who allocates it, and how. Only Level Zero has `exportable`, only ROCm `hsa`, and only CUDA
/// offers those after them to every test.
enum class Source {
    heap,
    library,
    plain,
    exportable,
    hsa,
    pool,
    shared_pool,
    vmm,
    private_vmm,
    split_vmm,
    spread_vmm,
    host_vmm,
    fabric_vmm, ///< This and the next are not offered, since few machines have them.
    fabric_pool
};

struct Placement {
    const Node* node = nullptr; ///< For the library's kinds.
    int device = 0;
    void* context = nullptr; ///< For CUDA's plain memory. Null means the device's primary one.
    uint64_t address = 0;    ///< A hint, for host and VMM memory.
};

inline void* at_address(uint64_t address)
{
    return reinterpret_cast<void*>(address);
}

struct Block {
    uint64_t base;
    std::function<void()> free;
};

/// Anonymous pages, at `address` if that is given and free.
class Pages {
public:
    explicit Pages(size_t size, uint64_t address = 0);
    Pages(const Pages&) = delete;
    ~Pages();

    uint64_t address() const { return address_of(bytes.data()); }

    Bytes bytes;
};

/// What tests that serve every vendor must know of one.
struct Facts {
    using Calls = std::vector<const char*>;

    std::string name;
    const char* suites;                     ///< How the names of its own tests begin.
    std::vector<const char*> libraries;     ///< The first that can be loaded is its driver.
    std::array<ucs_memory_type_t, 4> types; ///< By Role. Host memory where it has none.
    std::vector<Source> sources;            ///< Those that the application has for device memory.
    std::optional<Transport> ipc;
    size_t allocation_unit; ///< Of the module's allocations.
    Calls copying;          ///< What starts a copy.
    Calls submitting;       ///< What is called once for each submission.
    Calls preparing;        ///< What must succeed before the first staged copy.
    Calls sharing;          ///< What exports plain memory, and what imports it.
    const char* closing;    ///< What closes that import.
    const char* visibility; ///< The variable that lists the GPUs that a process sees.
    const char* starting;
    int failure;   ///< A result that means nothing in particular.
    int no_device; ///< That of `starting` on a machine without a GPU.
};

/// Never destroyed, since the driver may have shut down by then.
class Gpu : public Facts {
public:
    explicit Gpu(Facts facts) : Facts(std::move(facts)) {}

    /// Why it cannot be used, or nothing. It starts the driver.
    std::string why_absent();
    /// These load the driver, and do not start it.
    void* find(const char* function);
    bool exports(const char* function);
    void* find_control(const char* function);
    bool is_double();
    virtual bool is_running() = 0;
    bool is_loaded() const { return library_ != nullptr; }

    /// Of the GPUs that this process sees.
    virtual int count() = 0;
    /// What the driver keeps for the calling thread, which is 0 until somebody changes it.
    virtual uint64_t thread_state() = 0;
    /// Makes a GPU the thread's current one while the result lives, if the driver has such a thing.
    virtual std::shared_ptr<void> select(int device) = 0;

    virtual Block allocate(Role role, Source source, size_t size, const Placement& placement) = 0;
    /// Of the first GPU.
    virtual size_t free_memory() = 0;
    void upload(uint64_t address, ConstBytes bytes);
    void download(uint64_t address, Bytes bytes);

    ucs_memory_type_t type(Role role) const { return types[static_cast<size_t>(role)]; }

protected:
    ~Gpu() = default;

    /// Returns why it found no GPU, or nothing.
    virtual std::string start() = 0;
    /// Between the device and `pages`, which it may pin for good. It waits for no other stream.
    virtual void copy(uint64_t to, uint64_t from, size_t size) = 0;
    virtual void* controls() { return library(); }

    Pages pages{mib};

private:
    void* library();

    std::atomic<void*> library_ = nullptr;
    std::mutex copying_;
};

Gpu& cuda_gpu();
Gpu& rocm_gpu();
Gpu& ze_gpu();

/// Those that this build has modules for.
const std::vector<Gpu*>& all_gpus();
/// Makes it the one under test, for the processes that this one spawns too. False if it cannot.
bool choose_gpu(bool must_be_present);
Gpu& gpu();
/// The others that this machine has. It starts their drivers.
std::vector<Gpu*> other_gpus();

inline bool on_double()
{
    return gpu().is_double();
}

/// Has a call of the stand-in fail until the test ends.
void break_call(const char* name, int result = gpu().failure, unsigned after = 0);
void break_copies();
/// Makes the stand-in's streams slow. On hardware it does nothing.
void slow_down(unsigned milliseconds);
/// How many submissions the stand-in has been given.
uint64_t submissions();

} // namespace weft::test
