// Adds one to each of 128 words, with nothing but scalar instructions and a plain branch.
        movxm p2, #top
        mova r2, #127
        .wait 2
        .p2align 4
top:    lda r3, [p0], #4
        .wait 7
        add r3, r3, #1
        nop
        st r3, [p1], #4
        jnzd r2, r2, p2
        .wait 5
