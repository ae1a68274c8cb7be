func.func @main() {
  %address = arith.constant 0x70000 : i32
  %buffer = "aie.buffer"(%address) : (i32) -> memref<?xi8>
  "aie.start_pops"(%buffer) {fifo = 2} : (memref<?xi8>) -> () // error: `fifo` must be 0 or 1
  return
}
