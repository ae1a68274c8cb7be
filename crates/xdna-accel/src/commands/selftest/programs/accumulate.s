// One 64-lane BF16 multiply-accumulate. In: both factors, then the accumulator. Out: the sums.
        vlda x0, [p0], #64
        vlda x1, [p0], #64
        vlda x2, [p0], #64
        vlda x3, [p0], #64
        vlda bmll0, [p0], #64
        vlda bmlh0, [p0], #64
        vlda bmhl0, [p0], #64
        vlda bmhh0, [p0], #64
        mova r2, #60
        .wait 8
        vmac.f dm0, dm0, y0, y1, r2
        .wait 8
        vst bmll0, [p1], #64
        vst bmlh0, [p1], #64
        vst bmhl0, [p1], #64
        vst bmhh0, [p1], #64
