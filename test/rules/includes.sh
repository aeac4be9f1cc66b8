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
new/a.cc         "ucs/os/log.h"      no place in the layers
END

finish
