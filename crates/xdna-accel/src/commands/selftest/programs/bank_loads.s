// 1,000 passes of 6 bundles, each of which loads from bank 0 and from p4. It first lets the tile's
// own DMA start, if it has a task. `tally.s` follows.
        movxm p3, #0x70000
        movxm r3, #999
        movxm p2, #top
        mova r2, #0
        rel #50, r1
        .wait 8
        mov r5:r4, cntr
        .p2align 4
top:    vlda x0, [p3, #0]; vldb x1, [p4, #0]; jnzd r3, r3, p2
        vlda x0, [p3, #0]; vldb x1, [p4, #0]
        vlda x0, [p3, #0]; vldb x1, [p4, #0]
        vlda x0, [p3, #0]; vldb x1, [p4, #0]
        vlda x0, [p3, #0]; vldb x1, [p4, #0]
        vlda x0, [p3, #0]; vldb x1, [p4, #0]
// The simulator settles what DMA has cost a core at its lock requests.
        .wait 7
        rel #50, r1
        .wait 7
