#!/bin/bash
# Usage: python.sh PREFIX
# Builds the Python module against an installed Weft, and runs its tests and its example.
# It uses the stand-in CUDA driver if the release build has one.
source "$(dirname "$0")/clients.sh"
provide_python
export PYTHONPATH=$scratch/python PYTHONDONTWRITEBYTECODE=1
export LD_LIBRARY_PATH=$build_root/release/test/doubles/cuda/.libs

installs() {
    cp -r "$root/bindings/python" source
    PKG_CONFIG_PATH=$prefix/lib/pkgconfig CXXFLAGS="-Wall -Wextra -Werror" \
        "$python" -m pip install --quiet --no-build-isolation --target "$PYTHONPATH" ./source
    [ -e "$PYTHONPATH/weft/py.typed" ] && [ -e "$PYTHONPATH/weft/_native.pyi" ]
}

runs() {
    isolated "${deadline[@]}" "$python" "$@"
}

check "pip installs the module, with its types" installs
check "pytest" runs -m pytest -rs -p no:cacheprovider "$root/bindings/python/tests"
check "the prefill-to-decode example" expect 0 "has the prompt" runs "$root/examples/prefill_decode.py"
check "the benchmark" expect 0 '^tcp +read +weft' runs "$root/contrib/bench-blocks.py" \
    --contenders nixl weft --transports tcp --ops read --blocks 64 --seconds 0.01
finish
