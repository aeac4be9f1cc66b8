#!/bin/bash
# Usage: python.sh PREFIX
# Has pip pack an installed Weft with the Python module, and runs its commands, tests and example.
# It uses the stand-in CUDA driver if the release build has one.
source "$(dirname "$0")/clients.sh"
source "$root/test/packages/job.sh"
provide_python
export PYTHONPATH=$scratch/python PYTHONDONTWRITEBYTECODE=1
export LD_LIBRARY_PATH=$build_root/release/test/doubles/cuda/.libs

installs() {
    mkdir source
    cp -r "$root"/{pyproject.toml,setup.py,configure.ac,README.md,LICENSE,bindings} source
    WEFT_PREFIX=$prefix CXXFLAGS="-Wall -Wextra -Werror" \
        "$python" -m pip install --quiet --no-build-isolation --target "$PYTHONPATH" ./source
    [ -e "$PYTHONPATH/weft/py.typed" ] && [ -e "$PYTHONPATH/weft/_native.pyi" ]
}

serves_the_compiler() {
    read -ra flags <<<"$(PKG_CONFIG_PATH=$PYTHONPATH/weft/lib/pkgconfig pkg-config --cflags --libs weft)"
    compile -o hello "$root/test/install/hello.c" "${flags[@]}"
    LD_LIBRARY_PATH=$PYTHONPATH/weft/lib expect 0 '^Weft .*Success$' ./hello
}

runs() {
    isolated "${deadline[@]}" "$python" "$@"
}

check "pip installs the module, with its types" installs
check_pip_job "pip's package" "$python" "$PYTHONPATH/bin"
check "pip's package serves the compiler" serves_the_compiler
check "pytest" runs -m pytest -rs -p no:cacheprovider "$root/bindings/python/tests"
check "the prefill-to-decode example" expect 0 "has the prompt" runs "$root/examples/prefill_decode.py"
check "the benchmark" expect 0 '^tcp +read +weft' runs "$root/contrib/bench-blocks.py" \
    --contenders nixl weft --transports tcp --ops read --blocks 64 --seconds 0.01
finish
