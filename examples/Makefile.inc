# Each example checks its own result, so it is a test too. The sources are installed with the docs.

example_programs = examples/client_server examples/rma examples/tag_hello
check_PROGRAMS += $(example_programs)
TESTS += $(example_programs)

example_common = examples/common.c examples/common.h
example_libraries = libucp.la libucs.la

examples_client_server_SOURCES = examples/client_server.c $(example_common)
examples_client_server_LDADD = $(example_libraries)

examples_rma_SOURCES = examples/rma.c $(example_common)
examples_rma_LDADD = $(example_libraries)

examples_tag_hello_SOURCES = examples/tag_hello.c $(example_common)
examples_tag_hello_LDADD = $(example_libraries)

examplesdir = $(docdir)/examples
dist_examples_DATA = examples/README.md examples/layer_by_layer.py examples/prefill_decode.py \
    $(example_programs:=.c) $(example_common)
