// Gives and takes a lock 1,000 times, 4 bundles apart. A request that is lost hangs the core.
// `tally.s` follows.
        mova r2, #0
        movxm r3, #999
        movxm p2, #top
        mov r5:r4, cntr
        .p2align 4
top:    rel #50, r1
        .wait 3
        acq #50, r0
        add r2, r2, #1
        jnzd r3, r3, p2
        .wait 5
