#include "tools/run/environment.h"

#include "tools/run/mca.h"
#include "ucs/base/text.h"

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
constexpr const char* asan_variable = "ASAN_OPTIONS";

/// Open MPI and OpenSHMEM read each UCX setting under a prefix of their own too.
constexpr std::array setting_prefixes{"UCX_", "MPI_UCX_", "OSHMEM_UCX_"};

constexpr std::array open_mpi_prefixes{"OMPI_MCA_"};
constexpr std::array mpich_prefixes{"MPIR_CVAR_", "MPIR_PARAM_", "MPICH_"};

std::string variable(const std::string& name, const char* fallback = "")
{
    const char* value = std::getenv(name.c_str());
    return value != nullptr && *value != '\0' ? value : fallback;
}

List items_in(const std::string& text, const std::string& separators)
{
    List items;
    for (size_t end = 0, start = 0;
         (start = text.find_first_not_of(separators, end)) != std::string::npos;) {
        end = text.find_first_of(separators, start);
        items.push_back(text.substr(start, end - start));
    }
    return items;
}

bool contains(const List& items, const std::string& item)
{
    return std::find(items.begin(), items.end(), item) != items.end();
}

/// Each prefix with each name spells the same setting of an MPI library; the first of each is
/// usual.
void set_unless_chosen(std::span<const char* const> prefixes, const List& names,
                       const std::string& value)
{
    for (const char* prefix : prefixes)
        for (const std::string& name : names)
            if (std::getenv((prefix + name).c_str()) != nullptr)
                return;
    set_variable(prefixes.front() + names.front(), value);
}

/// Lets in the ucx component where a parameter file keeps it out, and no other of the `rivals`. It
/// says what to leave out, since Open MPI fails if it is asked for a component that it lacks.
void admit_ucx(const Command& command, const std::string& framework, const List& rivals)
{
    const std::string value = mca_value(command, framework);
    const List named = items_in(value, "^, ");
    const bool excludes = value.starts_with('^');
    if (named.empty() || contains(named, "ucx") != excludes)
        return;
    List left_out = excludes ? named : rivals;
    std::erase_if(left_out, [&](const std::string& component) {
        return excludes ? component == "ucx" : contains(named, component);
    });
    set_unless_chosen(open_mpi_prefixes, {framework},
                      "^" + (left_out.empty() ? "none" : join(left_out, ",")));
}

/// A program built with AddressSanitizer refuses to start behind a preloaded library, lest that
/// replace malloc. Weft replaces nothing of the C library's.
void allow_preload_before_asan()
{
    const std::string options = variable(asan_variable);
    if (options.find("verify_asan_link_order") == std::string::npos)
        set_variable(asan_variable,
                     "verify_asan_link_order=0" + (options.empty() ? "" : ":" + options));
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

/// The list in `text`, with each of `items` that it does not set yet.
std::string extended(const std::string& text, char separator, const List& items)
{
    List list = items_in(text, {separator});
    for (const std::string& item : items) {
        const auto sets_item = [&](const std::string& entry) {
            return entry == item || entry.starts_with(item + '=');
        };
        if (std::none_of(list.begin(), list.end(), sets_item))
            list.push_back(item);
    }
    return join(list, {&separator, 1});
}

/// Version 5 takes patterns, and so also covers what is set after weft-run.
void forward_in_open_mpi_5()
{
    const std::string name = "PMIX_MCA_pmdl_ompi_include_envars";
    List patterns{preload_variable, asan_variable};
    for (const char* prefix : setting_prefixes)
        patterns.push_back(prefix + std::string("*"));
    set_variable(name, extended(variable(name, "OMPI_*,OPAL_*"), ',', patterns));
}

List forwarded_names()
{
    List names{preload_variable, asan_variable};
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
void forward_in_open_mpi_4(Command& command)
{
    const std::string name = "mca_base_env_list";
    const std::string list = mca_value(command, name);
    const char delimiter = (mca_value(command, name + "_delimiter") + ";").front();
    const std::string twin = "OMPI_MCA_" + name + "_internal";
    if (list.empty())
        set_variable(twin, extended(variable(twin), ';', forwarded_names()));
    else if (const auto argument = find_mca_argument(command, name))
        command[*argument] = extended(list, delimiter, forwarded_names());
    else
        set_variable("OMPI_MCA_" + name, extended(list, delimiter, forwarded_names()));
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
    List libraries = items_in(variable(preload_variable), preload_separators);
    for (const std::string_view name : names) {
        const std::string_view stem = name.substr(0, name.rfind('.'));
        std::erase_if(libraries, [&](const std::filesystem::path& library) {
            return library.filename().string().starts_with(stem);
        });
        libraries.push_back(directory / name);
        require_preloadable(libraries.back());
    }
    set_variable(preload_variable, join(libraries, ":"));
    allow_preload_before_asan();
}

void prefer_ucp(const Command& command)
{
    // With these two, ucx has the priority that it otherwise has only on Mellanox adapters.
    set_unless_chosen(open_mpi_prefixes, {"opal_common_ucx_tls", "pml_ucx_tls", "osc_ucx_tls"},
                      "any");
    set_unless_chosen(open_mpi_prefixes,
                      {"opal_common_ucx_devices", "pml_ucx_devices", "osc_ucx_devices"}, "any");
    // Fault tolerance needs ob1, and asks for it in a file that a variable would outrank.
    if (!contains(command, "--with-ft"))
        admit_ucx(command, "pml", {"cm", "ob1"});
    // Windows keep Open MPI's order, which has sm first, and in version 4 rdma too. With ucx ahead
    // of them, shared and dynamic windows fail in version 4, and mpi4py's Mutex hangs in version 5.
    admit_ucx(command, "osc", {"pt2pt", "rdma"});
}

void force_ucp_in_mpich()
{
    set_unless_chosen(mpich_prefixes, {"CH4_NETMOD"}, "ucx");
    set_unless_chosen(mpich_prefixes, {"NOLOCAL", "NO_LOCAL"}, "1");
}

void forward_to_remote_ranks(Command& command)
{
    forward_in_open_mpi_5();
    forward_in_open_mpi_4(command);
}

} // namespace weft::run
