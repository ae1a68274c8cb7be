// Counts r3 down, in a loop of six bundles.
        movxm p2, #top
        .wait 2
        .p2align 4
top:    jnzd r3, r3, p2
        .wait 5
