#!/bin/bash
# Usage: test/storage/with-s3.sh COMMAND...
# Runs COMMAND beside a SeaweedFS server that listens on loopback and checks signatures.
# The AWS_* variables name the server, its credentials and an empty bucket, and WEFT_TEST_S3 is set.
# The server is $WEFT_SEAWEEDFS/bin/weed.
set -euo pipefail
source "$(dirname "$0")/../../buildlib/common.sh"
answer_help "$@"

weed=$seaweedfs/bin/weed
[ -x "$weed" ] || die "there is no $weed; name an environment with SeaweedFS in WEFT_SEAWEEDFS"

data=$(mktemp -d)
server=
stop() {
    if [ -n "$server" ]; then
        kill -KILL "$server" || true
        wait "$server" || true
        # No option moves these.
        rm -f /tmp/seaweedfs-{master-grpc-"${port[1]}",volume-grpc-"${port[3]}"}.sock \
            /tmp/seaweedfs-{filer-grpc-"${port[5]}",s3-grpc-"${port[7]}"}.sock
    fi 2>/dev/null
    rm -rf "$data"
}
trap stop EXIT

# Eight ports in a row that nothing uses, below those that the kernel hands out by itself.
free_ports() {
    local first
    for first in $(shuf --input-range 20000-30000 --head-count 20); do
        [ -n "$(ss -Htan "sport >= :$first and sport < :$((first + 8))")" ] ||
            { seq -s ' ' "$first" $((first + 7)) && return; }
    done
    die "found no free ports"
}
read -ra port < <(free_ports)

unset "${!AWS_@}" http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
key=weft-test secret="$RANDOM/$RANDOM+$RANDOM"
cat >"$data/s3.json" <<END
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                 "credentials": [{"accessKey": "$key", "secretKey": "$secret"}]}]}
END

env -C "$data" "$weed" -logtostderr server -dir="$data" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=256 \
    -master.port="${port[0]}" -master.port.grpc="${port[1]}" \
    -volume.port="${port[2]}" -volume.port.grpc="${port[3]}" -volume.max=32 \
    -volume.minFreeSpace=256MiB \
    -filer.port="${port[4]}" -filer.port.grpc="${port[5]}" -filer.localSocket="$data/filer.sock" \
    -s3 -s3.port="${port[6]}" -s3.port.grpc="${port[7]}" -s3.localSocket="$data/s3.sock" \
    -s3.port.iceberg=0 -s3.iam=false -s3.config="$data/s3.json" >"$data/log" 2>&1 &
server=$!

export AWS_ENDPOINT_URL=http://127.0.0.1:${port[6]} AWS_REGION=us-east-1 AWS_DEFAULT_BUCKET=weft
export AWS_ACCESS_KEY_ID=$key AWS_SECRET_ACCESS_KEY=$secret WEFT_TEST_S3=1
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null

# request METHOD PATH [CURL-ARGUMENT]...
request() {
    curl --silent --fail --max-time 10 --output /dev/null --request "$1" "${@:3}" \
        --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$key:$secret" \
        --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" "$AWS_ENDPOINT_URL/$2"
}

# persist METHOD PATH [CURL-ARGUMENT]...
persist() {
    until request "$@"; do
        if [ $SECONDS -gt 90 ] || ! kill -0 "$server" 2>/dev/null; then
            tail -n 30 "$data/log" >&2
            die "SeaweedFS did not start"
        fi
        sleep 0.2
    done
}

# A new server takes one write, and then holds or fails the rest until it is 15 s old.
persist PUT "$AWS_DEFAULT_BUCKET"
persist PUT "$AWS_DEFAULT_BUCKET/ready" --data first
persist PUT "$AWS_DEFAULT_BUCKET/ready" --data second
persist DELETE "$AWS_DEFAULT_BUCKET/ready"
"$@"
