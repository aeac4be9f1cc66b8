#include "uct/base/names.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <optional>
#include <utility>

namespace weft::uct {
namespace {

/// What a name can stand for. OpenUCX has two kinds of shared-memory ring, and either selects ours.
enum Part : unsigned {
    elsewhere = 0, ///< Nothing that this build has.
    self = 1,
    posix = 2,
    sysv = 4,
    cma = 8,
    tcp = 16,
    cuda_copy = 32,
    cuda_ipc = 64,
    rc_verbs = 128,
    rc_mlx5 = 256,
    rocm_copy = 512,
    rocm_ipc = 1024,
    ze_copy = 2048,
    ze_ipc = 4096,
    rc = rc_verbs | rc_mlx5,
    rings = posix | sysv,
    everything = ~0U
};

/// Names that mean the same.
constexpr std::pair<std::string_view, unsigned> known[] = {
    {"all", everything},
    {"self", self},
    {"sm,shm", rings | cma},
    {"mm", rings},
    {"posix", posix},
    {"sysv", sysv},
    {"cma", cma},
    {"tcp", tcp},
    {"ib,rc,ud,dc", rc},
    {"rc_v,rc_verbs,ud_v,ud_verbs", rc_verbs},
    {"rc_x,rc_mlx5,ud_x,ud_mlx5,dc_x,dc_mlx5", rc_mlx5},
    {"cuda", cuda_copy | cuda_ipc},
    {"cuda_copy", cuda_copy},
    {"cuda_ipc", cuda_ipc},
    {"rocm", rocm_copy | rocm_ipc},
    {"rocm_copy", rocm_copy},
    {"rocm_ipc", rocm_ipc},
    {"ze", ze_copy | ze_ipc},
    {"ze_copy", ze_copy},
    {"ze_ipc", ze_ipc},
    {"knem,xpmem,rc_gda,gga,gga_mlx5,srd,ugni,rdmacm,sockcm,cm", elsewhere},
    {"gdr_copy,rocm_gdr,gaudi,gaudi_gdr", elsewhere},
};

/// The parts that a name stands for, if it is known. A leading backslash turns off aliasing, and
/// ":aux" means for wire-up only, which Weft's transports do for themselves.
std::optional<unsigned> find(std::string_view text)
{
    consume_prefix(text, "\\");
    const std::string_view base = text.substr(0, text.find(':'));
    const bool is_auxiliary = equals_ignoring_case(text.substr(base.size()), ":aux");
    for (const auto& [names, parts] : known) {
        if (is_one_of(is_auxiliary ? base : text, names, ',')) {
            return is_auxiliary ? elsewhere : parts;
        }
    }
    return {};
}

unsigned parts_of(const NameList& list)
{
    unsigned parts = list.all ? everything : elsewhere;
    for (const std::string& text : list.names) {
        parts |= find(text).value_or(elsewhere);
    }
    if (list.negated) {
        return everything & ~parts;
    }
    return (parts & cma) != 0 ? parts | rings : parts; // A copy is agreed on through the rings.
}

} // namespace

void check_transport_names(std::string_view list)
{
    for (const std::string& text : ListSetting::parse(list).names) {
        if (!find(text)) {
            throw Error(UCS_ERR_INVALID_PARAM, "'" + text + "' is not a transport",
                        "expected all, or a list of self, sm, shm, mm, "
                        "posix, sysv, cma, tcp and OpenUCX's GPU and InfiniBand names, "
                        "perhaps after ^");
        }
    }
}

bool is_allowed(const NameList& wanted, std::string_view name)
{
    return (parts_of(wanted) & (name == "shm" ? rings : *find(name))) != 0;
}

} // namespace weft::uct
