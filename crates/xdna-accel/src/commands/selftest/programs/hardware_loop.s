// The shortest hardware loop, set up as late as the rules allow, for 1,000 passes.
// `tally.s` follows.
        mova r2, #0
        movxm ls, #top
        movxm le, #last
        movxm lc, #1000
        .p2align 4
        .size 16
        nop
        .size 16
        nop
        .size 16
        nop
        .size 16
        nop
        .size 16
        mov r5:r4, cntr
        .size 16
top:    add r2, r2, #1
        .size 16
        nop
        .size 16
last:   nop
