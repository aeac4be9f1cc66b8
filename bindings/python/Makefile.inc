# pip builds the Python module, against an installed Weft.
EXTRA_DIST += \
    bindings/python/native.cc \
    bindings/python/pyproject.toml \
    bindings/python/setup.py \
    bindings/python/tests/conftest.py \
    bindings/python/tests/test_memory.py \
    bindings/python/tests/test_transfers.py \
    bindings/python/weft/__init__.py \
    bindings/python/weft/_agent.py \
    bindings/python/weft/_errors.py \
    bindings/python/weft/_events.py \
    bindings/python/weft/_handles.py \
    bindings/python/weft/_memory.py \
    bindings/python/weft/_native.pyi \
    bindings/python/weft/py.typed \
    contrib/bench-blocks.py
