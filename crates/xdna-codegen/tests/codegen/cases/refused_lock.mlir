func.func @main() {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  "aie.release"(%c64, %c0) : (index, index) -> () // error: below 64
  return
}
