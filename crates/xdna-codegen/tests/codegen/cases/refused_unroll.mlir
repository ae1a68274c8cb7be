func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  scf.for %i = %c0 to %c5 step %c1 { // error: not a multiple of `unroll`
    "aie.event"() {id = 0} : () -> ()
  } {unroll = 2}
  return
}
