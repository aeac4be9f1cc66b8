#!/bin/bash
# The sources keep to the layers, and the checker notices each way of breaking them.
source "${abs_top_srcdir:?}/test/check.sh"
checker=$abs_top_srcdir/buildlib/check-includes.sh

write_source() {
    mkdir -p "$(dirname "$1")"
    echo "#include $2" >"$1"
}

accepts() {
    write_source "$1" "$2"
    "$checker" .
}

rejects() {
    write_source "$1" "$2"
    expect 1 "^$1:1: .*$3" "$checker" .
}

# A C++ file of that folder, with that text.
write_code() {
    mkdir -p "$1"
    printf '%b\n' "$2" >"$1/a.cc"
}

accepts_code() {
    write_code "$1" "$2"
    "$checker" .
}

rejects_code() {
    write_code "$1" "$2"
    expect 1 "^$1/a.cc:[0-9]+: $3" "$checker" .
}

check "the sources keep to the layers" "$checker" "$abs_top_srcdir/src"

while read -r file header; do
    check "$file may include $header" accepts "$file" "$header"
done <<'END'
ucp/core/a.cc    "uct/api/link.h"
uct/shm/a.cc     "uct/base/a.h"
uct/shm/a.cc     "uct/shm/a.h"
uct/ib/a.cc      <infiniband/verbs.h>
ucp/select/a.cc  <ucs/memory/memory_type.h>
agent/a.cc       <ucp/api/ucp.h>
agent/a.cc       "ucs/os/fd.h"
ucs/config/a.cc  "ucs/os/log.h"
uct/tcp/a.cc     "uct/cm/a.h"
uct/ib/rc/a.cc   "uct/ib/common/a.h"
uct/a.cc         "uct/ze/a.h"
ucp/calls/a.cc   "ucp/core/a.h"
ucp/mem/a.cc     "uct/api/registry.h"
ucp/copy/a.cc    "uct/gpu/a.h"
END

while read -r file header why; do
    check "$file may not include $header" rejects "$file" "$header" "$why"
done <<'END'
ucs/base/a.h     "uct/api/link.h"      uct is above ucs
uct/tcp/a.cc     <ucp/api/ucp.h>       ucp is above uct
uct/tcp/a.cc     <weft/ext.h>          weft is above uct
ucp/core/a.cc    "tools/perf/a.h"      tools is above ucp
ucp/core/a.cc    "compat/a.h"          not part of libucp
uct/tcp/a.cc     "uct/shm/ring.h"      no other transport
uct/tcp/a.cc     "../shm/ring.h"       without \.\.
ucp/select/a.cc  "uct/api/link.h"      plain data
ucp/select/a.h   "ucp/core/worker.h"   plain data
agent/a.cc       "ucp/core/worker.h"   public API
ucp/mem/a.cc     <cuda.h>              belongs in uct/cuda/
uct/tcp/a.cc     <infiniband/verbs.h>  belongs in uct/ib/
new/a.cc         "ucs/os/log.h"        no place in the layers
agent/a.cc       "ucs/os/fork.h"       stateless parts of ucs
ucs/os/fd.cc     "ucs/os/log.h"        stateless part of ucs includes only others
ucs/os/a.h       "ucs/config/a.h"      ucs/config comes after ucs/os
ucs/os/a.h       <ucs/config/types.h>  ucs/config comes after ucs/os
uct/base/a.cc    "uct/cm/a.h"          uct/cm comes after uct/base
uct/gpu/kit/a.h  "uct/gpu/a.h"         uct/gpu comes after uct/gpu/kit
uct/ib/rc/a.cc   "uct/ib/a.h"          uct/ib comes after uct/ib/rc
uct/tcp/a.cc     "uct/a.h"             uct comes after uct/tcp
ucp/proto/a.cc   "ucp/core/a.h"        ucp/core comes after ucp/proto
ucp/core/a.cc    "uct/new/a.h"         uct/new is missing from the order
ucp/core/a.cc    "uct/gpu/a.h"         only ucp/mem and ucp/copy
ucp/tag/a.cc     "uct/api/device.h"    only ucp/mem and ucp/copy
ucp/base/a.h     "uct/api/registry.h"  only ucp/mem and ucp/copy
END

for folder in ucs/new uct/ib/new ucp/new ucp; do
    check "$folder needs a place in the order" rejects_code $folder 'int a;' "$folder is missing"
done

for name in uct::gpu GpuContext Allocation AllocationName AdapterKeys MemReg MemRegRef Registry Extent; do
    check "ucp/proto may not name $name" rejects_code ucp/proto "/* a\n */ f(\"//\", $name);" "names $name:"
done
check "ucp/mem may name an adapter's types" accepts_code ucp/mem 'uct::MemRegRef a;'
check "ucp/copy may name a GPU's types" accepts_code ucp/copy 'uct::gpu::Stager a;'
check "comments, strings and longer names do not count" \
    accepts_code ucp/core '/* An\n * Extent */ Extents a("Registry"); // Allocation'

finish
