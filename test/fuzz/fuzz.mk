# For run.sh. Only the parsers and what they call are compiled, and without optimising, which would
# take longer than a short run could win back.

CXX = clang++
FLAGS = -std=c++20 -pthread -fsanitize=address,undefined,fuzzer -fno-sanitize-recover=all \
    -fno-sanitize=vptr -gline-tables-only -I$(root)/src $(CXXFLAGS)

common = ucs/os/hash ucs/os/log ucs/base/text ucs/config/config ucs/config/machine \
    ucs/config/openucx_names ucs/config/secret ucs/config/setting ucs/config/sources \
    ucs/config/text_file ucs/os/fd ucs/os/fork ucs/os/network ucs/os/socket uct/cm/address
objects = $(patsubst %,objects/src/%.o,$(1))

address: $(call objects,uct/cm/ip_devices)
in_clear = ucs/os/no_tls ucs/os/tls_socket
frame: $(call objects,uct/tcp/inbox $(in_clear))
key: $(call objects,ucp/mem/descriptor ucs/os/mapping uct/base/memory_domain)
handshake: $(call objects,ucs/os/events ucs/os/service uct/cm/acceptor uct/cm/dial \
    uct/cm/handshake uct/cm/socket_dir $(in_clear))

address config frame handshake key: %: objects/test/fuzz/%.o $(call objects,$(common))
	$(CXX) $(FLAGS) $^ -o $@

objects/%.o: $(root)/%.cc standard.pch
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -include-pch standard.pch -MMD -MP -c $< -o $@

standard.pch: $(root)/buildlib/pch/standard.h
	$(CXX) $(FLAGS) -fpch-instantiate-templates -x c++-header $< -o $@

-include $(shell find . -name '*.d')
