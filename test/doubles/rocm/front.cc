// All that libamdhip64 has of its own. The other calls share their state with HSA's, so they are in
// that library, where a search of this one finds them.
#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>

hipError_t hipInit(unsigned /*flags*/)
{
    return hsa_init() == HSA_STATUS_SUCCESS ? hipSuccess : hipErrorNotInitialized;
}
