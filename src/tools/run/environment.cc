#include "tools/run/environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace weft::run {
namespace {

using List = std::vector<std::string>;

constexpr const char* preload_variable = "LD_PRELOAD";
constexpr const char* preload_separators = ": ";

/// Open MPI and OpenSHMEM read each UCX setting under a prefix of their own too.
constexpr std::array setting_prefixes{"UCX_", "MPI_UCX_", "OSHMEM_UCX_"};

/// A setting of an MPI library. Each prefix with each name spells it; the first of each is usual.
struct MpiSetting {
    List prefixes;
    List names;
    const char* value;
};

std::vector<MpiSetting> mpi_settings()
{
    const List open_mpi{"OMPI_MCA_"};
    const List mpich{"MPIR_CVAR_", "MPIR_PARAM_", "MPICH_"};
    return {
        {open_mpi, {"pml"}, "ucx"},
        {open_mpi, {"osc"}, "ucx"},
        // Without these two, Open MPI takes UCP only for Mellanox adapters.
        {open_mpi, {"opal_common_ucx_tls", "pml_ucx_tls", "osc_ucx_tls"}, "any"},
        {open_mpi, {"opal_common_ucx_devices", "pml_ucx_devices", "osc_ucx_devices"}, "any"},
        {mpich, {"CH4_NETMOD"}, "ucx"},
        // Without this, ranks on one host use MPICH's own shared memory.
        {mpich, {"NOLOCAL", "NO_LOCAL"}, "1"},
    };
}

std::string variable(const std::string& name, const char* fallback = "")
{
    const char* value = std::getenv(name.c_str());
    return value != nullptr && *value != '\0' ? value : fallback;
}

List split(const std::string& text, const std::string& separators)
{
    List items;
    for (size_t end = 0, start = 0;
         (start = text.find_first_not_of(separators, end)) != std::string::npos;) {
        end = text.find_first_of(separators, start);
        items.push_back(text.substr(start, end - start));
    }
    return items;
}

std::string join(const List& items, char separator)
{
    std::string text;
    for (const std::string& item : items)
        text += text.empty() ? item : separator + item;
    return text;
}

bool chosen_by_user(const MpiSetting& setting)
{
    for (const std::string& prefix : setting.prefixes)
        for (const std::string& name : setting.names)
            if (std::getenv((prefix + name).c_str()) != nullptr)
                return true;
    return false;
}

void require_preloadable(const std::string& library)
{
    if (access(library.c_str(), R_OK) != 0)
        throw std::runtime_error("cannot preload " + library + ": " + std::strerror(errno) +
                                 "; run 'make install' and use the installed weft-run");
    if (library.find_first_of(preload_separators) != std::string::npos)
        throw std::runtime_error("cannot preload " + library +
                                 ": the loader splits paths at spaces and colons; move Weft to a "
                                 "directory without them");
}

/// Adds to the list in the variable `name` each of `items` that it does not set yet.
void extend_list(const std::string& name, char separator, const List& items, const char* fallback)
{
    List list = split(variable(name, fallback), {separator});
    for (const std::string& item : items) {
        const auto sets_item = [&](const std::string& entry) {
            return entry == item || entry.starts_with(item + '=');
        };
        if (std::none_of(list.begin(), list.end(), sets_item))
            list.push_back(item);
    }
    set_variable(name, join(list, separator));
}

/// Version 5 takes patterns, and so also covers what is set after weft-run.
void forward_in_open_mpi_5()
{
    List patterns{preload_variable};
    for (const char* prefix : setting_prefixes)
        patterns.push_back(prefix + std::string("*"));
    extend_list("PMIX_MCA_pmdl_ompi_include_envars", ',', patterns, "OMPI_*,OPAL_*");
}

List forwarded_names()
{
    List names{preload_variable};
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        for (const char* prefix : setting_prefixes)
            if (text.starts_with(prefix))
                names.emplace_back(text.substr(0, text.find('=')));
    }
    return names;
}

/// Version 4 refuses to mix mca_base_env_list with `mpirun -x`, so that list is extended only
/// where it is in use. Its internal twin mixes with -x.
void forward_in_open_mpi_4()
{
    const std::string list = "OMPI_MCA_mca_base_env_list";
    if (variable(list).empty())
        extend_list(list + "_internal", ';', forwarded_names(), "");
    else
        extend_list(list, variable(list + "_delimiter", ";").front(), forwarded_names(), "");
}

} // namespace

void set_variable(const std::string& name, const std::string& value)
{
    if (setenv(name.c_str(), value.c_str(), 1) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot set " + name);
}

void preload(const std::filesystem::path& directory, std::span<const std::string_view> names)
{
    // The user's libraries stay in front: a sanitizer must be first, and a tracer wraps Weft.
    List libraries = split(variable(preload_variable), preload_separators);
    for (const std::string_view name : names) {
        const std::string_view stem = name.substr(0, name.rfind('.'));
        std::erase_if(libraries, [&](const std::filesystem::path& library) {
            return library.filename().string().starts_with(stem);
        });
        libraries.push_back(directory / name);
        require_preloadable(libraries.back());
    }
    set_variable(preload_variable, join(libraries, ':'));
}

void select_ucp()
{
    for (const MpiSetting& setting : mpi_settings())
        if (!chosen_by_user(setting))
            set_variable(setting.prefixes.front() + setting.names.front(), setting.value);
}

void forward_to_remote_ranks()
{
    forward_in_open_mpi_5();
    forward_in_open_mpi_4();
}

} // namespace weft::run
