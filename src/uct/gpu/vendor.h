// The GPU vendors that this build has modules for, and which of them the process is using.
#pragma once

#include "ucs/config/config.h"
#include "uct/api/device.h"

namespace weft::uct::gpu {

struct Vendor {
    const char* name;
    const char* copy_name; ///< In UCX_TLS: staging, without which its memory cannot be used.
    const char* ipc_name;  ///< In UCX_TLS: access to other processes' memory. Empty if it has none.
    std::array<const char*, 2> drivers; ///< How the names of its driver's libraries begin, or null.
    std::array<const char*, 2> nodes;   ///< Files of which one exists where it has a GPU, or null.
    ucs_memory_type_t device_type;
    std::uint32_t types;        ///< A bit for each type of memory that it has.
    std::uint32_t dmabuf_types; ///< The same for those that can be exported.
    bool knows_dmabuf_support;  ///< Whether its driver can tell without trying an export.
    const TernarySetting& dmabuf;
    const TernarySetting& exportable; ///< These two give the AllocOptions.
    const NumberSetting* ordinal;
    const TernarySetting* between_hosts = nullptr; ///< Whether its IPC may reach them, if it can.

    bool has_ipc() const { return *ipc_name != '\0'; }
    /// Whether the machine seems to have such a GPU. It loads nothing.
    bool has_node() const;

    /// Loads the module, and with it the driver. Throws the reason if it cannot.
    Device& load() const;
    /// Null until it has been loaded.
    Device* loaded() const;
    /// As Device::classify. It loads nothing, and fails with UCS_ERR_NO_DEVICE if the process has
    /// a driver that cannot be asked.
    Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) const;
    /// Starts the driver, and gives a line for each GPU. Throws the reason if there is none.
    std::vector<std::string> describe() const;
};

constexpr std::size_t max_vendors = 3;
std::span<const Vendor> vendors();

/// Throws if no vendor of this build has that type.
const Vendor& vendor_of(ucs_memory_type_t type);

/// Loads the modules whose drivers the application has loaded. Returns whether it has any driver.
/// It makes no system call unless a library has been loaded since it last looked.
bool notice_drivers() noexcept;

/// Whether notice_drivers() can find no more, since no other vendor has a GPU in this machine.
bool has_all_drivers() noexcept;

/// Applies the settings that hold for the whole process.
void configure(const Config& config);
void set_module_folder(std::string folder);

extern const SettingTable setting_table;
std::size_t fragment_size(const Config& config, ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST);
/// A bit for each type of memory that fragments may be in.
std::uint32_t fragment_types(const Config& config);

/// Throws the result as an Error, unless it is a success.
void check(const Result& result);

} // namespace weft::uct::gpu
