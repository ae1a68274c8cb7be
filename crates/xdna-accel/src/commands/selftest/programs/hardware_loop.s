// The shortest hardware loop, set up as late as the rules allow, for 1,000 passes.
// Out: the cycles taken, and the passes counted.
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
        mov r7:r6, cntr
        .wait 2
        sub r6, r6, r4
        nop
        st r6, [p1, #0]
        st r2, [p1, #4]
