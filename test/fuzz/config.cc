// A ucx.conf file, and the value of each kind of setting. No setting takes effect.
#include "fuzz.h"

#include "ucs/config/config.h"
#include "ucs/config/sources.h"
#include "ucs/os/fd.h"

#include <sys/mman.h>
#include <unistd.h>

namespace weft::fuzz {
namespace {

constexpr BoolSetting boolean{"B", "n", ""};
constexpr TernarySetting ternary{"T", "try", ""};
constexpr EnumSetting choice{"E", "a", "", "a|bc"};
constexpr ListSetting list{"L", "all", ""};
constexpr NumberSetting number{"N", "1", "", 1, 1000, Allow::both};
constexpr SizeSetting size{"S", "8K", ""};
constexpr ScopedSizeSetting scoped{"D", "auto", ""};
constexpr TimeSetting time{"W", "1s", ""};
constexpr std::array<const Setting*, 8> kinds{&boolean, &ternary, &choice, &list,
                                              &number,  &size,    &scoped, &time};
constexpr SettingTable table{"", kinds};

std::vector<Assignment> read_as_file(Bytes input)
{
    const Fd file(memfd_create("ucx.conf", 0));
    expect(write(file.get(), input.data(), input.size()) >= 0, "the file can be written");
    std::vector<std::string> complaints;
    std::vector<Assignment> assignments;
    accepts([&] {
        assignments = read_config_file("/proc/self/fd/" + std::to_string(file.get()),
                                       IfUnreadable::fail, complaints);
    });
    return assignments;
}

void try_value(const Setting& setting, const std::string& value)
{
    if (accepts([&] { setting.check(value); })) {
        expect(accepts([&] { setting.check(setting.canonical(value)); }),
               "what is printed can be read back");
    }
}

} // namespace

void fuzz(Bytes input)
{
    Config config = Config::defaults(std::array{&table});
    for (const Assignment& assignment : read_as_file(input)) {
        accepts([&] { config.modify(assignment.name, assignment.value); });
        for (const Setting* setting : kinds) {
            try_value(*setting, assignment.value);
        }
    }
}

} // namespace weft::fuzz
