// The kernels' source, which the driver compiles for whichever GPU it finds. kernels.h says what
// they do, and has the layouts that they rely on.
#pragma once

namespace weft::uct::cuda {

constexpr const char* kernels_source = R"(
.version 6.0
.target sm_50
.address_size 64

// For each slot: a RecallWords, and two words by which the blocks of one weft_serve agree.
.visible .global .align 32 .u64 weft_recall_words[4096];
.global .align 16 .u64 commands[32768];

// A whole block calls it. A copy is a head of single bytes up to the destination's first 16-byte
// boundary, a body of 16-byte units, and a tail of single bytes. No load is served from a cache,
// since the host refills its fragments while weft_serve runs.
.func copy_piece(.reg .b64 %target, .reg .b64 %source, .reg .b32 %size)
{
    .reg .pred %p<4>;
    .reg .b32 %thread, %length, %edge, %left, %shift, %w<16>;
    .reg .b64 %to, %from, %x, %y;

    mov.u32         %thread, %tid.x;
    mov.u64         %to, %target;
    mov.u64         %from, %source;
    mov.u32         %length, %size;

    // The head.
    cvt.u32.u64     %edge, %to;
    neg.s32         %edge, %edge;
    and.b32         %edge, %edge, 15;
    min.u32         %edge, %edge, %length;
    setp.lt.u32     %p0, %thread, %edge;
    cvt.u64.u32     %y, %thread;
    add.u64         %x, %from, %y;
    add.u64         %y, %to, %y;
    @%p0 ld.global.cv.u8 %w0, [%x];
    @%p0 st.global.u8 [%y], %w0;
    cvt.u64.u32     %x, %edge;
    add.u64         %from, %from, %x;
    add.u64         %to, %to, %x;
    sub.u32         %length, %length, %edge;

    // The tail.
    and.b32         %edge, %length, 0xfffffff0;
    add.u32         %edge, %edge, %thread;
    setp.lt.u32     %p0, %edge, %length;
    cvt.u64.u32     %y, %edge;
    add.u64         %x, %from, %y;
    add.u64         %y, %to, %y;
    @%p0 ld.global.cv.u8 %w0, [%x];
    @%p0 st.global.u8 [%y], %w0;

    // The body. %left counts the units from this thread's next one to the end.
    shr.u32         %left, %length, 4;
    sub.s32         %left, %left, %thread;
    setp.le.s32     %p0, %left, 0;
    @%p0 ret;
    mad.wide.u32    %from, %thread, 16, %from;
    mad.wide.u32    %to, %thread, 16, %to;
    cvt.u32.u64     %shift, %from;
    and.b32         %shift, %shift, 15;
    setp.ne.u32     %p0, %shift, 0;
    @%p0 bra        skewed;

aligned:            // Four loads are in flight at once, to hide the memory's latency.
    setp.gt.s32     %p1, %left, 128;
    setp.gt.s32     %p2, %left, 256;
    setp.gt.s32     %p3, %left, 384;
    ld.global.cv.v4.u32      {%w0, %w1, %w2, %w3}, [%from];
    @%p1 ld.global.cv.v4.u32 {%w4, %w5, %w6, %w7}, [%from+2048];
    @%p2 ld.global.cv.v4.u32 {%w8, %w9, %w10, %w11}, [%from+4096];
    @%p3 ld.global.cv.v4.u32 {%w12, %w13, %w14, %w15}, [%from+6144];
    st.global.v4.u32      [%to], {%w0, %w1, %w2, %w3};
    @%p1 st.global.v4.u32 [%to+2048], {%w4, %w5, %w6, %w7};
    @%p2 st.global.v4.u32 [%to+4096], {%w8, %w9, %w10, %w11};
    @%p3 st.global.v4.u32 [%to+6144], {%w12, %w13, %w14, %w15};
    add.u64         %from, %from, 8192;
    add.u64         %to, %to, 8192;
    sub.s32         %left, %left, 512;
    setp.gt.s32     %p0, %left, 0;
    @%p0 bra        aligned;
    ret;

skewed:             // Each unit is cut from the two aligned ones that it straddles.
    and.b64         %from, %from, 0xfffffffffffffff0;
    and.b32         %w0, %shift, 8;
    setp.ne.u32     %p2, %w0, 0;
    and.b32         %w0, %shift, 4;
    setp.ne.u32     %p1, %w0, 0;
    shl.b32         %shift, %shift, 3;
next:
    ld.global.cv.v4.u32 {%w0, %w1, %w2, %w3}, [%from];
    ld.global.cv.v4.u32 {%w4, %w5, %w6, %w7}, [%from+16];
    selp.b32        %w0, %w2, %w0, %p2;
    selp.b32        %w1, %w3, %w1, %p2;
    selp.b32        %w2, %w4, %w2, %p2;
    selp.b32        %w3, %w5, %w3, %p2;
    selp.b32        %w4, %w6, %w4, %p2;
    selp.b32        %w5, %w7, %w5, %p2;
    selp.b32        %w0, %w1, %w0, %p1;
    selp.b32        %w1, %w2, %w1, %p1;
    selp.b32        %w2, %w3, %w2, %p1;
    selp.b32        %w3, %w4, %w3, %p1;
    selp.b32        %w4, %w5, %w4, %p1;
    shf.r.wrap.b32  %w0, %w0, %w1, %shift;
    shf.r.wrap.b32  %w1, %w1, %w2, %shift;
    shf.r.wrap.b32  %w2, %w2, %w3, %shift;
    shf.r.wrap.b32  %w3, %w3, %w4, %shift;
    st.global.v4.u32 [%to], {%w0, %w1, %w2, %w3};
    add.u64         %from, %from, 2048;
    add.u64         %to, %to, 2048;
    sub.s32         %left, %left, 128;
    setp.gt.s32     %p0, %left, 0;
    @%p0 bra        next;
    ret;
}

.visible .entry weft_gather(.param .u64 list, .param .u64 words, .param .u64 ticket,
                            .param .u64 hint, .param .u64 only_to, .param .u64 only_from,
                            .param .u64 only_length, .param .u64 piece) .maxntid 128, 1, 1
{
    .shared .align 8 .u64 entry[4];
    .reg .pred %p;
    .reg .b32 %thread, %index, %place, %length;
    .reg .b64 %to, %from, %words, %ticket, %verdict, %x, %y, %z;

    mov.u32         %thread, %tid.x;
    mov.u32         %index, %ctaid.x;
    ld.param.u64    %x, [list];
    setp.eq.u64     %p, %x, 0;
    @%p bra         no_list;

    // The list is across the bus, so three threads fetch the entry in one read for them all.
    setp.lt.u32     %p, %thread, 3;
    mad.lo.u32      %index, %index, 3, %thread;
    mad.wide.u32    %x, %index, 8, %x;
    mov.u32         %place, entry;
    mad.lo.u32      %place, %thread, 8, %place;
    @%p ld.global.u64 %y, [%x];
    @%p st.shared.u64 [%place], %y;
    bra             has_entry;

no_list:
    setp.eq.u32     %p, %thread, 0;
    ld.param.u64    %z, [piece];
    cvt.u64.u32     %x, %index;
    mul.lo.u64      %x, %x, %z;
    ld.param.u64    %y, [only_to];
    add.u64         %y, %y, %x;
    @%p st.shared.u64 [entry], %y;
    ld.param.u64    %y, [only_from];
    add.u64         %y, %y, %x;
    @%p st.shared.u64 [entry+8], %y;
    ld.param.u64    %y, [only_length];
    sub.u64         %y, %y, %x;
    min.u64         %y, %y, %z;
    @%p st.shared.u64 [entry+16], %y;

    // Another warp finds out whether the launch has been recalled. The first block to get here
    // decides for all. A verdict is twice the ticket, and 1 more if it has not.
has_entry:
    setp.ne.u32     %p, %thread, 32;
    @%p bra         met;
    mov.u64         %verdict, 1;
    ld.param.u64    %ticket, [ticket];
    setp.eq.u64     %p, %ticket, 0;
    @%p bra         decided;
    ld.param.u64    %words, [words];
    atom.global.exch.b64 %y, [%words], %ticket;
    setp.eq.u64     %p, %y, %ticket;
    @%p bra         follow;
    membar.gl;
    ld.volatile.global.u64 %y, [%words+8];
    setp.lt.u64     %p, %y, %ticket;
    selp.u64        %y, 1, 0, %p;
    mad.lo.u64      %verdict, %ticket, 2, %y;
    st.volatile.global.u64 [%words+16], %verdict;
    ld.param.u64    %x, [hint];
    st.volatile.global.u64 [%x], %ticket;
follow:
    ld.volatile.global.u64 %verdict, [%words+16];
    shr.u64         %y, %verdict, 1;
    setp.ne.u64     %p, %y, %ticket;
    @%p bra         follow;
decided:
    st.shared.u64   [entry+24], %verdict;
met:
    barrier.sync    0;
    ld.shared.u64   %verdict, [entry+24];
    and.b64         %verdict, %verdict, 1;
    setp.eq.u64     %p, %verdict, 0;
    @%p ret;
    ld.shared.u64   %to, [entry];
    ld.shared.u64   %from, [entry+8];
    ld.shared.u32   %length, [entry+16];
    call.uni        copy_piece, (%to, %from, %length);
    ret;
}

.visible .entry weft_serve(.param .u64 mailbox, .param .u64 lists, .param .u32 slot)
    .maxntid 128, 1, 1
{
    .shared .align 8 .u64 entry[4];
    .reg .pred %p, %is_first, %fetches, %is_last;
    .reg .b32 %thread, %block, %blocks, %index, %end, %place, %length, %w;
    .reg .b64 %mailbox, %lists, %relay, %watched, %command, %to, %from, %x, %y;

    mov.u32         %thread, %tid.x;
    mov.u32         %block, %ctaid.x;
    mov.u32         %blocks, %nctaid.x;
    setp.eq.u32     %is_first, %thread, 0;
    setp.lt.u32     %fetches, %thread, 3;
    mov.u32         %place, entry;
    mad.lo.u32      %place, %thread, 8, %place;
    ld.param.u64    %mailbox, [mailbox];
    ld.param.u64    %lists, [lists];
    ld.param.u32    %w, [slot];
    mov.u64         %relay, commands;
    mad.wide.u32    %relay, %w, 16, %relay;
    // Reads of one word of the host take turns, so block 0 alone watches it, for the others.
    setp.eq.u32     %p, %block, 0;
    selp.u64        %watched, %mailbox, %relay, %p;
    mov.u64         %command, 0;

next_command:
    @!%is_first bra heard;
listen:
    ld.volatile.global.u64 %x, [%watched];
    setp.eq.u64     %p, %x, %command;
    @%p bra         listen;
    setp.eq.u32     %p, %block, 0;
    @%p st.volatile.global.u64 [%relay], %x;
    st.shared.u64   [entry+24], %x;
heard:
    barrier.sync    0;
    ld.shared.u64   %command, [entry+24];
    bfe.u64         %x, %command, 16, 24;
    cvt.u32.u64     %index, %x;
    bfe.u64         %x, %command, 0, 16;
    cvt.u32.u64     %end, %x;
    add.u32         %end, %end, %index;
    add.u32         %index, %index, %block;
    bfe.u64         %x, %command, 40, 1;
    setp.ne.u64     %is_last, %x, 0;

next_piece:
    barrier.sync    0;
    setp.ge.u32     %p, %index, %end;
    @%p bra         copied;
    mad.lo.u32      %w, %index, 3, %thread;
    mad.wide.u32    %x, %w, 8, %lists;
    @%fetches ld.volatile.global.u64 %y, [%x];
    @%fetches st.shared.u64 [%place], %y;
    barrier.sync    0;
    ld.shared.u64   %to, [entry];
    ld.shared.u64   %from, [entry+8];
    ld.shared.u32   %length, [entry+16];
    call.uni        copy_piece, (%to, %from, %length);
    add.u32         %index, %index, %blocks;
    bra             next_piece;

copied:             // The last block to finish tells the host, and leaves the relay as it found it.
    @!%is_first bra told;
    membar.gl;
    sub.u32         %end, %blocks, 1;
    atom.global.inc.u32 %w, [%relay+8], %end;
    setp.ne.u32     %p, %w, %end;
    @%p bra         told;
    @%is_last st.volatile.global.u64 [%relay], 0;
    membar.sys;
    st.volatile.global.u64 [%mailbox+8], %command;
told:
    @!%is_last bra  next_command;
    ret;
}
)";

} // namespace weft::uct::cuda
