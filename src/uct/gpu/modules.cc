// Loads the vendors' modules, on demand or when the application has loaded a driver.
#include "uct/gpu/vendor.h"

#include "ucs/base/text.h"
#include "ucs/os/fork.h"
#include "ucs/os/log.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

namespace weft::uct::gpu {
namespace {

// These three are on the message path.
constinit std::array<std::atomic<Device*>, max_vendors> devices{};
constinit std::array<std::atomic<const std::string*>, max_vendors> failures{};
constinit std::atomic<bool> are_all_loaded = false;

constinit std::atomic<unsigned long long> libraries_seen = 0;

/// It is not held across the loader, which has its own lock.
constinit ProcessMutex folder_mutex;
constinit const std::string* given_folder = nullptr; ///< Never destroyed, like the modules.

std::size_t index_of(const Vendor& vendor)
{
    return static_cast<std::size_t>(&vendor - vendors().data());
}

/// Whether every vendor with a GPU here has been loaded. A missing device node rules a vendor out
/// only if some loaded vendor has its node, since under WSL none has.
bool finds_all_loaded()
{
    bool are_nodes_telling = false;
    bool is_any_missing = false;
    for (const Vendor& vendor : vendors()) {
        if (vendor.loaded() != nullptr) {
            are_nodes_telling = are_nodes_telling || vendor.has_node();
        } else if (vendor.has_node()) {
            return false;
        } else {
            is_any_missing = true;
        }
    }
    return are_nodes_telling || !is_any_missing;
}

/// The folder that holds the library. For a tool that has it linked in, the installed one's.
std::string own_folder()
{
    Dl_info info{};
    link_map* object = nullptr;
    dladdr1(&setting_table, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
    const bool is_tool = object == nullptr || *object->l_name == '\0';
    const std::unique_ptr<char, decltype(&free)> path(
        realpath(is_tool ? "/proc/self/exe" : object->l_name, nullptr), free);
    const std::string file = path ? path.get() : "./";
    return file.substr(0, file.rfind('/')) + (is_tool ? "/" WEFT_BIN_TO_LIB : "");
}

void log_for_module(ucs_log_level_t level, const char* text)
{
    (level <= UCS_LOG_LEVEL_ERROR  ? log::error
     : level == UCS_LOG_LEVEL_WARN ? log::warn
     : level == UCS_LOG_LEVEL_DIAG ? log::diag
                                   : log::debug)("%s", text);
}

unsigned long long count_libraries()
{
    unsigned long long count = 0;
    const auto read_count = [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        *static_cast<unsigned long long*>(result) = library->dlpi_adds;
        return 1;
    };
    visit_libraries(read_count, &count);
    return count;
}

Device& open_module(const Vendor& vendor, const std::string& path)
{
    static constexpr DeviceServices services{DeviceServices::current_version, log_for_module,
                                             count_libraries};
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = module != nullptr ? dlsym(module, device_entry_name) : nullptr;
    if (entry == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE,
                    format("cannot load the module for %s: %s", vendor.copy_name, dlerror()),
                    "install it, or name its folder in UCX_MODULE_DIR");
    }
    Device* device = nullptr;
    Result opened = reinterpret_cast<DeviceEntry>(entry)(services, device);
    if (opened.cause_length + 2U > std::strlen(opened.reason)) {
        opened.cause_length = 0; // A module of another release may not have set it.
    }
    check(opened);
    return *device;
}

/// Sites set UCX_MODULE_DIR for OpenUCX, so that folder may hold nothing of use to Weft.
Device& find_module(const Vendor& vendor)
{
    const std::string file = format("/libweft_%s.so", vendor.name);
    const std::string own = own_folder() + "/weft" + file;
    std::unique_lock held(folder_mutex);
    const std::string folder = given_folder != nullptr ? *given_folder : "";
    held.unlock();
    if (!folder.empty() && access((folder + file).c_str(), F_OK) == 0) {
        try {
            return open_module(vendor, folder + file);
        } catch (const Error& error) {
            if (access(own.c_str(), F_OK) != 0) {
                throw;
            }
            log::diag("%s; trying %s", error.what(), own.c_str());
        }
    }
    return open_module(vendor, own);
}

/// The first failure's text is never replaced or freed, since other threads read it without a lock.
void load_for_driver(const Vendor& vendor) noexcept
{
    try {
        vendor.load();
    } catch (const std::exception& error) {
        auto reason = std::make_unique<const std::string>(error.what());
        if (const std::string* none = nullptr;
            failures[index_of(vendor)].compare_exchange_strong(none, reason.get())) {
            log::warn("%s memory cannot be used: %s", vendor.name, reason.release()->c_str());
        }
    }
}

struct Survey {
    unsigned long long libraries = 0;
    std::array<bool, max_vendors> has_driver{};
};

int survey_library(dl_phdr_info* library, std::size_t /*size*/, void* argument)
{
    Survey& survey = *static_cast<Survey*>(argument);
    survey.libraries = library->dlpi_adds;
    const std::string_view path = library->dlpi_name;
    const std::string_view file = path.substr(path.rfind('/') + 1);
    for (std::size_t i = 0; i < vendors().size(); ++i) {
        for (const char* driver : vendors()[i].drivers) {
            survey.has_driver[i] |= driver != nullptr && file.starts_with(driver);
        }
    }
    return survey.libraries == libraries_seen ? 1 : 0;
}

} // namespace

void set_module_folder(std::string folder)
{
    const std::lock_guard held(folder_mutex);
    delete std::exchange(given_folder, new std::string(std::move(folder)));
    libraries_seen = 0; // A module that could not be loaded may be there.
}

Device* Vendor::loaded() const
{
    return devices[index_of(*this)].load(std::memory_order_acquire);
}

Result Vendor::classify(std::uint64_t address, std::size_t length, Allocation& allocation) const
{
    if (Device* device = loaded()) {
        return device->classify(address, length, allocation);
    }
    const std::string* failure = failures[index_of(*this)].load(std::memory_order_acquire);
    return failure != nullptr ? Result{UCS_ERR_NO_DEVICE, 0, failure->c_str()} : Result{};
}

Device& Vendor::load() const
{
    Device* device = loaded();
    if (device == nullptr) {
        device = &find_module(*this);
        devices[index_of(*this)].store(device, std::memory_order_release);
        if (finds_all_loaded()) {
            are_all_loaded = true;
        }
    }
    return *device;
}

bool has_all_drivers() noexcept
{
    return are_all_loaded.load(std::memory_order_acquire);
}

bool notice_drivers() noexcept
{
    if (vendors().empty()) {
        return false;
    }
    Survey survey;
    visit_libraries(survey_library, &survey);
    bool any = false;
    for (std::size_t i = 0; i < vendors().size(); ++i) {
        if (survey.has_driver[i]) {
            load_for_driver(vendors()[i]);
        }
        any = any || vendors()[i].loaded() != nullptr || failures[i] != nullptr;
    }
    libraries_seen = survey.libraries;
    return any;
}

} // namespace weft::uct::gpu
