#!/bin/bash
# Why is this slow? ucx_info's --explain, --serve and --doctor, and the settings that object.
source "${abs_top_srcdir:?}/test/check.sh"
PATH=${abs_top_builddir:?}:$PATH
export UCX_NET_DEVICES=lo UCX_MODULE_DIR=$abs_top_builddir/weft/.libs
doubles=$abs_top_builddir/test/doubles

# says FILE PATTERN...: lines that match the patterns follow one another in FILE.
says() {
    local pattern
    pattern=$(printf '%s[^\\n]*\\n *' "${@:2}")
    grep -qzP -- "$pattern" "$1" || fail "no lines match '${*:2}':"$'\n'"$(cat "$1")"
}

# These two run a command on a stand-in.
with_gpu() {
    LD_LIBRARY_PATH=$doubles/cuda/.libs "$@"
}

with_adapters() {
    bash "$abs_top_srcdir/test/rdma/on-double.sh" "$@"
}

# serve [NAME=VALUE]...: starts a peer with that environment, and sets $peer and $server.
serve() {
    exec {output}< <(exec env "$@" timeout 60 ucx_info --serve 127.0.0.1:0 2>server.err)
    server=$!
    read -r -t 30 -u "$output" peer
    peer=${peer##* }
}

# Runs --doctor, which may find something wrong with the machine that it is tested on.
doctor() {
    "$@" ucx_info --doctor >out || [ $? -eq 3 ]
    expect_output "$(grep -cE '^(note|PROBLEM) ' out)" awk '/^ +remedy: ./ { n++ } END { print n + 0 }' out
}

explains_a_message() {
    ucx_info --explain send >out
    says out 'transport shm on memory, to a peer on this host' 'not encrypted, since' \
        'threads for long copies: ' 'send over shm' '0\.\.8192 +eager ' \
        '8193\.\.\d+ +eager/multi' '\d+\.\.inf +rndv/' 'not rndv/rkey_ptr' 'remedy: let ucp_mem_map'
    says out 'tagged eager/multi becomes a rendezvous where'
    expect 0 'inf +rndv/rkey_ptr' ucx_info --explain recv --allocated
    expect 0 '0\.\.inf +put/am' ucx_info --explain put --scattered
}

explains_settings() {
    UCX_TLS=tcp UCX_ON_LOCAL_TCP=error ucx_info --explain get >out
    says out 'not shm: UCX_TLS leaves it out' 'remedy: add it' 'not rc: ' 'remedy: ' \
        'not encrypted, which' 'streams for long payloads: ' 'get over tcp'
    UCX_TLS=^cma ucx_info --explain put >out
    says out 'not put/zcopy: UCX_TLS leaves out cma' 'remedy: name sm or cma'
    expect 1 'no transport is available' env UCX_TLS=knem ucx_info --explain put
}

asks_a_peer() {
    serve UCX_TLS=tcp UCX_RNDV_SCHEME=am
    ucx_info --explain send --peer "$peer" >out
    wait "$server"
    says out 'transport tcp on lo' 'not shm: the peer does not use it' 'remedy: '
    says out 'The peer says:' 'transport tcp on lo' 'not shm: UCX_TLS leaves it out'
    says out 'receive over tcp'
    expect 1 "start 'ucx_info --serve' there first" ucx_info --explain put --peer "$peer"
}

tells_both_of_a_failure() {
    serve UCX_TLS=tcp
    expect 1 'no transport reaches the peer.*shm: the peer does not use it' \
        env UCX_TLS=sm ucx_info --explain put --peer "$peer"
    ! wait "$server" || fail "the server saw no failure"
    expect 0 'cannot make an endpoint' cat server.err
}

turns_away_strangers() {
    serve
    exec {stranger}<>"/dev/tcp/127.0.0.1/${peer##*:}"
    echo 'this is some other protocol' >&"$stranger"
    ! wait "$server" || fail "the server saw no failure"
    expect 0 "not Weft's ucx_info" cat server.err
}

explains_device_memory() {
    expect 0 'put/zcopy +one copy from device to device' with_gpu ucx_info --explain put cuda
    with_gpu ucx_info --explain send cuda host >out
    says out '8193\.\.inf +rndv/send/ppln +STAGED' 'not .* by IPC: .*different types' 'remedy: '
    expect 1 'UCX_TLS leaves out cuda_copy' with_gpu env UCX_TLS=sm ucx_info --explain put cuda
    expect 0 'but a trial with cuda memory failed' env UCX_MODULE_DIR="$PWD" ucx_info --explain put cuda
}

# between_hosts TRAITS TRAITS: asks a peer on another host, each with those traits of the stand-in.
between_hosts() {
    # shellcheck disable=SC2016
    with_gpu env UCX_TLS=cuda_copy,cuda_ipc,tcp UCX_NET_DEVICES=all \
        unshare --map-root-user --net --mount "$abs_top_srcdir/test/clients/cluster.sh" 192.0.2.1 bash -ec '
            exec {output}< <(GPU_DOUBLE_TRAITS=$1 exec ip netns exec 192.0.2.1 timeout 60 ucx_info --serve 192.0.2.1:0)
            read -r -t 30 -u "$output" peer
            GPU_DOUBLE_TRAITS=$0 ucx_info --explain send cuda --peer "${peer##* }"
            wait $!' "$1" "$2" >out
}

tries_nvlink_between_hosts() {
    between_hosts fabric fabric
    says out '8193\.\.inf +rndv/get/zcopy +one copy over NVLink'
    expect_output 2 grep -c 'NVLink between the hosts: an import has worked' out
    between_hosts fabric fabric,other_domain
    says out 'not rndv/get/zcopy over NVLink: ' 'remedy: ' 'NVLink between the hosts: it has failed: the peer says: cannot import'
    between_hosts fabric ''
    says out 'it has failed: the peer says: cannot import.*NOT_PERMITTED'
    between_hosts '' ''
    says out 'but a trial of NVLink found no fabric memory' 'remedy: .*IMEX'
}

# The stand-in adapters carry nothing between processes, so trying them out fails.
explains_an_adapter_that_leads_nowhere() {
    with_adapters env UCX_TLS=rc,tcp ucx_info --explain put >out
    says out 'not shm: ' 'remedy: ' 'not rc: no pair of RDMA ports carries traffic' \
        'remedy: check the fabric' 'not encrypted' 'streams for' 'put over tcp'
}

objects_to_local_tcp() {
    local run=(env UCX_TLS=tcp timeout 60 ucx_perftest -l -t tag_lat -n 10 -T 2)
    "${run[@]}" 2>&1 | expect 1 '^0$' grep -c 'over TCP'
    UCX_ON_LOCAL_TCP=warn "${run[@]}" >out 2>&1
    expect_output 1 grep -c 'WARN.*over TCP and not .*UCX_TLS leaves it out; add it' out
    UCX_ON_LOCAL_TCP=error expect 1 'ERROR.*over TCP.*UCX_ON_LOCAL_TCP=error' "${run[@]}"
    UCX_ON_LOCAL_TCP=error expect 0 Final timeout 60 ucx_perftest -l -t tag_lat -n 10
}

checks_the_machine() {
    local subject
    doctor
    for subject in 'locked memory' descriptors 'cross-process copy' userfaultfd encryption threads 'transport '{shm,rc,tcp}; do
        expect 0 "^(ok|note|PROBLEM) +$subject: ." cat out
    done
    expect 3 '^PROBLEM +descriptors: the limit is 200' prlimit --nofile=200 ucx_info --doctor
    UCX_TLS=^cma expect 3 '^PROBLEM +cross-process copy: UCX_TLS leaves out cma' ucx_info --doctor
    UCX_TLS=tcp expect 3 '^PROBLEM +transport shm: UCX_TLS leaves it out' ucx_info --doctor
    UCX_NET_DEVICES=absent0 expect 3 '^PROBLEM +transport tcp: UCX_NET_DEVICES' ucx_info --doctor
    doctor env UCX_RNDV_THRESH=1k
    expect 0 '^note +settings: ' cat out
    expect 0 '^note +encryption: .* in the clear' cat out
    if grep -q 'define WEFT_HAVE_OPENSSL' "$abs_top_builddir/config.h"; then
        doctor env UCX_TCP_ENCRYPT=y UCX_LISTENER_SECRET=only-for-tests
        expect 0 '^ok +encryption: TCP is encrypted with TLS 1.3 from OpenSSL 3' cat out
        UCX_TLS=tcp UCX_TCP_ENCRYPT=y expect 0 '^  encrypted with TLS 1.3' ucx_info --explain put
    fi
}

checks_gpus() {
    doctor with_gpu
    says out 'ok +cuda driver' 'ok +cuda IPC' 'ok +cuda DMA-BUF'
    doctor with_gpu env UCX_TLS=^cuda_ipc UCX_CUDA_COPY_DMABUF=no
    says out 'PROBLEM +cuda IPC' 'remedy: add cuda_ipc' \
        '\w+ +cuda DMA-BUF: UCX_CUDA_COPY_DMABUF is no' 'remedy: set it to try'
}

checks_adapters() {
    VERBS_DOUBLE_DEVICES=ib doctor with_adapters
    expect 0 '^ok +transport rc: double_0:1 .*DMA-BUF' cat out
    VERBS_DOUBLE_DEVICES=ib,down doctor with_adapters
    expect 0 'transport rc: double_0: port 1 is not active' cat out
}

# In a user namespace of its own, the process has made-up ports and no right to lock more.
checks_ports_and_locked_memory() {
    mkdir -p class/infiniband/made_up/ports/{1,2}
    echo '2: INIT' >class/infiniband/made_up/ports/1/state
    echo '4: ACTIVE' >class/infiniband/made_up/ports/2/state
    echo '200 Gb/sec' >class/infiniband/made_up/ports/2/rate
    doctor unshare --map-root-user --mount prlimit --memlock=32768 \
        bash -c 'mount --bind class /sys/class && exec "$@"' bash
    says out 'PROBLEM +locked memory: the limit is 32 KiB' 'remedy: set memlock'
    says out 'PROBLEM +RDMA port made_up:1: its state is INIT' 'remedy: start a subnet manager' \
        'ok +RDMA port made_up:2: active, at 200 Gb/sec'
}

refuses_bad_command_lines() {
    expect 2 'needs an operation: send,' ucx_info --explain
    expect 2 'needs an operation: send,' ucx_info --explain cuda
    expect 2 "'vram'.*host" ucx_info --explain put vram
    expect 2 "unexpected argument 'host'" ucx_info --explain put host host host
    expect 2 'go with --explain' ucx_info --scattered -d
    expect 2 '--peer needs a value' ucx_info --explain put --peer
    expect 2 '--peer needs a host' ucx_info --explain put --peer :1
    expect 2 "'127.0.0.1:99999' is not HOST or HOST:PORT" ucx_info --serve 127.0.0.1:99999
    expect 2 'each run alone' ucx_info --doctor -v
}

check "it explains a message" explains_a_message
check "it explains what settings rule out" explains_settings
check "it asks a peer" asks_a_peer
check "both ends hear of a failure" tells_both_of_a_failure
check "the server turns away strangers" turns_away_strangers
check "local TCP can be a warning or an error" objects_to_local_tcp
check "it checks the machine" checks_the_machine
check "it refuses bad command lines" refuses_bad_command_lines
if [ -e "$doubles/cuda/.libs/libcuda.so.1" ]; then
    check "it explains device memory" explains_device_memory
    check "it checks GPUs" checks_gpus
    if unshare --map-root-user --net --mount ip link add switch type bridge 2>/dev/null; then
        check "it tries NVLink between hosts" tries_nvlink_between_hosts
    else
        echo "skipped: NVLink between hosts, since network namespaces are not allowed here"
    fi
else
    echo "skipped: GPUs, since this build has no CUDA module"
fi
if [ -e "$doubles/verbs/.libs/libibverbs.so.1" ]; then
    check "it explains an adapter that leads nowhere" explains_an_adapter_that_leads_nowhere
    check "it checks adapters" checks_adapters
else
    echo "skipped: adapters, since this build has no verbs transport"
fi
if unshare --map-root-user --mount mount --bind "$scratch" /sys/class 2>/dev/null; then
    check "it checks ports and locked memory" checks_ports_and_locked_memory
else
    echo "skipped: ports and locked memory, since user namespaces are not allowed here"
fi
finish
