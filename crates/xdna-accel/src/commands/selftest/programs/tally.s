// Ends a loop that began at the time in r4 and counted in r2. Out: the cycles taken, and the passes.
        mov r7:r6, cntr
        .wait 2
        sub r6, r6, r4
        nop
        st r6, [p1, #0]
        st r2, [p1, #4]
