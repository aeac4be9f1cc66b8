# The installed headers, at the paths that programs written for UCP include.

ucp_apidir = $(includedir)/ucp/api
ucp_api_HEADERS = \
    src/ucp/api/ucp.h \
    src/ucp/api/ucp_am.h \
    src/ucp/api/ucp_compat.h \
    src/ucp/api/ucp_context.h \
    src/ucp/api/ucp_datatype.h \
    src/ucp/api/ucp_def.h \
    src/ucp/api/ucp_endpoint.h \
    src/ucp/api/ucp_listener.h \
    src/ucp/api/ucp_memory.h \
    src/ucp/api/ucp_request.h \
    src/ucp/api/ucp_rma.h \
    src/ucp/api/ucp_stream.h \
    src/ucp/api/ucp_tag.h \
    src/ucp/api/ucp_version.h \
    src/ucp/api/ucp_worker.h

ucp_devicedir = $(ucp_apidir)/device
ucp_device_HEADERS = \
    src/ucp/api/device/ucp_device_group.h \
    src/ucp/api/device/ucp_device_impl.h \
    src/ucp/api/device/ucp_device_types.h \
    src/ucp/api/device/ucp_host.h

ucs_configdir = $(includedir)/ucs/config
ucs_config_HEADERS = src/ucs/config/types.h

ucs_memorydir = $(includedir)/ucs/memory
ucs_memory_HEADERS = src/ucs/memory/memory_type.h

ucs_sysdir = $(includedir)/ucs/sys
ucs_sys_HEADERS = src/ucs/sys/compiler_def.h src/ucs/sys/device_code.h

ucs_typedir = $(includedir)/ucs/type
ucs_type_HEADERS = src/ucs/type/cpu_set.h src/ucs/type/status.h src/ucs/type/thread_mode.h

pkginclude_HEADERS = src/weft/ext.h

abi_tests = test/abi/abi.sh test/abi/headers.sh test/abi/kernels.sh
TESTS += $(abi_tests)
