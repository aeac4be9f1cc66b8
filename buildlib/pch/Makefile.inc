# Precompiled headers, which about halve the time to compile. An object's name says which one it
# gets, so a component has nothing to declare. `make PCH_FLAGS=` does without.

all_objects = $(sort $(filter %.o %.lo,$(foreach list,$(filter %_OBJECTS,$(.VARIABLES)),$($(list)))))
test_objects = $(filter test/%,$(all_objects))
libweft_objects = $(filter-out test/%,$(libweft_la_OBJECTS))
other_objects = $(filter-out $(test_objects) $(libweft_objects),$(all_objects))

# Tests and doubles spend far longer in the optimiser than it could save them.
$(test_objects) pch/test/precompiled.h.gch: private CXXFLAGS += $(GTEST_CFLAGS) $(TEST_CXXFLAGS)

if USE_PCH
# Found by the search path, so that compiler caches see only the empty header.
PCH_FLAGS = -Ipch/$(pch_kind) -I$(top_srcdir)/buildlib/pch -include precompiled.h
pch_kind = $(if $(filter test/%,$@),test,$(if $(filter $(libweft_objects),$@),libweft,other))

$(libweft_objects): | pch/libweft/precompiled.h.gch
$(other_objects): | pch/other/precompiled.h.gch
$(test_objects): | pch/test/precompiled.h.gch
endif

# $(call precompile,FLAGS): g++ uses the result only where FLAGS are the same.
precompile = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(CXX) $(CPPFLAGS) $(1) $(CXXFLAGS) \
    -MD -MP -MT $@ -MF $(@D)/headers.d -x c++-header -c $< -o $(@D)/new.gch && mv $(@D)/new.gch $@

pch/libweft/precompiled.h.gch: buildlib/pch/standard.h config.status
	$(call precompile,$(libweft_la_CXXFLAGS))

pch/other/precompiled.h.gch: buildlib/pch/standard.h config.status
	$(call precompile,$(AM_CXXFLAGS))

pch/test/precompiled.h.gch: buildlib/pch/testing.h config.status
	$(call precompile,$(AM_CXXFLAGS))

-include $(wildcard pch/*/headers.d)

mostlyclean-local:
	rm -rf pch
