/* The public macros, which the tables of facts cannot describe. Built as C99 and as C++11. */
#include <ucp/api/ucp.h>

#include <string.h>

#if UCP_API_VERSION <= UCP_VERSION(1, 21) || UCP_API_VERSION >= UCP_VERSION(2, 0)
#error "the preprocessor cannot compare versions"
#endif

#define EXPECT(condition) expect(condition, #condition)

static int failures;

static void expect(int holds, const char* condition)
{
    if (!holds) {
        fprintf(stderr, "false: %s\n", condition);
        ++failures;
    }
}

static void test_bits_and_offsets(void)
{
    int pair[2] = {0, 0};
    EXPECT(UCS_BIT(0) == 1 && UCS_BIT(60 + 3) == 0x8000000000000000U);
    EXPECT(UCS_MASK(0) == 0 && UCS_MASK(40) == 0xffffffffffU && UCS_MASK(64) == UINT64_MAX);
    EXPECT(UCS_PTR_BYTE_OFFSET(pair, sizeof(int)) == &pair[1]);
    EXPECT(UCS_PTR_BYTE_DIFF(&pair[1], pair) == -(ptrdiff_t)sizeof(int));
}

static void test_statuses(void)
{
    EXPECT(UCS_STATUS_IS_ERR(UCS_ERR_NO_MESSAGE));
    EXPECT(!UCS_STATUS_IS_ERR(UCS_OK) && !UCS_STATUS_IS_ERR(UCS_INPROGRESS));
    EXPECT(UCS_IS_LINK_ERROR(-40) && UCS_IS_LINK_ERROR(-59));
    EXPECT(!UCS_IS_LINK_ERROR(-39) && !UCS_IS_LINK_ERROR(-60));
    EXPECT(UCS_IS_ENDPOINT_ERROR(-60) && UCS_IS_ENDPOINT_ERROR(-89));
    EXPECT(!UCS_IS_ENDPOINT_ERROR(-59) && !UCS_IS_ENDPOINT_ERROR(-90));
}

static void expect_pointer(ucs_status_ptr_t result)
{
    EXPECT(UCS_PTR_IS_PTR(result) && !UCS_PTR_IS_ERR(result));
    EXPECT(UCS_PTR_STATUS(result) == UCS_INPROGRESS);
}

static void test_status_pointers(void)
{
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_OK);
    EXPECT(result == NULL && !UCS_PTR_IS_PTR(result) && !UCS_PTR_IS_ERR(result));
    EXPECT(UCS_PTR_STATUS(result) == UCS_OK);

    for (int code = UCS_ERR_LAST; code < UCS_OK; ++code) {
        result = UCS_STATUS_PTR(code);
        EXPECT(UCS_PTR_IS_ERR(result) && !UCS_PTR_IS_PTR(result));
        EXPECT(UCS_PTR_STATUS(result) == code && UCS_PTR_RAW_STATUS(result) == code);
    }

    expect_pointer(&failures);
    expect_pointer(UCS_STATUS_PTR(1));
    expect_pointer(UCS_STATUS_PTR(UCS_ERR_LAST - 1));
}

static void test_datatypes(void)
{
    EXPECT(ucp_dt_make_contig(0) == 0 && ucp_dt_make_contig(1 + 2) == 24);
    EXPECT(ucp_dt_make_contig(1 << 30) == 0x200000000U);
    EXPECT(ucp_dt_make_iov() == 2 && ucp_dt_make_sgl() == 4);
}

static void test_cpu_sets(void)
{
    ucs_cpu_set_t sets[2];
    memset(sets, 0xff, sizeof(sets));
    UCS_CPU_ZERO(&sets[0]);
    EXPECT(sets[0].ucs_bits[0] == 0 && sets[0].ucs_bits[15] == 0);

    UCS_CPU_SET(65, &sets[0]);
    UCS_CPU_SET(65, &sets[0]);
    UCS_CPU_SET(127, &sets[0]);
    EXPECT(sets[0].ucs_bits[1] == 0x8000000000000002U);

    UCS_CPU_CLR(64, &sets[0]);
    UCS_CPU_CLR(127, &sets[0]);
    EXPECT(sets[0].ucs_bits[1] == 2);
    EXPECT(ucs_cpu_is_set(65, &sets[0]) && !ucs_cpu_is_set(1, &sets[0]));

    UCS_CPU_CLR(UCS_CPU_SETSIZE, &sets[0]);
    EXPECT(!ucs_cpu_is_set(UCS_CPU_SETSIZE, &sets[0]) && sets[1].ucs_bits[0] == ~0UL);
}

int main(void)
{
    test_bits_and_offsets();
    test_statuses();
    test_status_pointers();
    test_datatypes();
    test_cpu_sets();
    return failures != 0;
}
