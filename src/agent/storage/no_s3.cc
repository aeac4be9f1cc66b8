// Stands for the s3 folder in a build without libcurl.
#include "agent/backend.h"

namespace weft::agent {

std::unique_ptr<Backend> make_obj_backend(const Settings&)
{
    throw Error(Errc::unsupported, "cannot reach objects: Weft was built without libcurl; "
                                   "configure it with --with-libcurl");
}

} // namespace weft::agent
