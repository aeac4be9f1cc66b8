# Compiles a target's C++ sources of one folder together, since most of the time goes to the headers
# that they share. Any change then compiles them all again. A build directory's GNUmakefile sets
# `unified` to patterns of the objects to treat so, and includes this. Objects that match the
# patterns in `left_out` are not built at all.
#
# The folder's last object stands for it, with Automake's own rule and flags.

# tidy.sh finds the sources by a dry run, which must show them all.
ifneq ($(findstring n,$(firstword -$(MAKEFLAGS))),)
unified =
endif

# A test wraps a function of this one, and the linker can wrap only calls between objects.
kept_apart = src/tools/perf/bare_drivers.lo

source_of = $(wildcard $(srcdir)/$(dir $(1))$(lastword $(subst -, ,$(basename $(notdir $(1))))).cc)
objects_of = $(filter-out $(left_out),$(am_$(1)_OBJECTS) $(nodist_$(1)_OBJECTS))
chosen_of = $(foreach object,$(filter-out $(kept_apart),$(filter $(unified),$(call objects_of,$(1)))), \
    $(if $(call source_of,$(object)),$(object)))
folders_of = $(sort $(dir $(call chosen_of,$(1))))
# These take a target and a folder.
group = $(foreach object,$(call chosen_of,$(1)),$(if $(filter $(2),$(dir $(object))),$(object)))
leader = $(lastword $(group))
followers = $(filter-out $(leader),$(group))
their_sources = $(strip $(foreach object,$(followers),$(call source_of,$(object))))

remaining_of = $(filter-out $(foreach folder,$(call folders_of,$(1)),$(call followers,$(1),$(folder))), \
    $(call objects_of,$(1)))

targets := $(shell sed -n 's/^am_\(.*\)_OBJECTS *=.*/\1/p' Makefile)
$(foreach target,$(targets),$(eval override $(target)_OBJECTS = $$(call remaining_of,$(target))))

include Makefile

define lead
$(leader): $(their_sources)
$(leader): private CXX := $(srcdir)/buildlib/unify.sh $(their_sources:%=--with=%) $(CXX)
endef
$(foreach target,$(targets),$(foreach folder,$(call folders_of,$(target)), \
    $(if $(call followers,$(target),$(folder)),$(eval $(call lead,$(target),$(folder))))))
