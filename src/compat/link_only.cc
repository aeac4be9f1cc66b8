// The entry points that exist only so that clients load: Open MPI and UCC bind to them at start-up,
// and call none while they use UCP alone. This file is compiled into both libucs and libuct.
#include <ucs/type/status.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace {

void explain(const char* name)
{
    std::fprintf(stderr,
                 "weft: %s is internal to OpenUCX, and Weft does not offer it; install OpenUCX "
                 "too, and start this program with 'weft-run --keep-ucs', or for a Python "
                 "wheel that brings OpenUCX, with 'weft-run --wheels'\n",
                 name);
}

ucs_status_t fail(const char* name, std::atomic_flag& explained)
{
    if (!explained.test_and_set())
        explain(name);
    return UCS_ERR_UNSUPPORTED;
}

[[noreturn]] void stop(const char* name)
{
    explain(name);
    std::abort();
}

} // namespace

// The functions ignore their arguments, which C's calling conventions allow them not to declare.

/// A function that returns a status.
#define FAILS(name)                                                                                \
    extern "C" ucs_status_t name()                                                                 \
    {                                                                                              \
        static constinit std::atomic_flag explained;                                               \
        return fail(#name, explained);                                                             \
    }

/// A function that has no way to report an error.
#define STOPS(name)                                                                                \
    extern "C" void name()                                                                         \
    {                                                                                              \
        stop(#name);                                                                               \
    }

using Table = const void* [8];

/// A table that only the functions above would read. None of OpenUCX's is larger.
#define DATA(name)                                                                                 \
    extern "C" {                                                                                   \
    Table name;                                                                                    \
    }

#ifdef WEFT_LIBUCS
DATA(ucs_config_array_string)
DATA(ucs_profile_mode_names)
DATA(void_class)
FAILS(ucs_async_context_create)
FAILS(ucs_config_clone_allow_list)
FAILS(ucs_config_clone_array)
FAILS(ucs_config_clone_int)
FAILS(ucs_config_clone_log_comp)
FAILS(ucs_config_clone_string)
FAILS(ucs_config_clone_table)
FAILS(ucs_config_clone_uint)
FAILS(ucs_config_clone_ulong)
FAILS(ucs_config_parser_fill_opts)
FAILS(ucs_config_parser_set_value)
FAILS(ucs_mpool_hugetlb_malloc)
FAILS(ucs_mpool_init)
FAILS(ucs_profile_init)
FAILS(ucs_str_to_memunits)
STOPS(ucs_async_context_destroy)
STOPS(ucs_config_doc_nop)
STOPS(ucs_config_help_allow_list)
STOPS(ucs_config_help_array)
STOPS(ucs_config_help_bitmap)
STOPS(ucs_config_help_enum)
STOPS(ucs_config_help_generic)
STOPS(ucs_config_help_table)
STOPS(ucs_config_parser_print_opts)
STOPS(ucs_config_parser_release_opts)
STOPS(ucs_config_release_allow_list)
STOPS(ucs_config_release_array)
STOPS(ucs_config_release_nop)
STOPS(ucs_config_release_string)
STOPS(ucs_config_release_table)
STOPS(ucs_config_sprintf_allow_list)
STOPS(ucs_config_sprintf_array)
STOPS(ucs_config_sprintf_bitmap)
STOPS(ucs_config_sprintf_bool)
STOPS(ucs_config_sprintf_enum)
STOPS(ucs_config_sprintf_memunits)
STOPS(ucs_config_sprintf_string)
STOPS(ucs_config_sprintf_uint)
STOPS(ucs_config_sprintf_ulong)
STOPS(ucs_config_sprintf_ulunits)
STOPS(ucs_config_sscanf_allow_list)
STOPS(ucs_config_sscanf_array)
STOPS(ucs_config_sscanf_bitmap)
STOPS(ucs_config_sscanf_bool)
STOPS(ucs_config_sscanf_enum)
STOPS(ucs_config_sscanf_memunits)
STOPS(ucs_config_sscanf_string)
STOPS(ucs_config_sscanf_table)
STOPS(ucs_config_sscanf_uint)
STOPS(ucs_config_sscanf_ulong)
STOPS(ucs_config_sscanf_ulunits)
STOPS(ucs_get_system_id)
STOPS(ucs_memunits_range_str)
STOPS(ucs_memunits_to_str)
STOPS(ucs_mpool_cleanup)
STOPS(ucs_mpool_get)
STOPS(ucs_mpool_hugetlb_free)
STOPS(ucs_mpool_params_reset)
STOPS(ucs_mpool_put)
STOPS(ucs_profile_cleanup)
STOPS(ucs_recursive_spinlock_destroy)
STOPS(ucs_spinlock_destroy)
STOPS(ucs_strncpy_safe)
#endif

#ifdef WEFT_LIBUCT
FAILS(uct_component_query)
FAILS(uct_ep_connect_to_ep)
FAILS(uct_ep_create)
FAILS(uct_ep_get_address)
FAILS(uct_iface_get_address)
FAILS(uct_iface_get_device_address)
FAILS(uct_iface_open)
FAILS(uct_iface_query)
FAILS(uct_iface_set_am_handler)
FAILS(uct_md_config_read)
FAILS(uct_md_iface_config_read)
FAILS(uct_md_mem_dereg)
FAILS(uct_md_mem_reg)
FAILS(uct_md_mkey_pack)
FAILS(uct_md_open)
FAILS(uct_md_query)
FAILS(uct_md_query_tl_resources)
FAILS(uct_rkey_release)
FAILS(uct_rkey_unpack)
FAILS(uct_worker_create)
STOPS(uct_config_release)
STOPS(uct_ep_destroy)
STOPS(uct_iface_close)
STOPS(uct_md_close)
STOPS(uct_release_tl_resource_list)
STOPS(uct_worker_destroy)
#endif
