// Which vendor this run tests. A program with only one defines gpu() itself.
#include "gpu.h"

#include <cstdlib>

namespace weft::test {
namespace {

constexpr const char* choice = "WEFT_TEST_GPU";
Gpu* chosen;

} // namespace

const std::vector<Gpu*>& all_gpus()
{
    static const std::vector<Gpu*> all{
#ifdef WEFT_HAVE_CUDA
        &cuda_gpu(),
#endif
#ifdef WEFT_HAVE_ROCM
        &rocm_gpu(),
#endif
#ifdef WEFT_HAVE_ZE
        &ze_gpu(),
#endif
    };
    return all;
}

bool choose_gpu(bool must_be_present)
{
    const char* wanted = getenv(choice);
    for (Gpu* candidate : all_gpus()) {
        if (wanted != nullptr && candidate->name != wanted)
            continue;
        const std::string reason = must_be_present ? candidate->why_absent() : "";
        if (reason.empty()) {
            chosen = candidate;
            return setenv(choice, chosen->name.c_str(), 0) == 0;
        }
        printf("skipped: the tests on a real %s GPU, since %s\n", candidate->name.c_str(),
               reason.c_str());
        if (wanted != nullptr)
            return false;
    }
    if (wanted != nullptr)
        printf("skipped: this build has no module for %s=%s\n", choice, wanted);
    return false;
}

Gpu& gpu()
{
    return *chosen;
}

std::vector<Gpu*> other_gpus()
{
    std::vector<Gpu*> others = all_gpus();
    std::erase_if(others, [](Gpu* other) {
        return other == chosen || !other->why_absent().empty() || other->is_double() != on_double();
    });
    return others;
}

} // namespace weft::test
