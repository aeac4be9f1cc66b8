// The changes to this process's environment that put the next program on Weft.
#pragma once

#include "tools/run/command.h"

#include <filesystem>
#include <span>
#include <string_view>

namespace weft::run {

/// Preloads `names` from `directory`, in place of any other copies that were being preloaded.
/// Throws if the loader could not do so, since the loader itself would only warn.
void preload(const std::filesystem::path& directory, std::span<const std::string_view> names);

/// Has Open MPI prefer UCP, except where the user has made another choice. It forces nothing, so an
/// Open MPI without UCX still runs.
void prefer_ucp(const Command& command);

/// Has MPICH use UCP for everything, by treating each rank as a host of its own.
void force_ucp_in_mpich();

/// Has Open MPI pass the preload and the UCX settings to other hosts. MPICH and Slurm pass all.
void forward_to_remote_ranks(Command& command);

void set_variable(const std::string& name, const std::string& value);

} // namespace weft::run
