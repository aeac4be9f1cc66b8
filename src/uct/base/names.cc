#include "uct/base/names.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <algorithm>
#include <array>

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
    rc = rc_verbs | rc_mlx5,
    rings = posix | sysv,
    everything = ~0U
};

struct Name {
    const char* text;
    unsigned parts;
};

constexpr std::array<Name, 46> names{{
    {"all", everything},
    {"self", self},
    {"sm", rings | cma},
    {"shm", rings | cma},
    {"mm", rings},
    {"posix", posix},
    {"sysv", sysv},
    {"cma", cma},
    {"tcp", tcp},
    {"knem", elsewhere},
    {"xpmem", elsewhere},
    {"ib", rc},
    {"rc", rc},
    {"rc_v", rc_verbs},
    {"rc_x", rc_mlx5},
    {"rc_verbs", rc_verbs},
    {"rc_mlx5", rc_mlx5},
    {"rc_gda", elsewhere},
    {"ud", rc},
    {"ud_v", rc_verbs},
    {"ud_x", rc_mlx5},
    {"ud_verbs", rc_verbs},
    {"ud_mlx5", rc_mlx5},
    {"dc", rc},
    {"dc_x", rc_mlx5},
    {"dc_mlx5", rc_mlx5},
    {"gga", elsewhere},
    {"gga_mlx5", elsewhere},
    {"srd", elsewhere},
    {"ugni", elsewhere},
    {"cuda", cuda_copy | cuda_ipc},
    {"cuda_copy", cuda_copy},
    {"cuda_ipc", cuda_ipc},
    {"gdr_copy", elsewhere},
    {"rocm", rocm_copy | rocm_ipc},
    {"rocm_copy", rocm_copy},
    {"rocm_ipc", rocm_ipc},
    {"rocm_gdr", elsewhere},
    {"ze", ze_copy},
    {"ze_copy", ze_copy},
    {"ze_ipc", elsewhere},
    {"gaudi", elsewhere},
    {"gaudi_gdr", elsewhere},
    {"rdmacm", elsewhere},
    {"sockcm", elsewhere},
    {"cm", elsewhere},
}};

/// A leading backslash turns off aliasing, and ":aux" means for wire-up only, which Weft's
/// transports do for themselves.
const Name* find(std::string_view text)
{
    static constexpr Name auxiliary{"", elsewhere};
    consume_prefix(text, "\\");
    const std::string_view base = text.substr(0, text.find(':'));
    const auto* name = std::find_if(names.begin(), names.end(), [&](const Name& candidate) {
        return equals_ignoring_case(candidate.text, base);
    });
    if (name == names.end() || base == text) {
        return name == names.end() ? nullptr : name;
    }
    return equals_ignoring_case(text.substr(base.size()), ":aux") ? &auxiliary : nullptr;
}

unsigned parts_of(const NameList& list)
{
    unsigned parts = list.all ? everything : elsewhere;
    for (const std::string& text : list.names) {
        const Name* name = find(text);
        parts |= name != nullptr ? name->parts : elsewhere;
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
        if (find(text) == nullptr) {
            throw Error(UCS_ERR_INVALID_PARAM, "'" + text + "' is not a transport",
                        "expected all, or a list of self, sm, shm, mm, "
                        "posix, sysv, cma, tcp and OpenUCX's GPU and InfiniBand names, "
                        "perhaps after ^");
        }
    }
}

bool is_allowed(const NameList& wanted, std::string_view name)
{
    return (parts_of(wanted) & (name == "shm" ? rings : find(name)->parts)) != 0;
}

} // namespace weft::uct
