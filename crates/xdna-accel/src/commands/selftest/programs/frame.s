// Surrounds each of the other programs, which finds its input at p0 and leaves its output at p1.
// `.wait N` stands for N empty bundles.
        movxm p0, #0x70000
        movxm p1, #0x74000
        mova r0, #-1
        mova r1, #1
        acq #48, r0
        .wait 7
        .body
        .wait 7
        rel #49, r1
        .wait 5
        done
        .wait 5
