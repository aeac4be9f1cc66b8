# As GNUmakefile in a build directory, this compiles each folder of the library as one source. That
# takes a quarter of the time, but any change compiles it all again.

override libweft_la_OBJECTS = $(patsubst %/,unified/%.lo,$(sort $(dir $(unified_sources))))
unified_sources = $(filter %.cc,$(libweft_la_SOURCES))

include Makefile

unified/%.lo: $(libweft_la_SOURCES) config.h
	@$(MKDIR_P) $(@D)
	@printf '#include "%s"\n' $(foreach file,$(unified_sources),$(if $(filter $*/,$(dir $(file))),$(file:src/%=%))) >unified/$*.cc
	$(AM_V_CXX)$(LIBTOOL) $(AM_V_lt) --tag=CXX --mode=compile $(CXX) $(DEFS) $(DEFAULT_INCLUDES) \
	    $(AM_CPPFLAGS) $(CPPFLAGS) $(libweft_la_CXXFLAGS) $(CXXFLAGS) -c -o $@ unified/$*.cc
