// 6,000 64-lane BF16 multiply-accumulates, one in each bundle, on three chains. In: one factor.
// Out: the cycles taken, then from byte 64 the sums of one chain.
        vlda x0, [p0], #64
        vlda x1, [p0], #64
        vclr dm0
        vclr dm1
        vclr dm2
        mova r2, #60
        movxm r3, #999
        movxm p2, #top
        .wait 8
        mov r5:r4, cntr
        .p2align 4
top:    jnzd r3, r3, p2; vmac.f dm0, dm0, y0, y0, r2
        vmac.f dm1, dm1, y0, y0, r2
        vmac.f dm2, dm2, y0, y0, r2
        vmac.f dm0, dm0, y0, y0, r2
        vmac.f dm1, dm1, y0, y0, r2
        vmac.f dm2, dm2, y0, y0, r2
        mov r7:r6, cntr
        .wait 8
        sub r6, r6, r4
        movxm p2, #0x74040
        st r6, [p1, #0]
        nop
        vst bmll2, [p2], #64
        vst bmlh2, [p2], #64
        vst bmhl2, [p2], #64
        vst bmhh2, [p2], #64
