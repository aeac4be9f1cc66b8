#include "ucs/config/machine.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <fnmatch.h>

namespace weft {
namespace {

/// A name, and patterns for the identities that go by it. An identity is "vendor/family/model"
/// on x86 and "implementer/part/system-on-chip" on Arm, in /proc/cpuinfo's notation.
struct Naming {
    const char* name;
    std::string_view patterns;
};

constexpr Naming vendors[] = {
    {"AMD", "AuthenticAMD/*"},
    {"Intel", "GenuineIntel/*"},
    {"Zhaoxin", "CentaurHauls/* Shanghai/*"},
    {"Fujitsu ARM", "0x46/*"},
    {"Nvidia", "0x4e/* */jep106:036b:*"},
    {"Generic ARM", "0x*"},
};

constexpr Naming models[] = {
    {"Naples", "*AMD/23/1"},
    {"Rome", "*AMD/23/49"},
    {"Milan", "*AMD/25/[01]"},
    {"Genoa", "*AMD/25/1[67] *AMD/25/160"},
    {"Turin", "*AMD/26/[0-2] *AMD/26/1[67]"},
    {"Nehalem", "*Intel/6/26 *Intel/6/3[01] *Intel/6/46"},
    {"Westmere", "*Intel/6/37 *Intel/6/4[47]"},
    {"SandyBridge", "*Intel/6/4[25]"},
    {"IvyBridge", "*Intel/6/58 *Intel/6/62"},
    {"Haswell", "*Intel/6/6[039] *Intel/6/70"},
    {"Broadwell", "*Intel/6/61 *Intel/6/7[19] *Intel/6/86"},
    {"Skylake", "*Intel/6/78 *Intel/6/85 *Intel/6/94"},
    {"Icelake", "*Intel/6/10[68] *Intel/6/126"},
    {"Grace", "0x41/0xd4f/jep106:036b:*"},
    {"Vera", "0x4e/0x010/*"},
    {"FUJITSU-A64FX", "0x46/0x001/*"},
};

bool fits(std::string_view pattern, const std::string& text)
{
    return fnmatch(std::string(pattern).c_str(), text.c_str(), FNM_CASEFOLD) == 0;
}

/// The value of the first "key : value" line.
std::string field(std::string_view cpuinfo, std::string_view key)
{
    for (std::string_view line : split(cpuinfo, '\n')) {
        if (consume_prefix(line, key) && trim(line).starts_with(':')) {
            return std::string(trim(trim(line).substr(1)));
        }
    }
    return {};
}

std::string cpu_identity(std::string_view cpuinfo, std::string_view soc_id)
{
    if (const std::string vendor = field(cpuinfo, "vendor_id"); !vendor.empty()) {
        return vendor + "/" + field(cpuinfo, "cpu family") + "/" + field(cpuinfo, "model");
    }
    return field(cpuinfo, "CPU implementer") + "/" + field(cpuinfo, "CPU part") + "/" +
           std::string(trim(soc_id));
}

const char* name_of(const std::string& identity, std::span<const Naming> namings)
{
    for (const Naming& naming : namings) {
        for (const std::string_view pattern : split(naming.patterns, ' ')) {
            if (fits(pattern, identity)) {
                return naming.name;
            }
        }
    }
    return "unknown";
}

} // namespace

Machine Machine::detect()
{
    // The first processor will do, and describing hundreds of them takes the kernel milliseconds.
    const auto start_of = [](const char* path) { return read_text_file(path, 1000).text; };
    return describe(start_of("/proc/cpuinfo"), start_of("/sys/devices/soc0/soc_id"),
                    start_of("/sys/devices/virtual/dmi/id/product_name"));
}

Machine Machine::describe(std::string_view cpuinfo, std::string_view soc_id,
                          std::string_view product)
{
    const std::string identity = cpu_identity(cpuinfo, soc_id);
    return {name_of(identity, vendors), name_of(identity, models),
            std::string(trim(product).empty() ? "unknown" : trim(product))};
}

std::optional<bool> Machine::matches(std::string_view fact, std::string_view pattern) const
{
    std::string key = to_upper(fact);
    std::erase_if(key, [](char c) { return c == ' ' || c == '\t' || c == '_'; });
    if (key == "CPUVENDOR") {
        return fits(pattern, cpu_vendor);
    }
    if (key == "CPUMODEL") {
        return fits(pattern, cpu_model);
    }
    return key == "PRODUCTNAME" ? std::optional(fits(pattern, product_name)) : std::nullopt;
}

} // namespace weft
