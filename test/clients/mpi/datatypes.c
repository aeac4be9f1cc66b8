/* Derived types reach UCP as generic types, or from MPICH, if their blocks are large, as lists. */
#include "suite.h"

/* `blocks` runs of `length` ints, each followed by `gap` ints that are not part of the message. */
struct layout {
    int blocks, length, gap;
};

static MPI_Datatype make_type(struct layout layout)
{
    MPI_Datatype type;
    MPI_Type_vector(layout.blocks, layout.length, layout.length + layout.gap, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static int extent(struct layout layout)
{
    return layout.blocks * (layout.length + layout.gap);
}

/* What the int at `index` holds in a message from `sender`, or `in_gap`. */
static int value_at(struct layout layout, int index, int sender, int in_gap)
{
    const int block = index / (layout.length + layout.gap);
    const int offset = index % (layout.length + layout.gap);
    return offset < layout.length ? (block * layout.length + offset) * ranks + sender + 1 : in_gap;
}

static void exchange(struct layout from, struct layout to)
{
    int* out = allocate(extent(from) * sizeof(int));
    int* in = allocate(extent(to) * sizeof(int));
    for (int i = 0; i < extent(from); i++)
        out[i] = value_at(from, i, rank, -1);

    MPI_Datatype out_type = make_type(from);
    MPI_Datatype in_type = make_type(to);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(in, 1, in_type, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, 1, out_type, right, 0, MPI_COMM_WORLD, &requests[1]);
    /* The operations now hold the only references to the types. */
    MPI_Type_free(&out_type);
    MPI_Type_free(&in_type);
    MPI_Waitall(2, requests, statuses);

    for (int i = 0; i < extent(to); i++)
        VERIFY(in[i] == value_at(to, i, left, 0));
    free(out);
    free(in);
}

static void every_pairing_of_layouts(void)
{
    const int totals[] = {0, 12, 6000, 600000};
    for (size_t i = 0; i < COUNT(totals); i++) {
        const struct layout layouts[] = {
            {1, totals[i], 0}, {totals[i] / 3, 3, 2}, {4, totals[i] / 4, 5}};
        for (size_t from = 0; from < COUNT(layouts); from++)
            for (size_t to = 0; to < COUNT(layouts); to++)
                exchange(layouts[from], layouts[to]);
    }
}

struct particle {
    char kind;
    double mass;
    short charge;
};

static MPI_Datatype make_particle_type(void)
{
    const int lengths[] = {1, 1, 1};
    const MPI_Aint offsets[] = {offsetof(struct particle, kind), offsetof(struct particle, mass),
                                offsetof(struct particle, charge)};
    const MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    MPI_Datatype type;
    MPI_Type_create_struct(3, lengths, offsets, types, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Eleven bytes to an element, so fragments end in the middle of one. */
static void padded_structs(void)
{
    const int counts[] = {1, 3000, 100000};
    MPI_Datatype type = make_particle_type();
    for (size_t c = 0; c < COUNT(counts); c++) {
        struct particle* out = allocate(counts[c] * sizeof(*out));
        struct particle* in = allocate(counts[c] * sizeof(*in));
        for (int i = 0; i < counts[c]; i++)
            out[i] = (struct particle){(char)('a' + i % 26), i + 0.5, (short)(rank + 1)};
        shift(out, counts[c], type, in, counts[c], type);
        for (int i = 0; i < counts[c]; i++)
            VERIFY(in[i].kind == 'a' + i % 26 && in[i].mass == i + 0.5 && in[i].charge == left + 1);
        free(out);
        free(in);
    }
    MPI_Type_free(&type);
}

static void cancelled_typed_receive(void)
{
    struct particle in[4];
    MPI_Datatype type = make_particle_type();
    MPI_Request request;
    MPI_Status status;
    int cancelled = 0;
    MPI_Irecv(in, COUNT(in), type, left, 1, MPI_COMM_WORLD, &request);
    MPI_Type_free(&type);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    VERIFY(cancelled);
}

void test_datatypes(void)
{
    RUN(every_pairing_of_layouts, "eager rndv");
    RUN(padded_structs, "eager");
    RUN(cancelled_typed_receive, "");
}
