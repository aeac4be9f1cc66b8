#include "tools/perf/driver.h"

namespace weft::perf {

Lane::Lane(const Params& params, Control& control, unsigned index)
    : params(params), control(control), index(index), role(control.role()), size(params.size()),
      window(params.window()), validate(params.validate), source(Geometry::of_source(params)),
      target(Geometry::of_target(params)),
      atomics(params.slots(), {params.test->operation == Operation::cswap ? 0U : 1U, 0}),
      outgoing(2 * index + (role.client ? 0 : 1)), incoming(2 * index + (role.server ? 0 : 1))
{}

void Driver::meet()
{
    lane_.control.send(lane_.index, {});
    spin([this] { return lane_.control.ready(lane_.index); },
         [this] {
             const bool busy = progress();
             if (!busy)
                 nap();
             return busy;
         });
    lane_.control.receive(lane_.index);
}

std::string Driver::exchange(std::string_view mine)
{
    lane_.control.send(lane_.index, mine);
    return lane_.control.receive(lane_.index);
}

} // namespace weft::perf
