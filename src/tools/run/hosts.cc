#include "tools/run/hosts.h"

#include "ucs/base/text.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>

namespace weft::run {
namespace {

constexpr std::string_view job_variables =
    "SLURM_JOB_ID PBS_NODEFILE LSB_JOBID PE_HOSTFILE LOADL_HOSTFILE COBALT_NODEFILE FLUX_URI "
    "HYDRA_HOST_FILE OMPI_MCA_orte_default_hostfile PRTE_MCA_prte_default_hostfile "
    "PMI_RANK PMIX_RANK";
constexpr std::string_view remote_starters =
    "ssh rsh pdsh srun sbatch salloc qsub qrsh bsub blaunch jsrun aprun flux prun docker podman";
constexpr std::string_view host_file_options =
    "f hostfile machinefile default-hostfile rankfile rf app configfile dvm nnodes";
constexpr std::string_view host_list_options = "H host hosts hostlist";

bool is_among(std::string_view word, std::string_view list)
{
    const std::vector<std::string_view> words = split(list, ' ');
    return std::find(words.begin(), words.end(), word) != words.end();
}

/// A list such as "node1:4,node2".
bool names_another_host(std::string_view list)
{
    utsname own{};
    uname(&own);
    const std::vector<std::string_view> hosts = split(list, ',');
    return std::any_of(hosts.begin(), hosts.end(), [&](std::string_view host) {
        host = host.substr(0, host.find(':'));
        return host != "localhost" && host != "127.0.0.1" && host != own.nodename;
    });
}

/// This also takes apart the argument of `sh -c`, and `--option=value`.
std::vector<std::string_view> words_in(const Command& command)
{
    std::vector<std::string_view> words;
    for (const std::string& argument : command)
        for (const std::string_view piece : split(argument, ' '))
            for (const std::string_view word : split(piece, '='))
                words.push_back(word);
    return words;
}

/// Without its dashes, or empty if `word` is no option.
std::string_view option_in(std::string_view word)
{
    return consume_prefix(word, "--") || consume_prefix(word, "-") ? word : "";
}

} // namespace

bool is_part_of_larger_job()
{
    const std::vector<std::string_view> names = split(job_variables, ' ');
    return std::any_of(names.begin(), names.end(), [](std::string_view name) {
        return std::getenv(std::string(name).c_str()) != nullptr;
    });
}

bool may_leave_this_host(const Command& command)
{
    std::string_view last_option;
    for (const std::string_view word : words_in(command)) {
        // MPICH's proxy has "--launcher ssh" in a job on one host too.
        const bool is_starter = last_option != "launcher" &&
                                is_among(word.substr(word.rfind('/') + 1), remote_starters);
        if (is_starter || (is_among(last_option, host_list_options) && names_another_host(word)))
            return true;
        last_option = option_in(word);
        if (is_among(last_option, host_file_options))
            return true;
    }
    return false;
}

} // namespace weft::run
