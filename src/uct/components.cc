// The one place that knows every transport.
#include "uct/catalog.h"
#include "uct/ib/ib.h"
#include "uct/self/self.h"
#include "uct/shm/shm.h"
#include "uct/tcp/tcp.h"

namespace weft::uct {

std::span<const Component* const> components()
{
    static constexpr std::array all{&self::component, &shm::component,
#ifdef WEFT_HAVE_VERBS
                                    &ib::component,
#endif
                                    &tcp::component};
    return all;
}

} // namespace weft::uct
